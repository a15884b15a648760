"""Arrays in memory that has been used before. Fresh pages from the system can cost as much as the work done in them."""

import collections
import contextlib
import contextvars
import ctypes
import functools
import math
import weakref
from typing import Any

import numpy as np

from ....backend import Array
from ....layers.tensors import Shape

MOST_BYTES, MOST_SPARE_BYTES = 256 << 20, 32 << 20  # that the engine holds on to
SMALL_BYTES = 16 << 10  # malloc reuses anything smaller by itself

_FLOAT32 = np.dtype(np.float32)


class Loan(weakref.ref[Any]):
    """A weak reference to the array that is using a ``block``. Every view of that array keeps it alive."""

    block: Any


class _Pool:
    """The blocks of one size. Each operation on its two collections is atomic, so threads need no lock."""

    def __init__(self) -> None:
        self.loans: dict[int, Loan] = {}  # the latest of each block, by the block's id
        self.ended: collections.deque[Loan] = collections.deque()


tape = contextvars.ContextVar[Any]("tape", default=None)  # the one that is being recorded
_pools: dict[int, _Pool] = {}
_spare: collections.deque[tuple[Array, Array]] = collections.deque(maxlen=1)


def empty(shape: Shape) -> Array:
    """A float32 array. Its block is used again only once no array refers to it, whoever holds that array."""
    if (recording := tape.get()) and not recording.spoilt:
        return recording.empty(shape)
    return np.empty(shape, _FLOAT32) if (size := block_size(shape)) < SMALL_BYTES else pooled(shape, size)


def pooled(shape: Shape, size: int) -> Array:
    """In a block of that size."""
    if size < SMALL_BYTES:
        return np.ndarray(shape, _FLOAT32, _new_block(size))
    pool = _pools.get(size) or _pools.setdefault(size, _Pool())
    try:
        block = pool.ended.pop().block
    except IndexError:
        block = _new_block(size)
        if not _make_room(size):
            return np.ndarray(shape, _FLOAT32, block)
    array = np.ndarray(shape, _FLOAT32, block)
    loan = Loan(array, pool.ended.append)  # Python calls that when the array is freed
    loan.block, pool.loans[id(block)] = block, loan
    return array


def disown(array: Array) -> None:
    """Its block no longer counts as the engine's, and is freed with it."""
    _pools.get(len(array.base), _Pool()).loans.pop(id(array.base), None)


def borrow(private: int, shared: int) -> tuple[Array, Array]:
    """Two scratch arrays of at least those sizes. One pair serves program after program, and so stays in the cache."""
    try:
        first, second = _spare.pop()
    except IndexError:
        first = second = np.empty(0, _FLOAT32)
    if len(first) < private:
        first = pooled((private,), block_size((private,)))
    return first, second if len(second) >= shared else pooled((shared,), block_size((shared,)))


def give_back(private: Array, shared: Array) -> None:
    if private.nbytes + shared.nbytes <= MOST_SPARE_BYTES:
        _spare.append((private, shared))


def held_bytes() -> int:
    return sum(size * len(pool.loans) for size, pool in list(_pools.items()))


@functools.lru_cache(1024)
def block_size(shape: Shape) -> int:
    """There are four sizes to each doubling."""
    size = 4 * math.prod(shape)
    return size + -size % (1 << max(size.bit_length() - 3, 6))


def _new_block(size: int) -> Any:
    """It starts on a cache line. It is no NumPy array, or a view would refer to it and not to the array on loan."""
    memory = np.empty(size + 64, np.uint8)
    return (ctypes.c_char * size).from_buffer(memory.data, -memory.ctypes.data % 64)


def _make_room(size: int) -> bool:
    """Let go of unused blocks, if need be. Returns whether one more of that size can be kept."""
    for pool in list(_pools.values()) if size <= MOST_BYTES else ():
        while pool.ended and size + held_bytes() > MOST_BYTES:
            with contextlib.suppress(IndexError):  # another thread has taken it
                del pool.loans[id(pool.ended.popleft().block)]
    return size + held_bytes() <= MOST_BYTES
