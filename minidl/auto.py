"""What *auto* promises, whichever method runs beneath it: a wild value spoils only the windows that hold it.

Every output of a transform depends on every pixel. So a NaN reaches them all, and so does the rounding error of a value
that is far larger than the rest, such as a file's mark for "no data".
"""

import contextvars
import math
from typing import Any

import numpy as np

from .backend import Array, device_of, move, on_gpu, to_numpy

HEADROOM = 2**-13  # the most that the largest value's rounding error may be, as a share of an ordinary value
LARGE = 2**10  # up to here, float64's rounding error is negligible whatever the other values are
_SPOTS = np.arange(1024) * (math.sqrt(5) - 1) / 2 % 1  # evenly spread, and in step with no row or channel

in_fit_step = contextvars.ContextVar("in_fit_step", default=False)


def must_not_wait(x: Array, training: bool) -> bool:
    """Looking at values waits for a GPU, which a training step never does."""
    return on_gpu(x) and (training or in_fit_step.get())


def transform_type(x: Array) -> Any:
    """The narrowest float type in which ``x`` can safely be transformed, or ``None`` if it needs a direct method."""
    peak = _peak(x)
    if not peak < math.sqrt(np.finfo(np.float64).max):  # NaN too
        return None
    ordinary = _ordinary(x, peak)
    for dtype in x.dtype, np.dtype(np.float64):
        limits = np.finfo(dtype)
        if peak * float(limits.eps) <= HEADROOM * ordinary and peak < math.sqrt(limits.max):
            return dtype
    return None if peak > LARGE else np.dtype(np.float64)  # a smooth bump has tiny tails, but nothing wild


def is_tame(x: Array) -> bool:
    """Whether ``x`` can be transformed as it is."""
    dtype = transform_type(x)
    return dtype is not None and dtype == x.dtype


def is_wild_gradient(dy: Array) -> bool:
    """Ordinary gradients differ by many powers of ten from sample to sample, so only a large one counts as wild."""
    return not _peak(dy) <= LARGE and not is_tame(dy)


def _peak(x: Array) -> float:
    return max(abs(float(x.max())), abs(float(x.min())))


def _ordinary(x: Array, peak: float) -> float:
    """A size that nine values in ten exceed, or 1 if a sample of them is nearly blank.

    Zeros and the peak do not count, since either may fill most of an image.
    """
    spots = np.unravel_index((_SPOTS * x.size).astype(int), x.shape)
    sizes = np.abs(to_numpy(x[tuple(move(axis, device_of(x)) for axis in spots)]))
    sizes = np.sort(sizes[(sizes > 0) & (sizes < peak)])
    return float(sizes[len(sizes) // 10] if len(sizes) >= 32 else sizes.min(initial=1))
