"""Layers that act on each element alone, as their ``elementwise = True`` says."""

import math

from ..backend import Array, array_module
from ..devices import special_module
from ..validation import as_floats, require_float
from .base import Layer
from .tensors import checked_dy


class ReLU(Layer):
    """``y = max(x, 0)``. The gradient passes where the output is positive."""

    elementwise = True

    def forward(self, x: Array) -> tuple[Array, Array]:
        y = array_module(x).maximum(as_floats(x), 0)
        return y, y

    def backward(self, dy: Array, y: Array) -> Array:
        return checked_dy(dy, y.shape, y) * (y > 0)


class LeakyReLU(Layer):
    """``y = x`` where ``x > 0``, and ``slope * x`` elsewhere."""

    elementwise = True

    def __init__(self, slope: float = 0.01):
        self.slope = require_float("slope", slope, low=-math.inf)

    def forward(self, x: Array) -> tuple[Array, Array]:
        x = as_floats(x)
        gain = array_module(x).where(x > 0, x.dtype.type(1), x.dtype.type(self.slope))
        return x * gain, gain

    def backward(self, dy: Array, gain: Array) -> Array:
        return checked_dy(dy, gain.shape, gain) * gain


class GELU(Layer):
    """``y = x Φ(x)``, where ``Φ`` is the standard normal distribution's area up to ``x``."""

    elementwise = True

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Array]]:
        x = as_floats(x)
        area = special_module(x).erfc(x / -math.sqrt(2)) / 2
        return x.clip(-40, None) * area, (x, area)  # the area is 0 below that, and -inf * 0 would be NaN

    def backward(self, dy: Array, cache: tuple[Array, Array]) -> Array:
        x, area = cache
        x = x.clip(-40, 40)  # beyond which the density is 0
        density = array_module(x).exp(-0.5 * x**2) / math.sqrt(2 * math.pi)
        return checked_dy(dy, x.shape, x) * (area + x * density)


class Sigmoid(Layer):
    """``y = 1 / (1 + exp(-x))``, with ``dy/dx = y (1 - y)``."""

    elementwise = True

    def forward(self, x: Array) -> tuple[Array, Array]:
        y = sigmoid(as_floats(x))
        return y, y

    def backward(self, dy: Array, y: Array) -> Array:
        return checked_dy(dy, y.shape, y) * (y * (1 - y))


class SiLU(Layer):
    """``y = x sigmoid(x)``."""

    elementwise = True

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Array]]:
        x = as_floats(x)
        gate = sigmoid(x)
        return x.clip(-800, None) * gate, (x, gate)  # the gate is 0 below that, and -inf * 0 would be NaN

    def backward(self, dy: Array, cache: tuple[Array, Array]) -> Array:
        x, gate = cache
        return checked_dy(dy, x.shape, x) * (gate * (1 + x.clip(-800, 800) * (1 - gate)))


class Tanh(Layer):
    """``y = tanh(x)``, with ``dy/dx = 1 - y²``."""

    elementwise = True

    def forward(self, x: Array) -> tuple[Array, Array]:
        y = array_module(x).tanh(as_floats(x))
        return y, y

    def backward(self, dy: Array, y: Array) -> Array:
        return checked_dy(dy, y.shape, y) * (1 - y * y)


def sigmoid(x: Array) -> Array:
    small = array_module(x).exp(-abs(x))  # which cannot overflow, as exp(-x) can
    return array_module(x).where(x < 0, small, 1) / (1 + small)
