"""A learning rate that changes from step to step."""

import functools
import math
from collections.abc import Callable

from .validation import require_float, require_int


def cosine_schedule(peak: float, *, steps: int, warmup: int = 0) -> Callable[[int], float]:
    """A rate for each step from 0: a straight rise over ``warmup`` steps, then half a cosine to 0 at ``steps``."""
    peak = require_float("peak", peak)
    if require_int("warmup", warmup, least=0) >= require_int("steps", steps):
        raise ValueError(f"warmup must be less than steps ({steps}), got {warmup}")
    return functools.partial(_cosine_rate, peak, steps, warmup)  # unlike an inner function, it can be pickled


def _cosine_rate(peak: float, steps: int, warmup: int, step: int) -> float:
    if step < warmup:
        return peak * (step + 1) / warmup
    return peak * (1 + math.cos(math.pi * min((step - warmup) / (steps - warmup), 1))) / 2
