"""LayerNorm, on ``(rows, features)`` arrays. Its sums run across the lanes. The plain layer explains the maths."""

import functools
from typing import Any

from ...backend import Array
from .elementwise import SHORT_SUM, copy, product
from .llvm import LANES, Floats, Value, Vector, at, kernel, load, shuffle, store, unrolled, vector
from .programs import constant, cut, in_parallel, program, record, scratch
from .sweeps import sweep

PIECE = 1 << 14  # the numbers that stay in the cache through all of a row's passes


@unrolled
def _zeros() -> Vector:
    return vector(0)


@unrolled
def _add_products(sums: Vector, a: Value, b: Value, start: Value, left: Value) -> Vector:
    return sums + load(a + start, left) * load(b + start, left)


@unrolled
def _add(a: Vector, b: Vector) -> Vector:
    return a + b


@unrolled
def _store_total(address: Value, sums: Vector, one: Value) -> None:
    for half in (LANES >> level for level in range(1, LANES.bit_length())):
        sums = sums + shuffle(sums, sums, range(half, half + LANES))
    store(address, sums, one)


@functools.cache
def _dot_kernel() -> Any:
    def dots(arguments: Any) -> None:
        rows, width, out, a, b, b_step = arguments[0]
        for row in range(rows):
            totals = _zeros()
            for first in range(0, width, SHORT_SUM * LANES):
                sums = _zeros()
                for start in range(first, min(first + SHORT_SUM * LANES, width), LANES):
                    sums = _add_products(sums, at(a, row * width), at(b, row * b_step), start, width - start)
                totals = _add(totals, sums)
            _store_total(at(out, row), totals, 1)

    return kernel(dots, [[(int, int, Floats, Floats, Floats, int)]])


def _dots(a: Array, b: Array, *, out: Array) -> None:
    """``out = (a * b).sum(axis=1)``, for contiguous arrays. ``b`` may be one row for all."""
    assert out.size == len(a) and b.shape in (a.shape, a.shape[1:]) and all(x.flags.c_contiguous for x in (a, b, out))
    record(_dot_kernel(), *a.shape, out, a, b, a.shape[1] * (b.ndim == 2))


@sweep
def _difference(x: Vector, mean: Vector) -> Vector:
    return x - mean


@sweep
def _inverse_deviation(squares: Vector, count: Vector, eps: Vector) -> Vector:
    return vector(1) / (squares / count + eps).sqrt()


@sweep
def _output(centred: Vector, inverse: Vector, weight: Vector, bias: Vector) -> Vector:
    return centred * inverse * weight + bias


@sweep
def _input_gradient(dnormal: Vector, normal: Vector, level: Vector, tilt: Vector, inverse: Vector) -> Vector:
    return (dnormal - level - normal * tilt) * inverse


def pieces(rows: int, features: int) -> list[slice]:
    return cut(rows, -(-rows * max(features, PIECE // SHORT_SUM) // PIECE))


def _centred(x: Array, eps: float, averager: Array) -> tuple[Array, Array]:
    """Each row less its mean, and a column of the inverses of their deviations."""
    centred, (mean, inverse) = scratch("centred", x.shape), scratch("statistics", (2, len(x), 1))
    _difference(x, x[:, :1], out=centred)  # exact for nearly equal values, unlike their mean
    _dots(centred, averager, out=mean)
    _difference(centred, mean, out=centred)
    _dots(centred, centred, out=inverse)
    _inverse_deviation(inverse, float(x.shape[1]), eps, out=inverse)
    return centred, inverse


def _averager(features: int) -> Array:
    """A row's dot product with this is its mean."""
    return constant([1 / features] * features)


@program
def forward(eps: float, y: Array, x: Array, weight: Array, bias: Array) -> None:
    averager = _averager(len(weight))
    for piece in in_parallel(pieces(*x.shape)):
        _output(*_centred(x[piece], eps, averager), weight, bias, out=y[piece])


@program
def backward(eps: float, dx: Array, sums: Array, dy: Array, x: Array, weight: Array) -> None:
    """``sums`` gets each piece's share of the weight's and the bias's gradients."""
    averager = _averager(len(weight))
    for i, piece in in_parallel(enumerate(pieces(*x.shape))):
        normal, inverse = _centred(x[piece], eps, averager)
        dnormal, (level, tilt) = dx[piece], scratch("drift", (2, *inverse.shape))
        product(normal, inverse, out=normal)
        copy(0.0, out=sums[:, i])
        product(dy[piece], normal, out=sums[0, i], add=True)
        copy(dy[piece], out=sums[1, i], add=True)
        product(dy[piece], weight, out=dnormal)
        _dots(dnormal, averager, out=level)  # the part of dnormal that would only move the mean
        _dots(dnormal, normal, out=tilt)  # and the variance
        product(tilt, 1 / len(weight), out=tilt)
        _input_gradient(dnormal, normal, level, tilt, inverse, out=dnormal)
