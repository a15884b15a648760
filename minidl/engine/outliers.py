"""What *auto* promises, whichever method runs beneath it: an *outlier* spoils only the windows that hold it.

Every output of a transform depends on every pixel. So a NaN reaches them all, and so does the rounding error of a value
that is far larger than the rest, such as a file's mark for "no data".
"""

import contextvars
import functools
import math
from typing import Any

import numpy as np

from ..backend import Array, on_gpu, to_numpy
from ..devices import device_of, move
from ..layers.mode import is_training

HEADROOM = 2**-13  # the most that the largest value's rounding error may be, as a share of an ordinary value
LARGE = 2**10  # above this, a peak is measured against the smallest value in the sample, and not its lowest tenth
SOUND_RANGE, GAP = 2**16, 16  # that of 16 bits; and the most that one size in a sample may be of the next below

in_fit_step = contextvars.ContextVar("in_fit_step", default=False)


def must_not_wait(x: Array) -> bool:
    """Looking at values waits for a GPU, which a training step never does."""
    return on_gpu(x) and (is_training() or in_fit_step.get())


def transform_type(x: Array, peak: float | None = None, *, signal: bool = False) -> Any:
    """The narrowest float type in which ``x`` can safely be transformed, or ``None`` if it needs a direct method."""
    peak = _peak(x) if peak is None else peak
    if not peak < math.sqrt(np.finfo(np.float64).max):  # NaN too
        return None
    sizes = _sample_of_sizes(x, peak)
    ordinary = float(sizes[0 if peak > LARGE else len(sizes) // 10])
    if signal and _rise_steadily(sizes[len(sizes) // 10 :], peak):
        ordinary = float(sizes[-1])
    for dtype in x.dtype, np.dtype(np.float64):
        limits = np.finfo(dtype)
        if peak * float(limits.eps) <= HEADROOM * ordinary and peak < math.sqrt(limits.max):
            return dtype
    tiny_tails = peak <= LARGE and peak * np.finfo(np.float64).eps <= HEADROOM * float(sizes[len(sizes) * 9 // 10])
    return np.dtype(np.float64) if tiny_tails else None  # as a smooth bump has, with no outlier in it


def _rise_steadily(sizes: Array, peak: float) -> bool:
    """Sound has quiet and loud stretches, and all that lies between. An outlier stands apart, beyond a gap."""
    wide = len(sizes) > 1 and LARGE * sizes[0] < peak <= min(SOUND_RANGE * float(sizes[0]), LARGE)
    return bool(wide and peak <= GAP * sizes[-1] and (sizes[1:] <= GAP * sizes[:-1]).all())


def type_for_mixing(x: Array, peak: float, *, signal: bool = False) -> Any:
    """``transform_type`` for ``(N, ..., C)`` whose channels are all summed, so that a pixel is as large as its largest.

    After a ``GELU``, many values are tiny, but hardly any pixel is.
    """
    if (dtype := transform_type(x, peak, signal=signal)) is not None and dtype == x.dtype:
        return dtype
    pixels = x.reshape(-1, x.shape[-1])
    return transform_type(np.abs(pixels[_spots(len(pixels)), :16].T, order="C").max(axis=0), peak, signal=signal)


def has_no_outlier(x: Array) -> bool:
    """Whether ``x`` can be transformed as it is."""
    dtype = transform_type(x)
    return dtype is not None and dtype == x.dtype


def has_outlier_gradient(dy: Array, peak: float | None = None) -> bool:
    """Ordinary gradients differ by many powers of ten from sample to sample, so only a large one is an outlier."""
    return not (_peak(dy) if peak is None else peak) <= LARGE and not has_no_outlier(dy)


def _peak(x: Array) -> float:
    return max(abs(float(x.max())), abs(float(x.min()))) if x.size else 0


@functools.lru_cache(64)
def _spots(size: int) -> Array:
    """Evenly spread, and in step with no row or channel."""
    return np.sort(np.arange(1024) * (math.sqrt(5) - 1) / 2 % 1 * size).astype(int)


def _sample_of_sizes(x: Array, peak: float) -> Array:
    """In rising order. Zeros and the peak do not count, since either may fill most of an image."""
    if not x.size:
        return [1]
    if x.flags.c_contiguous and not on_gpu(x):
        sizes = np.abs(x.take(_spots(x.size)))
    else:
        index = tuple(move(axis, device_of(x)) for axis in np.unravel_index(_spots(x.size), x.shape))
        sizes = np.abs(to_numpy(x[index]))
    sizes.sort()
    sizes = sizes[sizes.searchsorted(0, "right") : sizes.searchsorted(sizes.dtype.type(peak))]
    return sizes if len(sizes) >= 32 else [sizes.min(initial=1)]
