"""The engine gives the plain layers' numbers to rounding, sooner. ``docs/engine.md`` explains it.

The rest of minidl uses only the names below, which are its doors. The plain layers use none of them.
"""

from .auto import AutoConv
from .compiler import Compiled, InJob, compile, for_inference
from .cores import core_sharers, on_all_cores, usable_cores
from .formula import NoFormula
from .gpu.finite_check import FiniteCheck
from .interrupts import before_ctrl_c
from .matching import match_scores
from .originals import is_built_in, is_elementwise, is_original
from .outliers import in_fit_step
from .plan import uncompiled
from .policy import as_one_job, switched_off
from .stepping import add_loss, step
from .tracing import Activation

__all__ = [
    "Activation", "AutoConv", "Compiled", "FiniteCheck", "InJob", "NoFormula", "add_loss", "as_one_job",
    "before_ctrl_c", "compile", "core_sharers", "for_inference", "in_fit_step", "is_built_in", "is_elementwise",
    "is_original", "match_scores", "on_all_cores", "step", "switched_off", "uncompiled", "usable_cores",
]  # fmt: skip
