"""The engine: other layers, which give the plain layers' numbers to rounding, sooner. ``docs/engine.md`` explains it.

The rest of minidl uses only the names below, which are its doors. The plain layers use none of them.
"""

from .auto import AutoConv
from .compiler import Compiled, compile, for_steps, predictor
from .cores import core_sharers, on_all_cores, usable_cores
from .gpu import softmax_with_totals
from .guarding import Lookout
from .interrupts import before_ctrl_c
from .matching import match_scores
from .originals import is_original
from .passes import uncompiled
from .stepping import cross_entropy, step
from .switch import as_one_job, switched_off
from .wild import in_fit_step

__all__ = [
    "AutoConv",
    "Compiled",
    "Lookout",
    "as_one_job",
    "before_ctrl_c",
    "compile",
    "core_sharers",
    "cross_entropy",
    "for_steps",
    "in_fit_step",
    "is_original",
    "match_scores",
    "on_all_cores",
    "predictor",
    "softmax_with_totals",
    "step",
    "switched_off",
    "uncompiled",
    "usable_cores",
]
