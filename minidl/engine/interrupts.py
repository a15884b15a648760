"""Numba cannot be stopped halfway. A Ctrl-C inside it can crash the process, and a fork leaves the child locked out."""

import logging  # noqa: F401 (its own wait for a fork must be registered first, and so run last: Numba needs its lock)
import os
import signal
import threading
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")

_busy = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_busy.acquire, after_in_parent=_busy.release, after_in_child=_busy.release)


def undisturbed(work: Callable[[], Result]) -> Result:
    """Call ``work``. A Ctrl-C or a fork waits until it has returned."""

    def alone() -> Result:
        with _busy:
            return work()

    return before_ctrl_c(alone)


def before_ctrl_c(work: Callable[[], Result]) -> Result:
    """Call ``work``. A Ctrl-C waits until it has returned."""
    handler, pressed = signal.getsignal(signal.SIGINT), []
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        return work()
    signal.signal(signal.SIGINT, lambda *_: pressed.append(True))
    try:
        return work()
    finally:
        signal.signal(signal.SIGINT, handler)
        if pressed:
            signal.raise_signal(signal.SIGINT)
