"""When a plan meets a shape again, its passes are put on a tape, which then serves each later batch like that."""

import contextlib
import operator
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ...backend import Array
from ...layers.mode import is_training
from ...layers.tensors import Parameter, checked_dy
from .. import run
from ..formula import FLOAT
from ..nodes import Context, Result
from ..plan import Plan
from .arrays import as_given, lies_last
from .runtime import memory
from .runtime.tape import Tape

SMALL_BYTES = 8 << 20  # a larger tape stays in the engine's pool, and lasts only until another pass needs that room
STEP_BYTES = 256 << 10  # copying so many into a tape or out of it takes as long as the Python of one step
MOST_SHAPES = 2  # that a plan keeps tapes for
_value, _grad = operator.itemgetter("value"), operator.itemgetter("grad")
_large: weakref.WeakKeyDictionary[Plan, Any] = weakref.WeakKeyDictionary()  # the key of each one's large tape


def forward(plan: Plan, x: Array, context: Context) -> Result:
    """``run.forward``, for inference or for ``fit``. A tape is taken out while it plays, so threads never share one."""
    shelf = plan.tapes if context.prepared is None else context.prepared.setdefault(plan, {})
    found = shelf.pop(key := (x.shape, x.dtype, lies_last(x), is_training(), context.backward), None)

    def shelve(passes: Passes) -> None:
        shelf[key] = passes
        if passes.tape.bytes > SMALL_BYTES:
            _large[plan] = key

    if isinstance(found, Passes) and found.is_current():
        return found.play(x, shelve)
    with contextlib.suppress(KeyError):
        while True:
            owner, its_key = _large.popitem()
            (shelf if owner is plan else owner.tapes).pop(its_key, None)
    for old in list(shelf)[: 1 - MOST_SHAPES]:
        shelf.pop(old, None)
    if found == "seen" and 0 < x.nbytes < memory.MOST_BYTES / 8:
        shelf[key] = "spoilt"  # unless it proves good
        return Passes(plan, context).record(x, shelve)
    found = shelf[key] = found if isinstance(found, str) else "seen"
    return run.forward(plan, x, context, True)


class Passes:
    def __init__(self, plan: Plan, context: Context):
        self.checks: list[Callable[[], bool]] = []
        self.tape = Tape(memory.MOST_BYTES // (1 if context.backward else 2))
        self.start = lambda x: run.forward(plan, x, context._replace(checks=self.checks), True)
        tensors = plan.net.tensors().values()
        self.tensors = [vars(tensor) for tensor in tensors]
        self.parameters = [vars(tensor) for tensor in tensors if isinstance(tensor, Parameter)]
        self.arrays, self.goes_back = self._arrays(), context.backward
        for array in *self.arrays, *(each for each in (context.prepared or {}).values() if type(each) is not dict):
            self.tape.keep(array)

    def _arrays(self) -> list[Array]:
        return [*map(_value, self.tensors), *map(_grad, self.parameters)]

    def is_current(self) -> bool:
        return all(map(operator.is_, self._arrays(), self.arrays)) and all(check() for check in self.checks)

    def _copy(self, array: Array) -> Array:
        """One that the tape owns, in the same order in memory."""
        last = lies_last(array)
        shape = (len(array), *array.shape[2:], array.shape[1]) if last else array.shape
        copy = as_given(self.tape.empty(shape) if array.dtype == FLOAT else np.empty(shape, array.dtype), last)
        self.tape.keep(copy)
        copy[...] = array
        return copy

    def record(self, x: Array, shelve: Callable[["Passes"], None]) -> Result:
        self.x = self._copy(x)
        (y, back), self.forward = self.tape.record(vars(self).pop("start"), self.x)
        if not self.is_current() or type(y) is not np.ndarray or self.tape.spoilt:
            return Result(y, back)
        self.y = self.tape.alias(y)

        def finish(steps: int) -> None:
            if not self.tape.spoilt and x.nbytes + y.nbytes <= steps * STEP_BYTES:
                for array in self.tape.borrowed if self.tape.bytes <= SMALL_BYTES else ():
                    memory.disown(array)
                shelve(self)

        def backward(dy: Array, need_dx: bool) -> None:
            self.dy = self._copy(checked_dy(dy, y.shape, y))
            self.backward = self.tape.record(back, self.dy, False)[1]
            finish(len(self.forward) + len(self.backward))

        result = Result(y.copy("K"), backward)
        if not self.goes_back:
            finish(len(self.forward))
        return result

    def play(self, x: Array, shelve: Callable[["Passes"], None]) -> Result:
        def backward(dy: Array, need_dx: bool) -> None:
            self.dy[...] = checked_dy(dy, self.y.shape, self.y)
            pairs = zip(self.arrays[len(self.tensors) :], map(_grad, self.parameters))
            replaced = [(old, old.copy(), new) for old, new in pairs if old is not new]  # since forward, as by a loss
            for old, _, new in replaced:
                old[...] = new
            for step in self.backward:
                step()
            for old, before, new in replaced:
                new[...], old[...] = old, before
            shelve(self)

        self.x[...] = x
        for step in self.forward:
            step()
        result = Result(self.y.copy("K"), backward)
        if not self.goes_back:
            shelve(self)
        return result
