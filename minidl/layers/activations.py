"""Layers that act on each element alone."""

import math

from ..backend import Array, array_module
from ..ops.memory import batch_first
from ..ops.pieces import elementwise
from ..randomness import uniform
from ..validation import floating, real
from .base import Layer
from .mode import is_training
from .tensors import Shape, upstream


class ReLU(Layer):
    """``y = max(x, 0)``. The gradient passes where the output is positive."""

    def forward(self, x: Array) -> tuple[Array, Array]:
        # NumPy's clip is three times as quick as its maximum with a scalar.
        y = elementwise(lambda x, y: x.clip(0, math.inf, out=y), floating(x))
        return y, y

    def backward(self, dy: Array, y: Array) -> Array:
        multiply = array_module(y).multiply
        return elementwise(lambda y, dy, dx: multiply(dy, y > 0, out=dx), y, upstream(dy, y.shape, y))


class LeakyReLU(Layer):
    """``y = x`` where ``x > 0``, and ``slope * x`` elsewhere."""

    def __init__(self, slope: float = 0.01):
        self.slope = real("slope", slope, low=-math.inf)

    def forward(self, x: Array) -> tuple[Array, Array]:
        x = floating(x)
        positive = (x > 0).astype(x.dtype)
        gain = positive + (1 - positive) * self.slope
        return x * gain, gain

    def backward(self, dy: Array, gain: Array) -> Array:
        return upstream(dy, gain.shape, gain) * gain


class Sigmoid(Layer):
    """``y = 1 / (1 + exp(-x))``, with ``dy/dx = y (1 - y)``."""

    def forward(self, x: Array) -> tuple[Array, Array]:
        x, xp = floating(x), array_module(x)
        y = xp.exp(xp.minimum(x, 0)) / (1 + xp.exp(-xp.abs(x)))  # no exponent is positive, so none overflows
        return y, y

    def backward(self, dy: Array, y: Array) -> Array:
        return upstream(dy, y.shape, y) * (y * (1 - y))


class Tanh(Layer):
    """``y = tanh(x)``, with ``dy/dx = 1 - y²``."""

    def forward(self, x: Array) -> tuple[Array, Array]:
        y = array_module(x).tanh(floating(x))
        return y, y

    def backward(self, dy: Array, y: Array) -> Array:
        return upstream(dy, y.shape, y) * (1 - y * y)


class Dropout(Layer):
    """In training, zero each element with probability ``p`` and scale the rest up to keep the mean."""

    def __init__(self, p: float = 0.5):
        self.p = real("p", p, high=1)

    def forward(self, x: Array) -> tuple[Array, tuple[Shape, Array]]:
        x = floating(x)
        if not is_training() or self.p == 0:
            return x, (x.shape, None)
        gain = (batch_first(uniform((*x.shape[1:], len(x)), like=x)) >= self.p).astype(x.dtype)
        if self.p < 1:
            gain /= 1 - self.p
        return x * gain, (x.shape, gain)

    def backward(self, dy: Array, cache: tuple[Shape, Array]) -> Array:
        shape, gain = cache
        dy = upstream(dy, shape, gain)
        return dy if gain is None else dy * gain
