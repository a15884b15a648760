"""The engine's layers. Each stands in for one plain layer during one pass, and uses that layer's tensors.

They keep the batch innermost in memory. Unless they are to ``keep`` a cache, they save nothing for ``backward``.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..backend import Array
from ..layers.base import Layer
from ..layers.convolution import Conv
from ..layers.mode import is_training
from ..layers.normalisation import EPSILON
from ..layers.tensors import Buffer, Shape, checked_dy, checked_inputs
from ..validation import as_floats
from .tuned import convolution, normalisation, pooling
from .tuned.geometry import ConvShape, Grid
from .tuned.memory import batch_first, batch_last
from .tuned.outputs import Pooling
from .tuned.pieces import elementwise
from .tuned.products import threaded_matmul


class Fast(Layer):
    def __init__(self, layer: Any, keep: bool = True):
        self.layer, self.keep = layer, keep

    def walk(self, *, trainable: bool = False) -> Iterator[tuple[str, Layer | Buffer]]:
        return self.layer.walk(trainable=trainable)

    def __repr__(self) -> str:
        return repr(self.layer)


def conv_shape(layer: Conv, x_shape: Shape) -> ConvShape:
    samples, filters, *_ = layer.output_shape(x_shape)
    grid = Grid.of(layer.window, x_shape)
    return ConvShape(samples, layer.groups, layer.in_channels // layer.groups, filters // layer.groups, grid)


class FastConv(Fast):
    """Given a ``pooling``, it also does that where it pays, and then says that it has ``pooled``."""

    def __init__(self, layer: Conv, method: str, keep: bool = True, pooling: Pooling | None = None):
        super().__init__(layer, keep)
        self.method, self.pooling, self.pooled = method, pooling, False

    def forward(self, x: Array) -> tuple[Array, convolution.ConvCache]:
        x, weight, bias = checked_inputs(x, self.layer.weight, self.layer.bias)
        shape = conv_shape(self.layer, x.shape)
        y, cache = convolution.forward(x, weight, bias, shape, self.method, self.keep, self.pooling)
        self.pooled = cache.pooled
        return y, cache

    def backward(self, dy: Array, cache: convolution.ConvCache, need_dx: bool = True) -> Array:
        dy = checked_dy(dy, batch_first(cache.output.array).shape, cache.x)
        dx, dweight, dbias = convolution.backward(dy, cache, need_dx)
        self.layer.weight.grad += dweight
        if self.layer.bias:
            self.layer.bias.grad += dbias
        return dx

    def backward_params(self, dy: Array, cache: convolution.ConvCache) -> None:
        self.backward(dy, cache, need_dx=False)


class UnlessPooled(Fast):
    """A pool or a ReLU whose work the convolution before it may have done."""

    def __init__(self, layer: Layer, conv: FastConv):
        super().__init__(layer)
        self.conv = conv

    def forward(self, x: Array) -> tuple[Array, Any]:
        return (x, None) if self.conv.pooled else self.layer.forward(x)

    def backward(self, dy: Array, cache: Any) -> Array:
        return dy if self.conv.pooled else self.layer.backward(dy, cache)


class FastMaxPool(Fast):
    def forward(self, x: Array) -> tuple[Array, tuple[Array, pooling.Wins, Grid]]:
        x = as_floats(x)
        grid = Grid.of(self.layer.window, x.shape)
        y, wins = pooling.max_forward(batch_last(x), grid, self.keep)
        return batch_first(y), (batch_first(y), wins, grid)

    def backward(self, dy: Array, cache: tuple[Array, pooling.Wins, Grid]) -> Array:
        y, wins, grid = cache
        return batch_first(pooling.max_backward(batch_last(checked_dy(dy, y.shape, y)), wins, grid))


class FastAvgPool(Fast):
    def forward(self, x: Array) -> tuple[Array, tuple[Array, Grid]]:
        x = as_floats(x)
        grid = Grid.of(self.layer.window, x.shape)
        y = batch_first(pooling.average_forward(batch_last(x), grid))
        return y, (y, grid)

    def backward(self, dy: Array, cache: tuple[Array, Grid]) -> Array:
        y, grid = cache
        return batch_first(pooling.average_backward(batch_last(checked_dy(dy, y.shape, y)), grid))


class FastReLU(Fast):
    def forward(self, x: Array) -> tuple[Array, Array]:
        # NumPy's clip is three times as quick as its maximum with a scalar.
        y = elementwise(lambda x, y: x.clip(0, math.inf, out=y), as_floats(x))
        return y, y

    def backward(self, dy: Array, y: Array) -> Array:
        return elementwise(lambda y, dy, dx: np.multiply(dy, y > 0, out=dx), y, checked_dy(dy, y.shape, y))


class FastAffine(Fast):
    """The products are taken transposed, which keeps the batch innermost."""

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Array]]:
        x, weight, bias = checked_inputs(x, self.layer.weight, self.layer.bias)
        if x.shape[1:] != weight.shape[1:]:
            return self.layer.forward(x)  # which says what is wrong
        y = threaded_matmul(weight, x.T).T
        if bias is not None:
            y += bias
        return y, (x, weight)

    def backward(self, dy: Array, cache: tuple[Array, Array], need_dx: bool = True) -> Array:
        x, weight = cache
        dy = checked_dy(dy, (len(x), len(weight)), x)
        self.layer.weight.grad += threaded_matmul(dy.T, x)
        if self.layer.bias:
            self.layer.bias.grad += dy.sum(axis=0)
        return threaded_matmul(weight.T, dy.T).T if need_dx else None

    def backward_params(self, dy: Array, cache: tuple[Array, Array]) -> None:
        self.backward(dy, cache, need_dx=False)


class FastBatchNorm(Fast):
    def forward(self, x: Array) -> tuple[Array, tuple[Array, Array, Array, Shape, bool]]:
        layer, training = self.layer, is_training()
        x, weight, bias, *tracked = checked_inputs(x, layer.weight, layer.bias, layer.running_mean, layer.running_var)
        layer.check_shape(x)
        rows, (mean, variance) = _rows(x), (array.copy() for array in tracked)
        y = normalisation.forward(rows, weight, bias, mean, variance, training)
        if training:
            layer.track(mean, variance, rows.shape[1])
        return _samples(y, x.shape), (rows, mean, 1 / np.sqrt(variance + EPSILON), x.shape, training)

    def backward(self, dy: Array, cache: tuple[Array, Array, Array, Shape, bool]) -> Array:
        rows, mean, inverse_std, shape, training = cache
        dy = _rows(checked_dy(dy, shape, rows))
        dx, dweight, dbias = normalisation.backward(dy, rows, self.layer.weight.value, mean, inverse_std, training)
        self.layer.weight.grad += dweight
        self.layer.bias.grad += dbias
        return _samples(dx, shape)


def _rows(x: Array) -> Array:
    return np.ascontiguousarray(batch_last(x)).reshape(x.shape[1], x.size // x.shape[1])


def _samples(rows: Array, shape: Shape) -> Array:
    return batch_first(rows.reshape(*shape[1:], shape[0]))
