"""Arrays in memory that has been used before. Fresh pages from the system can cost as much as the work done in them."""

import collections
import functools
import math
import sys

import numpy as np

from ..backend import Array
from ..layers.tensors import Shape

MOST_BYTES, MOST_SPARE_BYTES = 256 << 20, 32 << 20  # that the engine holds on to
SMALL_BYTES = 16 << 10  # malloc reuses anything smaller by itself

_FLOAT32 = np.dtype(np.float32)
_spare: collections.deque[tuple[Array, Array]] = collections.deque(maxlen=1)
_blocks: dict[int, list[tuple[Array, int]]] = {}  # by size: each with the offset of its first cache line


def empty(shape: Shape) -> Array:
    """A float32 array. Its block is used again only once no array refers to it, whoever holds that array."""
    if size := _block_size(shape):
        block, offset = _unused(_blocks.get(size, [])) or _new_block(size)
        return np.ndarray(shape, _FLOAT32, block, offset)
    return np.empty(shape, _FLOAT32)


def borrow(private: int, shared: int) -> tuple[Array, Array]:
    """Two scratch arrays of at least those sizes. One pair serves program after program, and so stays in the cache."""
    try:
        first, second = _spare.pop()
    except IndexError:
        first = second = np.empty(0, _FLOAT32)
    return first if len(first) >= private else empty((private,)), second if len(second) >= shared else empty((shared,))


def give_back(private: Array, shared: Array) -> None:
    if private.nbytes + shared.nbytes <= MOST_SPARE_BYTES:
        _spare.append((private, shared))


@functools.lru_cache(1024)
def _block_size(shape: Shape) -> int:
    """There are four sizes to each doubling."""
    size = 4 * math.prod(shape)
    return 0 if size < SMALL_BYTES else size + -size % (1 << size.bit_length() - 3)


def _unused(blocks: list[tuple[Array, int]]) -> tuple[Array, int] | None:
    """A thread that looks at a block counts as one of its users, so two can never both find it unused."""
    for block, offset in blocks:
        if sys.getrefcount(block) == _NO_USERS:
            return block, offset
    return None


_NO_USERS = 0
while not _unused([(np.empty(1), 0)]):  # how many references Python itself holds there depends on its version
    _NO_USERS += 1


def _new_block(size: int) -> tuple[Array, int]:
    block = np.empty(size + 64, np.uint8)
    entry = block, -block.ctypes.data % 64
    if _make_room(size):
        _blocks.setdefault(size, []).append(entry)
    return entry


def _make_room(size: int) -> bool:
    """Let go of unused blocks, if need be. Returns whether one more of that size can be kept."""

    def fits() -> bool:
        return size + sum(each * len(blocks) for each, blocks in list(_blocks.items())) <= MOST_BYTES

    for each, blocks in list(_blocks.items()):
        if size <= MOST_BYTES and not fits():
            _blocks[each] = [entry for entry in blocks if not _unused([entry])]
    return fits()
