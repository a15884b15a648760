"""Formulas on one number at a time, which many layers share."""

import math

import numpy as np

from ...backend import Array
from .llvm import LANES, Vector, where
from .programs import SHARES, cut, in_parallel, program, scratch
from .sweeps import sweep

PIECE = 1 << 14  # about the numbers in a task that only passes over memory
MOST_PIECES = 64


@sweep
def copy(x: Vector) -> Vector:
    """With ``add``, also a sum; and with a number for ``x``, a fill."""
    return x


@sweep
def product(a: Vector, b: Vector) -> Vector:
    return a * b


@sweep
def sum_at_least(a: Vector, b: Vector, floor: Vector) -> Vector:
    """``a + b``, and a ReLU if the floor is 0. A NaN passes."""
    total = a + b
    return where(floor, ">", total, floor, total)


def floor_for(relu: bool) -> float:
    return 0.0 if relu else -math.inf


@sweep
def gate(dy: Vector, y: Vector) -> Vector:
    """A ReLU's backward pass. It multiplies, as the plain one does, so that a NaN in ``dy`` is never hidden."""
    return dy * where(y, ">", 0, 1, 0)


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


@program
def add(relu: bool, y: Array, a: Array, b: Array | None) -> None:
    for y_piece, *terms in in_parallel(flat_pieces(y, a) if b is None else flat_pieces(y, a, b)):
        sum_at_least(terms[0], 0.0 if b is None else terms[1], floor_for(relu), out=y_piece)


@program
def relu_backward(_: None, dx: Array, dy: Array, y: Array) -> None:
    for dx_piece, dy_piece, y_piece in in_parallel(flat_pieces(dx, dy, y)):
        gate(dy_piece, y_piece, out=dx_piece)


def peak(x: Array) -> float:
    """The greatest absolute value, with infinity for a NaN."""
    _fold("peak", totals := np.empty((SHARES, LANES), np.float32), x)
    return max(totals.ravel().tolist())


def sum_of_squares(arrays: list[Array]) -> float:
    _fold("squares", totals := np.empty((SHARES, LANES), np.float32), *arrays)
    return sum(totals.ravel().tolist())


@program
def _fold(what: str, totals: Array, *arrays: Array) -> None:
    for share in in_parallel(range(SHARES)):
        running = scratch("running", (8, LANES))  # enough vectors that none waits for its last update
        copy(0.0, out=running)
        for array in arrays:
            for piece in cut(array.size, SHARES, running.size)[share : share + 1]:
                values = array.reshape(-1)[piece]
                whole = len(values) // running.size * running.size
                for part in filter(np.size, [values[:whole].reshape(-1, running.size), values[None, whole:]]):
                    total = running.reshape(-1)[: part.shape[1]]
                    _peak(part, total, out=total) if what == "peak" else product(part, part, out=total, add=True)
        copy(0.0, out=totals[share])
        _peak(running, totals[share], out=totals[share]) if what == "peak" else copy(
            running, out=totals[share], add=True
        )
