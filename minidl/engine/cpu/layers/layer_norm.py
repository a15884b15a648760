"""LayerNorm, on ``(rows, features)`` arrays. Its sums run across the lanes. The plain layer explains the maths."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....backend import Array
from ....layers.tensors import Shape, checked_dy
from ...nodes import Context, Node, Result
from ..arrays import add_gradients, laid_out, values
from ..kernels.dots import dots
from ..kernels.elementwise import SHORT_SUM, add_exactly, copy, product
from ..kernels.sweeps import sweep
from ..runtime import memory
from ..runtime.llvm import Vector, vector
from ..runtime.programs import constant, cut, in_parallel, program, scratch

PIECE = 1 << 14  # the numbers that stay in the cache through all of a row's passes


def layer_norm(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    x_shape, axis, features, eps = shapes[0], layer.axis, layer.features, float(layer.eps)
    if not 0 < abs(axis) < len(x_shape) or x_shape[axis] != features:
        return None
    order = [*(i for i in range(len(x_shape)) if i != axis % len(x_shape)), axis % len(x_shape)]
    moved, back = [x_shape[i] for i in order], np.argsort(order).tolist()

    def as_rows(array: Array) -> Array:
        return laid_out(array, True) if order[-1] == 1 else laid_out(array.transpose(order), False)

    def run(context: Context, x: Array) -> Result | None:
        if not (tensors := values((layer.weight, (features,)), (layer.bias, (features,)))):
            return None
        weight, rows = context.kept(tensors[0]), as_rows(x).reshape(-1, features)
        _forward(eps, y := memory.empty(rows.shape), rows, weight, tensors[1])

        def backward(dy: Array, need_dx: bool) -> Array:
            dx, sums = memory.empty(rows.shape), memory.empty((2, len(pieces(*rows.shape)), features))
            _backward(eps, dx, sums, as_rows(checked_dy(dy, x_shape, rows)).reshape(rows.shape), rows, weight)
            add_gradients(lambda *grads: _add_up(None, sums, *grads), *zip((layer.weight, layer.bias), tensors))
            return dx.reshape(moved).transpose(back)

        return Result(y.reshape(moved).transpose(back), backward)

    return Node(run)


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
def _input_gradient(
    dnormal: Vector, normal: Vector, mean_dy: Vector, mean_dy_normal: Vector, inverse: Vector
) -> Vector:
    return (dnormal - mean_dy - normal * mean_dy_normal) * inverse


def pieces(rows: int, features: int) -> list[slice]:
    return cut(rows, -(-rows * max(features, PIECE // SHORT_SUM) // PIECE))


def _centred(x: Array, eps: float, averager: Array) -> tuple[Array, Array]:
    """Each row less its mean, and a column of the inverses of their deviations."""
    centred, (mean, inverse) = scratch("centred", x.shape), scratch("statistics", (2, len(x), 1))
    _difference(x, x[:, :1], out=centred)  # exact for nearly equal values, unlike their mean
    dots(centred, averager, out=mean)
    _difference(centred, mean, out=centred)
    dots(centred, centred, out=inverse)
    _inverse_deviation(inverse, float(x.shape[1]), eps, out=inverse)
    return centred, inverse


def _averager(features: int) -> Array:
    """A row's dot product with this is its mean."""
    return constant([1 / features] * features)


@program
def _forward(eps: float, y: Array, x: Array, weight: Array, bias: Array) -> None:
    averager = _averager(len(weight))
    for piece in in_parallel(pieces(*x.shape)):
        _output(*_centred(x[piece], eps, averager), weight, bias, out=y[piece])


@program
def _backward(eps: float, dx: Array, sums: Array, dy: Array, x: Array, weight: Array) -> None:
    """``sums`` gets each piece's share of the weight's and the bias's gradients."""
    averager = _averager(len(weight))
    for i, piece in in_parallel(enumerate(pieces(*x.shape))):
        normal, inverse = _centred(x[piece], eps, averager)
        dnormal, (mean_dy, mean_dy_normal) = dx[piece], scratch("means", (2, *inverse.shape))
        product(normal, inverse, out=normal)
        copy(0.0, out=sums[:, i])
        product(dy[piece], normal, out=sums[0, i], add=True)
        copy(dy[piece], out=sums[1, i], add=True)
        product(dy[piece], weight, out=dnormal)
        dots(dnormal, averager, out=mean_dy)  # the part of dnormal that would only move the mean
        dots(dnormal, normal, out=mean_dy_normal)  # and the variance
        product(mean_dy_normal, 1 / len(weight), out=mean_dy_normal)
        _input_gradient(dnormal, normal, mean_dy, mean_dy_normal, inverse, out=dnormal)


@program
def _add_up(_: None, sums: Array, *grads: Array) -> None:
    for shares, grad in in_parallel(zip(sums, grads)):
        copy(0.0, out=(error := scratch("error", grad.shape)))
        add_exactly(shares, grad, error)
