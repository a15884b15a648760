"""Memory order, and cutting work into pieces that fit the cache."""

import ctypes
import itertools
import math
import os
import sys
from collections.abc import Callable, Sequence

from ..backend import Array, array_module, on_gpu
from .threads import each

CPU_PIECE_BYTES = 1 << 21  # stays near the core, and takes long enough that threads seldom meet at the GIL
GPU_PIECE_BYTES = 1 << 29  # a GPU wants few, large launches


def _keep_freed_memory() -> None:
    """glibc hands large freed blocks back to the system, so every step would fault its arrays in afresh, at up to a
    third of its time. Let it keep 512 MiB for reuse, unless the user has tuned it."""
    tuned = any(name.startswith(("MALLOC_TRIM", "MALLOC_MMAP", "GLIBC_TUNABLES")) for name in os.environ)
    if sys.platform == "linux" and not tuned and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(-1, 512 << 20)  # M_TRIM_THRESHOLD
        libc.mallopt(-3, 32 << 20)  # M_MMAP_THRESHOLD


_keep_freed_memory()


def batch_last(x: Array) -> Array:
    """View ``(N, ...)`` as ``(..., N)``."""
    return x.transpose(*range(1, x.ndim), 0)


def batch_first(x: Array) -> Array:
    """View ``(..., N)`` as ``(N, ...)``."""
    return x.transpose(x.ndim - 1, *range(x.ndim - 1))


def piece_bytes(like: Array) -> int:
    return GPU_PIECE_BYTES if on_gpu(like) else CPU_PIECE_BYTES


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


def in_runs(like: Array, work: Callable[[slice], object], length: int, total_bytes: int) -> None:
    """Call ``work`` on runs of ``range(length)``, on all cores. The whole job touches about ``total_bytes``."""
    each(like, work, runs(length, length * piece_bytes(like) // max(total_bytes, 1)))


def in_step(function: Callable[..., object], *arrays: Array) -> None:
    """Call ``function`` on matching pieces of arrays of one shape, cut along the first one's outermost axis."""
    first = arrays[0]
    if first.nbytes <= piece_bytes(first):
        function(*arrays)
        return
    axis = max(range(first.ndim), key=lambda i: first.strides[i] * (first.shape[i] > 1))
    views = [array.swapaxes(0, axis) for array in arrays]
    in_runs(first, lambda run: function(*(view[run] for view in views)), first.shape[axis], first.nbytes)


def elementwise(function: Callable[..., object], *arrays: Array) -> Array:
    """An array like the first, filled on all cores by ``function(*arrays, out)``."""
    out = array_module(arrays[0]).empty_like(arrays[0])
    in_step(function, *arrays, out)
    return out


def matmul(a: Array, b: Array, out: Array = None) -> Array:
    """``a @ b``. An outer product is a broadcast multiplication, which NumPy does many times faster."""
    xp = array_module(a)
    return (xp.multiply if a.shape[-1] == 1 else xp.matmul)(a, b, out=out)


def threaded_matmul(a: Array, b: Array) -> Array:
    """``a @ b`` for two matrices, on all cores."""
    (height, depth), width = a.shape, b.shape[1]
    out = array_module(a).empty((height, width), a.dtype)
    # Each run reads all of the other matrix, so runs are at least 64 long and worth 4 million multiplications.
    length = max(height, width)
    most = length if on_gpu(a) else max(64, length // 8, (1 << 22) // max(depth * min(height, width), 1))
    if height >= width:
        each(a, lambda run: matmul(a[run], b, out[run]), runs(length, most))
    else:
        each(a, lambda run: matmul(a, b[:, run], out[:, run]), runs(length, most))
    return out
