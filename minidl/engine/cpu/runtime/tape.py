"""A *tape* is a list of all the programs that one pass through a net played, and of their arrays.

Playing it again skips the Python that chose and allocated them. So it must own all of those arrays, and any other work
on them must go through ``live``. An array from elsewhere, as a NumPy function makes, *spoils* it.
"""

import collections
import contextvars
import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....backend import Array
from ....layers.tensors import Shape
from . import memory


class Tape:
    def __init__(self, most_bytes: int):
        self.steps: list[Callable[[], object]] = []
        self.known: dict[int, Any] = {}  # by id: its blocks, and the other memory that it may use
        self.bytes, self.most_bytes, self.spoilt = 0, most_bytes, False
        self.borrowed: list[Array] = []  # from the engine's pool
        self.loans: list[Any] = []
        self.ended: dict[int, list[Any]] = collections.defaultdict(list)  # by the size of their blocks

    def empty(self, shape: Shape) -> Array:
        """Like the pool's, but from its own blocks. So an array that was freed in the pass lies under a later one."""
        ended = self.ended[size := memory.block_size(shape)]
        if ended:
            block = ended.pop().block
        else:
            self.borrowed.append(whole := memory.pooled((size // 4,), size))
            self.keep(block := (ctypes.c_char * size).from_buffer(whole.data))  # which keeps it from the pool
            self.bytes += size
            self.spoilt |= self.bytes > self.most_bytes
        self.loans.append(loan := memory.Loan(array := np.ndarray(shape, np.float32, block), ended.append))
        loan.block = block
        return array

    def keep(self, array: Any) -> None:
        self.known[id(_owner(array))] = _owner(array)

    def add(self, function: Callable[[Sequence[Array]], object], arrays: Sequence[Array]) -> None:
        aliases = list(map(self.alias, arrays))
        if not self.spoilt:
            self.steps.append(functools.partial(function, aliases))

    def alias(self, array: Array) -> Array:
        """The same memory, through an array that does not keep its block on loan."""
        if array is None or not array.size or (array.base is None and not array.flags.writeable):  # a constant
            return array
        self.spoilt |= id(owner := _owner(array)) not in self.known
        if self.spoilt or not isinstance(owner, ctypes.Array):
            return array
        block: Any = owner
        return np.ndarray(array.shape, array.dtype, block, array.ctypes.data - ctypes.addressof(block), array.strides)

    def record(self, function: Callable[..., Any], *arguments: Any) -> tuple[Any, list[Callable[[], object]]]:
        """Call it, and also return its steps."""
        context, self.steps = contextvars.copy_context(), []
        context.run(memory.tape.set, self)
        return context.run(function, *arguments), self.steps


def _owner(array: Any) -> Any:
    while isinstance(array, np.ndarray) and array.base is not None:
        array = array.base
    return array


def live(function: Callable[..., Any], *arrays: Array) -> Any:
    """Call ``function`` with the arrays, now and whenever the tape is played. It may write into them."""
    if (tape := memory.tape.get()) is None:
        return function(*arrays)
    tape.add(lambda arrays: function(*arrays), arrays)
    context = contextvars.copy_context()
    context.run(memory.tape.set, None)
    return context.run(function, *arrays)
