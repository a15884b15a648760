"""BatchNorm, and the ReLU after it, on ``(values, C)`` arrays."""

import functools

import numpy as np

from ...backend import Array
from .elementwise import at_least, copy, floor_for, gated, product
from .llvm import LANES, Vector
from .programs import cut, in_parallel, program, scratch
from .sweeps import sweep

PIECE = 1 << 15  # the numbers that are added up in float32. The pieces' sums are added in float64.


@sweep
def _moments(x: Vector, centre: Vector) -> tuple[Vector, Vector]:
    return x - centre, (x - centre) * (x - centre)


@sweep
def _normalise(x: Vector, mean: Vector, gain: Vector, bias: Vector, floor: Vector) -> Vector:
    return at_least((x - mean) * gain + bias, floor)


@sweep
def _slopes(x: Vector, mean: Vector, *dy_and_y: Vector) -> tuple[Vector, Vector]:
    dy = gated(*dy_and_y)
    return dy, dy * (x - mean)


@sweep
def _input_gradient(x: Vector, mean: Vector, gain: Vector, level: Vector, tilt: Vector, *dy_and_y: Vector) -> Vector:
    return (gated(*dy_and_y) - level - (x - mean) * tilt) * gain


@sweep
def _fixed_input_gradient(gain: Vector, *dy_and_y: Vector) -> Vector:
    return gated(*dy_and_y) * gain


@functools.lru_cache(256)
def _pieces(rows: int, channels: int) -> list[slice]:
    return cut(rows, -(-rows * max(channels, 8) // PIECE), 16)


def _folded(piece: Array) -> Array:
    """Several rows as one, so that each of the sums has time to finish before its next term."""
    together = next(n for n in (16, 8, 4, 2, 1) if len(piece) % n == 0 and (n == 1 or n * piece.shape[1] <= 16 * LANES))
    return piece.reshape(-1, together, piece.shape[1])


def statistics(x: Array) -> tuple[Array, Array]:
    """Each channel's mean and variance. A piece is measured from its own rough mean, so that nothing cancels."""
    counts = np.array([[piece.stop - piece.start] for piece in _pieces(*x.shape)])
    sums = np.empty((3, len(counts), x.shape[1]), np.float32)
    _piece_statistics(None, sums, x)
    centres, totals, squares = sums.astype(np.float64)
    mean = (centres * counts + totals).sum(axis=0) / len(x)
    centres -= mean
    return mean, (squares + centres * (2 * totals + centres * counts)).sum(axis=0) / len(x)


@program
def _piece_statistics(_: None, sums: Array, x: Array) -> None:
    for i, piece in in_parallel(enumerate(_pieces(*x.shape))):
        values, some = _folded(x[piece]), x[piece][:16]
        partial = scratch("partial", (2, *values.shape[1:]))
        copy(0.0, out=sums[:, i])
        copy(0.0, out=partial)
        product(some, 1 / len(some), out=sums[0, i], add=True)
        _moments(values, sums[0, i], out=list(partial), add=True)
        copy(partial, out=sums[1:, i, None], add=True)


@program
def forward(relu: bool, y: Array, x: Array, mean: Array, gain: Array, bias: Array) -> None:
    for piece in in_parallel(_pieces(*x.shape)):
        _normalise(x[piece], mean, gain, bias, floor_for(relu), out=y[piece])


def slopes(x: Array, mean: Array, *dy_and_y: Array) -> Array:
    """Each channel's sums of ``dy`` and of ``dy * (x - mean)``. ``y`` is given if a ReLU made it."""
    sums = np.empty((2, len(_pieces(*x.shape)), x.shape[1]), np.float32)
    _piece_slopes(None, sums, x, mean, *dy_and_y)
    return sums.sum(axis=1, dtype=np.float64)


@program
def _piece_slopes(_: None, sums: Array, x: Array, mean: Array, *dy_and_y: Array) -> None:
    for i, piece in in_parallel(enumerate(_pieces(*x.shape))):
        values, *gradient = (_folded(array[piece]) for array in (x, *dy_and_y))
        partial = scratch("partial", (2, *values.shape[1:]))
        copy(0.0, out=sums[:, i])
        copy(0.0, out=partial)
        _slopes(values, mean, *gradient, out=list(partial), add=True)
        copy(partial, out=sums[:, i, None], add=True)


@program
def backward(_: None, dx: Array, x: Array, mean: Array, gain: Array, drift: Array | None, *dy_and_y: Array) -> None:
    """``drift`` is the level and the tilt in ``dy`` that would only move the batch's own statistics."""
    for piece in in_parallel(_pieces(*x.shape)):
        gradient = [array[piece] for array in dy_and_y]
        if drift is None:
            _fixed_input_gradient(gain, *gradient, out=dx[piece])
        else:
            _input_gradient(x[piece], mean, gain, *drift, *gradient, out=dx[piece])
