"""Cutting work into pieces that fit the cache."""

import itertools
import math
from collections.abc import Callable, Sequence

from ...backend import Array
from .memory import empty_like
from .threads import each

PIECE_BYTES = 1 << 21  # a piece stays near the core, and takes long enough that threads seldom meet at the GIL


def runs(length: int, most: int) -> list[slice]:
    """Cut ``range(length)`` into near-equal runs of at most ``most``."""
    count = math.ceil(length / max(most, 1))
    if count > 1:
        count = min(count + count % 2, length)  # an odd run out would leave a core idle
    return [slice(-(-length * i // count), -(-length * (i + 1) // count)) for i in range(count)]  # longest first


def blocks(shape: Sequence[int], most: int) -> list[tuple[slice, ...]]:
    """Cut an array into blocks of at most ``most`` elements, each of them contiguous in C order."""
    if 0 in shape:
        return []
    cuts = [runs(length, most // math.prod(shape[axis + 1 :])) for axis, length in enumerate(shape)]
    return list(itertools.product(*cuts))


def in_runs(work: Callable[[slice], object], length: int, total_bytes: int) -> None:
    """Call ``work`` on runs of ``range(length)``, on all cores. The whole job touches about ``total_bytes``."""
    each(work, runs(length, length * PIECE_BYTES // max(total_bytes, 1)))


def in_step(function: Callable[..., object], *arrays: Array) -> None:
    """Call ``function`` on matching pieces of arrays of one shape, cut along the first one's outermost axis."""
    first = arrays[0]
    total_bytes = first.nbytes * (len(arrays) + 1)  # one more for what the function makes on the way
    if total_bytes <= PIECE_BYTES:
        function(*arrays)
        return
    axis = max(range(first.ndim), key=lambda i: first.strides[i] * (first.shape[i] > 1))
    views = [array.swapaxes(0, axis) for array in arrays]
    in_runs(lambda run: function(*(view[run] for view in views)), first.shape[axis], total_bytes)


def elementwise(function: Callable[..., object], *arrays: Array) -> Array:
    """An array like the first, filled on all cores by ``function(*arrays, out)``."""
    out = empty_like(arrays[0])
    in_step(function, *arrays, out)
    return out
