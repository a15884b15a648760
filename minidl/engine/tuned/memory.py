"""How arrays lie in memory: the batch innermost, and the first number at the start of a cache line."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...backend import Array

LINE_BYTES = 64


def batch_last(x: Array) -> Array:
    """View ``(N, ...)`` as ``(..., N)``."""
    return x.transpose(*range(1, x.ndim), 0)


def batch_first(x: Array) -> Array:
    """View ``(..., N)`` as ``(N, ...)``."""
    return x.transpose(x.ndim - 1, *range(x.ndim - 1))


def empty(shape: Sequence[int], like: Array, dtype: Any = None) -> Array:
    """An array that is by default of the type of ``like``.

    NumPy's own arrays start anywhere in a cache line. Each AVX-512 vector then straddles two, at up to half the speed.
    """
    dtype = like.dtype if dtype is None else np.dtype(dtype)
    size = math.prod(shape) * dtype.itemsize
    if size < 1 << 14:
        return np.empty(shape, dtype)
    room = np.empty(size + LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, room, -ctypes.addressof(ctypes.c_char.from_buffer(room.data)) % LINE_BYTES)


def empty_like(x: Array) -> Array:
    """``empty``, with the batch where ``x`` has it."""
    batch_innermost = x.ndim > 1 and abs(x.strides[0]) < abs(x.strides[-1])
    return batch_first(empty(batch_last(x).shape, x)) if batch_innermost else empty(x.shape, x)
