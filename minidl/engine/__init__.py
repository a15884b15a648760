"""The engine: other layers, which give the plain layers' numbers to rounding, sooner. ``docs/engine.md`` explains it.

The rest of minidl uses only the names below, which are its doors. The plain layers use none of them.
"""

from .auto import AutoConv, convolve
from .compiler import Compiled, compile, runs_on_any_thread, uncompiled
from .optimizers import step
from .switch import switched_off
from .tuned.threads import each as on_all_cores
from .wild import in_fit_step

__all__ = [
    "AutoConv",
    "Compiled",
    "compile",
    "convolve",
    "in_fit_step",
    "on_all_cores",
    "runs_on_any_thread",
    "step",
    "switched_off",
    "uncompiled",
]
