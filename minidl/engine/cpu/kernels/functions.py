"""The operations of a formula, on vectors. Each is within a few units in the last place, with NumPy's NaNs."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..runtime.llvm import Bits, Vector, builtin, vector, where

ROUNDER = 1.5 * 2**23  # adding it rounds to a whole number, which then lies in the lowest bits
LN2_HIGH, LN2_LOW = 0.693359375, math.log(2) - 0.693359375  # the first is short, so that its multiples are exact
FAR = 9.3  # where erfc is below the smallest normal float32, and exp(-FAR²) is not yet


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    total = vector(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _clip(x: Vector, low: float, high: float) -> Vector:
    return where(x, "<", low, low, where(x, ">", high, high, x))


def _reduced(x: Vector, shift: int = 0) -> tuple[Vector, Vector]:
    """``exp(x) = 2^n (1 + q)``. Gives ``2^(n + shift)``, which must be a normal float32, and ``q``."""
    shifted = x * math.log2(math.e) + (rounder := ROUNDER + 127 + shift)
    n = shifted - rounder
    r = (x - n * LN2_HIGH) - n * LN2_LOW
    return (Bits(shifted) << 23).view(), r * r * _polynomial(r, [1 / math.factorial(k) for k in range(2, 8)]) + r


def exp(x: Vector) -> Vector:
    """``2^128`` is out of range, so from there it doubles ``2^127``."""
    scale, q = _reduced(_clip(x, -88, 89))
    return (q + 1) * where(scale, ">", 2.0**127, 2.0**127, scale) * where(scale, ">", 2.0**127, 2, 1)


def expm1(x: Vector) -> Vector:
    half_scale, q = _reduced(_clip(x, -20, 89), -1)
    return where(abs(x), "<", 2.0**-24, x, (half_scale * q + (half_scale - 0.5)) * 2)


def tanh(x: Vector) -> Vector:
    scale, q = _reduced(where(abs(x), ">", 10, 10, abs(x)) * 2)
    grown = scale * q + (scale - 1)
    return builtin("copysign", grown / (grown + 2), x)


def log(x: Vector) -> Vector:
    """With ``x = 2^n m`` and ``m`` near 1, ``log(m) = 2 atanh(s)`` for ``s = (m - 1) / (m + 1)``."""
    root_half = int(np.float32(math.sqrt(0.5)).view(np.uint32))
    shifted = Bits(x) + ((127 << 23) - root_half)
    n, f = (shifted >> 23).astype(float) - 127, ((shifted & (1 << 23) - 1) + root_half).view() - 1
    s = f / (f + 2)
    near = f - s * (f - s * s * _polynomial(s * s, [2 / k for k in (3, 5, 7, 9)]))
    finite = n * LN2_HIGH + (n * LN2_LOW + near)
    return where(x, ">", 0, where(x, "==", math.inf, x, finite), where(x, "==", 0, -math.inf, math.nan))


def log1p(x: Vector) -> Vector:
    """The ratio makes up for the rounding of ``1 + x``."""
    u = x + 1
    return where(u, "==", 1, x, where(u, "==", math.inf, u, log(u) * (x / (u - 1))))


def erfc(x: Vector) -> Vector:
    """For ``a = |x|``, ``erfc(a) exp(a²) / t`` is a smooth function of ``t = 2 / (a + 2)``, so a polynomial fits it."""

    def smooth(t: float) -> float:
        return math.erfc(2 / t - 2) * math.exp((2 / t - 2) ** 2) / t

    series = np.polynomial.Chebyshev.interpolate(np.vectorize(smooth), 9, (2 / (FAR + 2), 1))
    a = where(abs(x), ">", FAR, FAR, abs(x))
    t, square, (shift, stretch) = vector(2) / (a + 2), a.exact("fmul", a), series.mapparms()
    fitted = t * _polynomial(t * float(stretch) + float(shift), np.polynomial.chebyshev.cheb2poly(series.coef).tolist())
    scale, q = _reduced(-square)
    tail = scale * (fitted * (q - builtin("fma", a, a, -square) * (q + 1)) + fitted)  # mending the square's rounding
    return where(x, "<", 0, 2 - tail, tail)


def _comparison(sign: str) -> Callable[[Vector, Vector], Vector]:
    return lambda a, b: where(a, sign, b, 1, 0)


OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: a.exact("fadd", b),
    "subtract": lambda a, b: a.exact("fsub", b),
    "multiply": lambda a, b: a.exact("fmul", b),
    "divide": lambda a, b: a.exact("fdiv", b),
    "negative": lambda a: -a,
    "positive": lambda a: a,
    "absolute": abs,
    "sign": lambda a: where(a, ">", 0, 1, where(a, "<", 0, -1, abs(a))),
    "maximum": lambda a, b: where(a, "!=", a, a, where(a, ">", b, a, b)),
    "minimum": lambda a, b: where(a, "!=", a, a, where(a, "<", b, a, b)),
    "where": lambda mask, a, b: where(mask, "!=", 0, a, b),
    "sqrt": Vector.sqrt,
    "power": lambda a, b: builtin("pow", a, b),
    **{function.__name__: function for function in (exp, expm1, log, log1p, tanh, erfc)},
    "greater": _comparison(">"),
    "greater_equal": _comparison(">="),
    "less": _comparison("<"),
    "less_equal": _comparison("<="),
    "equal": _comparison("=="),
    "not_equal": _comparison("!="),
}
