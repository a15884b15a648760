"""Enlarging each channel's map."""

from ..backend import Array
from ..errors import require_maps
from ..validation import Size, as_floats, require_sizes
from .base import Layer
from .tensors import checked_dy


class Upsample(Layer):
    """Repeat each pixel ``scale`` times along each axis. The gradient is the sum over the repeats."""

    def __init__(self, scale: Size):
        require_sizes("scale", scale, len(scale) if isinstance(scale, tuple | list) and scale else 1)
        self.scale = scale

    def forward(self, x: Array) -> tuple[Array, tuple[Array, list[int]]]:
        y = x = as_floats(x)
        require_maps(x)
        with_repeats = list(x.shape[:2])
        for axis, times in enumerate(require_sizes("scale", self.scale, x.ndim - 2), 2):
            y = y.repeat(times, axis=axis)
            with_repeats += [x.shape[axis], times]
        return y, (y, with_repeats)

    def backward(self, dy: Array, cache: tuple[Array, list[int]]) -> Array:
        y, with_repeats = cache
        repeats = checked_dy(dy, y.shape, y).reshape(with_repeats)
        return repeats.sum(axis=tuple(range(3, repeats.ndim, 2)), dtype="float64").astype(y.dtype)
