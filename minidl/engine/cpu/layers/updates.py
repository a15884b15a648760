"""An optimizer's formula, in one pass over memory. It rounds as NumPy does, so the built-in ones keep their bits."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....backend import Array
from ...formula import FLOAT, Formula
from ..kernels.elementwise import flat_pieces
from ..kernels.formulas import apply, as_array
from ..runtime.programs import MOST_ARRAYS, in_parallel, program

Rows = Sequence[Sequence[Array]]  # each parameter's value, gradient and state
_layout = operator.attrgetter("shape", "__class__", "dtype", "flags.c_contiguous", "flags.writeable")


def can_update(rows: Rows) -> bool:
    return _are_usable(*[tuple(map(_layout, row)) for row in rows])


@functools.lru_cache(16)
def _are_usable(*rows: Any) -> bool:
    return all(0 not in row[0][0] and {*row} == {(row[0][0], np.ndarray, FLOAT, True, True)} for row in rows)


def update(formula: Formula, numbers: Sequence[float], rows: Rows) -> None:
    at_a_time = MOST_ARRAYS // len(rows[0])
    for start in range(0, len(rows), at_a_time):
        _update(formula, as_array(numbers), *[array for row in rows[start : start + at_a_time] for array in row])


@program
def _update(formula: Formula, numbers: Array, *arrays: Array) -> None:
    count = len(formula.outputs)
    pieces = [piece for i in range(0, len(arrays), count) for piece in flat_pieces(*arrays[i : i + count])]
    for piece in in_parallel(pieces):
        apply(formula, numbers, piece, out=piece)
