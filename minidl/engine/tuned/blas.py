"""Hold BLAS to one thread. Its own threads spin after each product, on the cores that ours need."""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.RLock()


def on_one_thread(function: Callable[[bool], Any]) -> Any:
    """Call ``function(limited)``. BLAS is not ``limited`` while another of the user's threads controls its setting.

    That setting is the whole process's, so callers that have to change it take turns.
    """
    with _lock:
        counts = [(library, count) for library in _libraries() if (count := library.get_num_threads() or 1) > 1]
        if counts:
            try:
                for library, _ in counts:
                    library.set_num_threads(1)
                return function(all(library.get_num_threads() == 1 for library, _ in counts))
            finally:
                try:
                    _restore(counts)
                except KeyboardInterrupt:
                    _restore(counts)
                    raise
    return function(True)


def limit_helper() -> None:
    """A BLAS that is built on OpenMP has a setting for each thread. Call this on a helper, within ``on_one_thread``."""
    for library in _libraries():
        if getattr(library, "threading_layer", "") not in ("pthreads", "disabled"):
            library.set_num_threads(1)


@functools.cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _restore(counts: list[tuple[Any, int]]) -> None:
    for library, count in counts:
        library.set_num_threads(count)
        if hasattr(library, "clear_controlling_thread"):  # or threadpoolctl would ignore every other thread from now on
            library.clear_controlling_thread()


if hasattr(os, "register_at_fork"):  # a fork waits its turn, so that the child starts with the user's own setting
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
