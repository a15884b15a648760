"""Arrays in memory that has been used before. Fresh pages from the system can cost as much as the work done in them."""

import math
import sys
from collections.abc import Iterator

import numpy as np

from ..backend import Array
from ..layers.tensors import Shape

MOST_BYTES = 256 << 20  # that the engine holds on to
SMALL_BYTES = 16 << 10  # malloc reuses anything smaller by itself

_blocks: dict[int, list[tuple[Array, int]]] = {}  # by size: each with the offset of its first cache line


def empty(shape: Shape) -> Array:
    """A float32 array. Its block is used again only once no array refers to it, whoever holds that array."""
    size = 4 * math.prod(shape)
    if size < SMALL_BYTES:
        return np.empty(shape, np.float32)
    size += -size % (1 << size.bit_length() - 3)  # four sizes to each doubling
    for block, offset, users in _with_users(_blocks.get(size, [])):
        if users == _UNUSED:
            return np.ndarray(shape, np.float32, block, offset)
    block = np.empty(size + 64, np.uint8)
    offset = -block.ctypes.data % 64
    if _make_room(size):
        _blocks.setdefault(size, []).append((block, offset))
    return np.ndarray(shape, np.float32, block, offset)


def _with_users(blocks: list[tuple[Array, int]]) -> Iterator[tuple[Array, int, int]]:
    """A thread that looks at a block counts as a user, so two can never both find it unused."""
    for block, offset in blocks:
        yield block, offset, sys.getrefcount(block)


_UNUSED = next(_with_users([(np.empty(1), 0)]))[2]


def _make_room(size: int) -> bool:
    """Let go of unused blocks, if need be. Returns whether one more of that size can be kept."""

    def fits() -> bool:
        return size + sum(each * len(blocks) for each, blocks in list(_blocks.items())) <= MOST_BYTES

    for each, blocks in list(_blocks.items()):
        if size <= MOST_BYTES and not fits():
            _blocks[each] = [(block, offset) for block, offset, users in _with_users(blocks) if users > _UNUSED]
    return fits()
