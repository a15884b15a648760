"""GELU. Vectors have no ``erf``, so two polynomials stand for the normal distribution's tail, to within 4e-7."""

import math
from collections.abc import Callable

import numpy as np

from ...backend import Array
from .elementwise import at_least, flat_pieces
from .llvm import Vector, where
from .programs import in_parallel, program
from .sweeps import sweep

FAR = 5.5  # beyond which the tail is lost in float32's rounding


def _tail(size: float) -> float:
    return math.erfc(size / math.sqrt(2)) / 2


def _slope_in_tail(size: float) -> float:
    return _tail(size) - size * math.exp(-size * size / 2) / math.sqrt(2 * math.pi)


def _polynomial(function: Callable[[float], float], degree: int, size: Vector) -> Vector:
    """The one that meets ``function`` at Chebyshev's points from 0 to ``FAR``; and 0 beyond."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, (0, FAR))
    *others, total = np.polynomial.chebyshev.cheb2poly(series.coef).tolist()
    place = size * (2 / FAR) - 1
    for coefficient in reversed(others):
        total = total * place + coefficient
    return where(size, ">", FAR, 0, total)


@sweep
def _gelu(x: Vector) -> Vector:
    tail = _polynomial(_tail, 16, abs(x))
    return at_least(x, -FAR) * where(x, ">", 0, 1 - tail, tail)


@sweep
def _gradient(dy: Vector, x: Vector) -> Vector:
    slope = _polynomial(_slope_in_tail, 18, abs(x))
    return dy * where(x, ">", 0, 1 - slope, slope)


@program
def forward(_: None, y: Array, x: Array) -> None:
    for y_piece, x_piece in in_parallel(flat_pieces(y, x)):
        _gelu(x_piece, out=y_piece)


@program
def backward(_: None, dx: Array, dy: Array, x: Array) -> None:
    for dx_piece, dy_piece, x_piece in in_parallel(flat_pieces(dx, dy, x)):
        _gradient(dy_piece, x_piece, out=dx_piece)
