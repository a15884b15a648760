"""An optimizer's formula, in one pass over memory. It rounds as NumPy does, so the built-in ones keep their bits."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ....backend import Array
from ...formula import FLOAT, Formula
from ..kernels.elementwise import flat_pieces
from ..kernels.formulas import apply, as_array
from ..runtime.programs import MOST_ARRAYS, in_parallel, program

Rows = Sequence[Sequence[Array]]  # each parameter's value, gradient and state
_layout = operator.attrgetter("shape", "__class__", "dtype", "flags.c_contiguous", "flags.writeable")


def can_update(rows: Rows) -> bool:
    return _are_usable(*[tuple(map(_layout, row)) for row in rows]) and not _are_tied([row[0] for row in rows])


def _are_tied(values: list[Array]) -> bool:
    """Two threads would then update the same memory."""
    if len({id(value if value.base is None else value.base) for value in values}) == len(values):
        return False
    return any(a[1] > b[0] for a, b in itertools.pairwise(sorted(map(byte_bounds, values))))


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
