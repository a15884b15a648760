"""A formula as a sweep over arrays, or as part of another kernel."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....backend import Array
from ...formula import IDENTITY, Formula, of_sum
from ..runtime.llvm import Vector
from ..runtime.programs import constant, in_parallel, program
from .elementwise import copy, flat_pieces, pieces
from .functions import OPERATIONS
from .sweeps import Block, sweep

_NO_NUMBERS = constant([0])


def as_array(numbers: Sequence[float]) -> Array | None:
    """For a program's argument."""
    return constant(numbers) if numbers else None


def as_block(numbers: Array | None) -> Block:
    """For a sweep's."""
    return Block((_NO_NUMBERS if numbers is None else numbers)[None])


def evaluate(formula: Formula, numbers: Array, inputs: Any) -> list[Vector]:
    """Within a sweep."""
    return formula.evaluate(lambda operation, *operands: OPERATIONS[operation](*operands), inputs, numbers[0])


@sweep
def _apply(numbers: Array, *read: Vector, formula: Formula) -> tuple[Vector, ...]:
    inputs = {i: Vector(value.code) for i, value in zip(formula.inputs, read)}  # loaded before any output replaces one
    return tuple(evaluate(formula, numbers, inputs))


def apply(formula: Formula, numbers: Array | None, inputs: Sequence[Array | None], *, out: list[Array]) -> None:
    """An input that the formula does not read may be ``None``."""
    read = [inputs[i] for i in formula.inputs]
    if len(out) == 1 and formula.steps[formula.outputs[0]][0] == "input":
        return copy(*read, out=out)
    _apply(as_block(numbers), *read, out=out, formula=formula)


def activate(formula: Formula, numbers: Array | None, a: Array, b: Array | None, y: Array, z: Array | None) -> None:
    """``y = formula(a + b)``, and ``z`` is its second output, or else the sum. ``b`` and ``z`` may be ``None``."""
    if b is not None or z is not None:
        formula = of_sum(formula, b is not None, z is not None)
    if formula is not IDENTITY or not np.may_share_memory(a, y):
        apply(formula, numbers, (a, b), out=[y] if z is None else [y, z])


@program
def apply_to_all(formula: Formula, numbers: Array | None, *arrays: Array | None) -> None:
    """The arrays are its outputs and then its inputs. An input of another shape broadcasts."""
    count, given = len(formula.outputs), [array for array in arrays if array is not None]
    if all(array.shape == given[0].shape for array in given):
        parts = flat_pieces(*given)
    else:
        whole = [np.broadcast_to(array, given[0].shape) for array in given]
        parts = [[array[samples] for array in whole] for samples in pieces(len(given[0]), given[0].size)]
    for part in in_parallel(map(iter, parts)):
        views = [None if array is None else next(part) for array in arrays]
        apply(formula, numbers, views[count:], out=views[:count])
