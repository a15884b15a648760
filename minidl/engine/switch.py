"""When the engine declines, and leaves the work to the plain layers."""

import contextlib
import threading
from typing import Any

from ..backend import Array, on_gpu


class _Switch(threading.local):
    """It is off while its thread holds the lock, for the reason that ``layers/mode.py`` gives."""

    def __init__(self) -> None:
        self.off: Any = threading.RLock()


_switch = _Switch()


def switched_off(off: bool = True) -> contextlib.AbstractContextManager[object]:
    """Within this ``with`` block, on this thread, only plain layers run, even for ``AutoConv`` and a compiled net."""
    return _switch.off if off else contextlib.nullcontext()


def declines(x: Array) -> bool:
    return on_gpu(x) or _switch.off._is_owned()
