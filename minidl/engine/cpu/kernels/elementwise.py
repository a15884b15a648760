"""Copies, products and sums, which many layers share."""

import functools
import math
import operator

import numpy as np

from ....backend import Array
from ..runtime.llvm import LANES, Vector, where
from ..runtime.programs import MOST_ARRAYS, SHARES, cut, in_parallel, program, scratch
from .sweeps import sweep

PIECE = 1 << 14  # about the numbers in a task that only passes over memory
MOST_PIECES = 64
SHORT_SUM = 256  # the most terms that are added one by one in float32, which keeps five digits


@sweep
def copy(x: Vector) -> Vector:
    """With ``add``, also a sum; and with a number for ``x``, a fill."""
    return x


@sweep
def product(*factors: Vector) -> Vector:
    return functools.reduce(operator.mul, factors)


@sweep
def _kahan(x: Vector, total: Vector, error: Vector) -> tuple[Vector, Vector]:
    term = x - error
    grown = total + term
    error = (grown - total) - term
    return grown, where(abs(error), "<", math.inf, error, 0)


def add_exactly(x: Array, total: Array, error: Array) -> None:
    """``total += x`` by Kahan's summation, for any number of terms. ``error`` starts at 0, and carries the rounding."""
    _kahan(x, total, error, out=[total, error])


@sweep
def _peak(x: Vector, peak: Vector) -> Vector:
    size = where(x, "!=", x, math.inf, abs(x))
    return where(size, ">", peak, size, peak)


def pieces(length: int, numbers: int, unit: int = 1) -> list[slice]:
    """Slices of an axis of an array of so many numbers in all."""
    return cut(length, min(numbers // PIECE, MOST_PIECES), unit)


def flat_pieces(*arrays: Array) -> list[list[Array]]:
    """The same pieces of arrays of one size."""
    size = arrays[0].size
    return [[array.ravel("K")[piece] for array in arrays] for piece in pieces(size, size, LANES)]


def peak_of(x: Array) -> float:
    """The greatest absolute value, with infinity for a NaN."""
    _fold("peak", totals := np.empty((SHARES, LANES), np.float32), x)
    return max(totals.ravel().tolist())


def sum_of_squares(arrays: list[Array]) -> float:
    totals, total = np.empty((SHARES, LANES), np.float32), 0.0
    for start in range(0, len(arrays), MOST_ARRAYS):
        _fold("squares", totals, *arrays[start : start + MOST_ARRAYS])
        total += sum(totals.ravel().tolist())
    return total


@program
def _fold(what: str, totals: Array, *arrays: Array) -> None:
    for share in in_parallel(range(SHARES)):
        running = scratch("running", (8 * LANES,))  # enough vectors that none waits for its last update
        copy(0.0, out=running)
        copy(0.0, out=totals[share])
        for part in (part for array in arrays for part in _rows_of_share(array.reshape(-1), share, len(running))):
            total = running[: part.shape[1]]
            if what == "peak":
                _peak(part, total, out=total)
            else:
                product(part, part, out=total, add=True)
        if what == "peak":
            _peak(running.reshape(-1, LANES), totals[share], out=totals[share])
        else:
            copy(running.reshape(-1, LANES), out=totals[share], add=True)


def _rows_of_share(values: Array, share: int, width: int) -> list[Array]:
    """Its whole rows of that width, and a short one."""
    runs = cut(len(values), SHARES, width)
    values = values[runs[share] if share < len(runs) else slice(0)]
    whole = len(values) // width * width
    return [part for part in (values[:whole].reshape(-1, width), values[None, whole:]) if part.size]
