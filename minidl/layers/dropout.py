"""Dropout."""

from ..backend import Array, array_module
from ..randomness import uniform
from ..validation import as_floats, require_float
from .base import Layer
from .mode import is_training
from .tensors import Shape, checked_dy


class Dropout(Layer):
    """In training, zero each element with probability ``p`` and scale the rest up to keep the mean."""

    def __init__(self, p: float = 0.5):
        self.p = require_float("p", p, high=1)

    def forward(self, x: Array) -> tuple[Array, tuple[Shape, Array]]:
        x = as_floats(x)
        if not is_training() or self.p == 0:
            return x, (x.shape, None)
        noise = uniform((*x.shape[1:], len(x)), like=x)  # in the order that saved runs drew it, so that they resume
        gain = (array_module(x).moveaxis(noise, -1, 0) >= self.p).astype(x.dtype)
        if self.p < 1:
            gain /= 1 - self.p
        return x * gain, (x.shape, gain)

    def backward(self, dy: Array, cache: tuple[Shape, Array]) -> Array:
        shape, gain = cache
        dy = checked_dy(dy, shape, gain)
        return dy if gain is None else dy * gain
