"""``BatchNorm`` with the activation after it, and ``Scale``, on ``(values, C)`` arrays."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....backend import Array
from ....layers.mode import is_training
from ....layers.tensors import Shape
from ...formula import Formula
from ...nodes import Context, NoActivation, Node, Result, epilogue_of
from ...tracing import PASS_THROUGH, Y
from ..arrays import channels_last, channels_second, gradient_of, matching_dy, values
from ..kernels.elementwise import copy, product
from ..kernels.formulas import as_array, as_block, evaluate
from ..kernels.sweeps import sweep
from ..runtime import memory
from ..runtime.llvm import LANES, Vector
from ..runtime.programs import cut, in_parallel, program, scratch

PIECE = 1 << 15  # the numbers that are added up in float32. The pieces' sums are added in float64.


def batch_norm(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    epilogue, training = epilogue_of(following), is_training()

    def run(context: Context, x: Array) -> Result | None:
        owned = layer.weight, layer.bias, layer.running_mean, layer.running_var
        if not (tensors := values(*((tensor, (layer.features,)) for tensor in owned))):
            return None
        layer.check_shape(x)
        (weight, bias, mean, variance), activation, x = tensors, epilogue.activation(context), channels_last(x)
        if training:
            mean, variance = np.array(_statistics(x.reshape(-1, len(bias))), np.float32)
            layer.track(mean, variance, x.size // len(bias))
        inverse = 1 / np.sqrt(variance + layer.eps)

        def learn(dbias: Array, moment: Array) -> Array | None:
            layer.bias.grad += dbias
            layer.weight.grad += moment * inverse
            return np.array([dbias, moment * inverse * inverse]) / (x.size // len(bias)) if training else None

        return _scaled(x, np.array([mean, weight * inverse, bias], np.float32), activation, learn)

    return Node(run, epilogue.layers)


def scale(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    """BatchNorm's kernels, with no mean and no bias."""

    def learn(dbias: Array, moment: Array) -> None:
        layer.weight.grad += moment

    def run(context: Context, x: Array) -> Result | None:
        if not (tensors := values((layer.weight, (layer.features,)))):
            return None
        zeros = np.zeros_like(tensors[0])
        return _scaled(channels_last(x), np.array([zeros, tensors[0], zeros]), NoActivation(), learn)

    return Node(run) if shapes[0][1:2] == (layer.features,) else None


def _scaled(x: Array, terms: Array, activation: Any, learn: Callable[[Array, Array], Array | None]) -> Result:
    """``activation((x - mean) * gain + bias)``, for those three ``terms``.

    ``learn`` gets the sums of ``dz`` and of ``dz * (x - mean)``. If the batch's own statistics were used, it gives
    the part of ``dz`` that would only move them: its mean, and its slope against ``x - mean``.
    """
    y, rows = memory.empty(x.shape), x.reshape(-1, x.shape[-1])
    _forward(activation.formula, outputs := y.reshape(rows.shape), rows, terms, as_array(activation.numbers))

    def backward(dy: Array, need_dx: bool) -> Array:
        dy, dx = matching_dy(dy, y).reshape(rows.shape), memory.empty(rows.shape)
        formula, numbers = gradient_of(activation)
        dz, sums = dy if formula is PASS_THROUGH else dx, np.empty((2, len(_pieces(*rows.shape)), rows.shape[1]), "f")
        _sums(formula, sums, dz, rows, terms, numbers, outputs if Y in formula.inputs else None, dy)
        means = learn(*sums.sum(axis=1, dtype=np.float64))
        if not need_dx:
            return None
        _backward(None, dx, rows, terms, None if means is None else means.astype(np.float32), dz)
        return channels_second(dx.reshape(x.shape))

    return Result(channels_second(y), backward)


def column_sums(x: Array) -> Array:
    sums = np.empty((2, len(_pieces(*x.shape)), x.shape[1]), np.float32)
    _sums(PASS_THROUGH, sums, x, x, np.zeros((3, x.shape[1]), np.float32), None, None, x)
    return sums[0].sum(axis=0, dtype=np.float64)


@sweep
def _moments(x: Vector, centre: Vector) -> tuple[Vector, Vector]:
    return x - centre, (x - centre) * (x - centre)


@sweep
def _output(numbers: Array, x: Vector, mean: Vector, gain: Vector, bias: Vector, *, formula: Formula) -> Vector:
    return evaluate(formula, numbers, [(x - mean) * gain + bias])[0]


@sweep
def _activation_gradient(numbers: Array, x: Vector, *rest: Vector, formula: Formula) -> Vector:
    mean, gain, bias, y, dy = rest
    return evaluate(formula, numbers, [(x - mean) * gain + bias, y, dy])[0]


@sweep
def _terms(x: Vector, mean: Vector, dz: Vector) -> tuple[Vector, Vector]:
    return dz, dz * (x - mean)


@sweep
def _input_gradient(x: Vector, mean: Vector, gain: Vector, mean_dz: Vector, slope: Vector, dz: Vector) -> Vector:
    return (dz - mean_dz - (x - mean) * slope) * gain


@functools.lru_cache(256)
def _pieces(rows: int, channels: int) -> list[slice]:
    return cut(rows, -(-rows * max(channels, 8) // PIECE), 16)


def _folded(piece: Array) -> Array:
    """Several rows as one, so that each of the sums has time to finish before its next term."""
    together = next(n for n in (16, 8, 4, 2, 1) if len(piece) % n == 0 and (n == 1 or n * piece.shape[1] <= 16 * LANES))
    return piece.reshape(-1, together, piece.shape[1])


def _statistics(x: Array) -> tuple[Array, Array]:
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
def _forward(formula: Formula, y: Array, x: Array, terms: Array, numbers: Array) -> None:
    for piece in in_parallel(_pieces(*x.shape)):
        _output(as_block(numbers), x[piece], *terms, out=y[piece], formula=formula)


@program
def _sums(
    formula: Formula, sums: Array, dz: Array, x: Array, terms: Array, numbers: Array, y: Array, dy: Array
) -> None:
    """First it makes ``dz`` from ``dy``, unless they are the same."""
    for i, piece in in_parallel(enumerate(_pieces(*x.shape))):
        if formula is not PASS_THROUGH:
            given = x[piece], *terms, (dy if y is None else y)[piece], dy[piece]
            _activation_gradient(as_block(numbers), *given, out=dz[piece], formula=formula)
        values = _folded(x[piece])
        partial = scratch("partial", (2, *values.shape[1:]))
        copy(0.0, out=sums[:, i])
        copy(0.0, out=partial)
        _terms(values, terms[0], _folded(dz[piece]), out=list(partial), add=True)
        copy(partial, out=sums[:, i, None], add=True)


@program
def _backward(_: None, dx: Array, x: Array, terms: Array, means: Array | None, dz: Array) -> None:
    for piece in in_parallel(_pieces(*x.shape)):
        if means is None:
            product(dz[piece], terms[1], out=dx[piece])
        else:
            _input_gradient(x[piece], *terms[:2], *means, dz[piece], out=dx[piece])
