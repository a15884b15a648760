"""Training or evaluation. The mode belongs to a scope in a thread, so there is no switch to forget."""

import threading
from contextlib import AbstractContextManager
from typing import Any


class _Mode(threading.local):
    """A thread is in eval mode while it holds a lock of its own.

    Python takes and releases a lock in one step. A Ctrl-C could skip the line that set a flag back.
    """

    def __init__(self) -> None:
        self.evaluating: Any = threading.RLock()


_mode = _Mode()


def is_training() -> bool:
    """False inside ``eval_mode()`` and inside ``layer(x)``."""
    return not _mode.evaluating._is_owned()


def eval_mode() -> AbstractContextManager[object]:
    """Within this ``with`` block, on this thread, Dropout is off and BatchNorm uses its running statistics."""
    return _mode.evaluating
