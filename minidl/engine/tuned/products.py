"""Matrix products, in the sizes that BLAS is quickest on."""

import functools
import math

import numpy as np

from ...backend import Array
from .memory import empty
from .pieces import runs
from .threads import each

# With AVX-512, OpenBLAS does a product of up to so many multiplications without first copying its operands. That
# doubles the speed of a thin one. Cutting products down to this size costs other processors little.
SMALL_PRODUCT = 10**6
SMALL_RESULT = 1200  # if both operands run along the summed axis, the result must be no larger than this too


_stack_shape = functools.lru_cache(maxsize=1024)(np.broadcast_shapes)


def matmul(a: Array, b: Array, out: Array = None) -> Array:
    """``a @ b`` for matrices or stacks of them. Call it within ``each`` or ``sharing_cores``."""
    (height, depth), width = a.shape[-2:], b.shape[-1]
    if out is None:
        out = empty((*_stack_shape(a.shape[:-2], b.shape[:-2]), height, width), a)
    if depth == 1:  # an outer product, which NumPy does many times faster by broadcasting
        return np.multiply(a, b, out=out)
    if height * depth * width > SMALL_PRODUCT:
        if parts := _equal_parts(width, SMALL_PRODUCT // (height * depth)):
            np.matmul(a[..., None, :, :], _side_by_side(b, parts), out=_side_by_side(out, parts))
            return out
        if height * width <= SMALL_RESULT and (parts := _equal_parts(depth, SMALL_PRODUCT // (height * width))):
            return (_side_by_side(a, parts) @ _side_by_side(b.mT, parts).mT).sum(axis=-3, out=out)
    return np.matmul(a, b, out=out)


def threaded_matmul(a: Array, b: Array) -> Array:
    """``a @ b`` for two matrices, on all cores."""
    (height, depth), width = a.shape, b.shape[1]
    out = empty((height, width), a)
    # Each run reads all of the other matrix, so runs are at least 64 long and worth 4 million multiplications.
    length = max(height, width)
    most = max(64, length // 8, (1 << 22) // max(depth * min(height, width), 1))
    if height >= width:
        each(lambda run: matmul(a[run], b, out[run]), runs(length, most))
    else:
        each(lambda run: matmul(a, b[:, run], out[:, run]), runs(length, most))
    return out


def channel_sums(x: Array) -> Array:
    """The sum over all axes but the first. A product with ones is quicker, and on short runs as accurate."""
    count = math.prod(x.shape[1:])
    if count % 128 == 0 and x.flags.c_contiguous:
        x = x.reshape(len(x), count // 128, 128) @ np.ones(128, x.dtype)
    return x.sum(axis=tuple(range(1, x.ndim)))


@functools.lru_cache(maxsize=1024)
def _equal_parts(length: int, most: int) -> int:
    """The fewest equal parts of 128 to ``most`` numbers that are whole cache lines, or 0 if there are none."""
    return next((length // part for part in range(most - most % 16, 127, -16) if length % part == 0), 0)


def _side_by_side(matrix: Array, parts: int) -> Array:
    """View a matrix as a stack of so many runs of its columns."""
    return matrix.reshape(*matrix.shape[:-1], parts, -1).swapaxes(-3, -2)
