"""Hold BLAS to one thread. Its own threads spin after each product, on the cores that ours need."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_changed: list[tuple[Any, int]] = []  # libraries, and the threads that they had


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """The setting is the whole process's, so callers that have to change it take turns."""
    with _lock:
        _changed.extend((library, count) for library in _libraries() if (count := library.get_num_threads() or 1) > 1)
        if _changed:
            try:
                for library, _ in _changed:
                    library.set_num_threads(1)
                yield
            finally:
                _restore()
            return
    yield


def limit_helper() -> None:
    """A BLAS that is built on OpenMP has a setting for each thread. Call this on a helper, within ``one_thread``."""
    for library in _libraries():
        if getattr(library, "threading_layer", "") not in ("pthreads", "disabled"):
            library.set_num_threads(1)


@functools.cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _restore() -> None:
    while _changed:
        library, count = _changed[-1]
        library.set_num_threads(count)
        _changed.pop()  # only now, so that after a Ctrl-C the next call finishes the job


def _start_afresh() -> None:
    """In a forked child, the thread that held the lock is gone."""
    global _lock
    _lock = threading.Lock()
    _restore()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
