"""Layers that give each sample a new shape."""

import math

from ..backend import Array
from ..validation import as_floats, require_int
from .base import Layer
from .tensors import Shape, checked_dy


class Reshape(Layer):
    """``(N, ...)`` to ``(N, *shape)``. One size may be -1, for whatever is left."""

    def __init__(self, *shape: int):
        self.shape = tuple(require_int("each size", size, least=-1) for size in shape)
        if self.shape.count(-1) > 1 or 0 in self.shape:
            raise ValueError(f"sizes must be positive, with at most one -1, got {shape}")

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Shape]]:
        x = as_floats(x)
        y = x.reshape(self.output_shape(x.shape))
        return y, (y, x.shape)

    def backward(self, dy: Array, cache: tuple[Array, Shape]) -> Array:
        y, shape = cache
        return checked_dy(dy, y.shape, y).reshape(shape)

    def output_shape(self, x_shape: Shape) -> Shape:
        size, known = math.prod(x_shape[1:]), abs(math.prod(self.shape))
        shape = [size // known if length == -1 else length for length in self.shape]
        if not x_shape or math.prod(shape) != size:
            raise ValueError(f"cannot give samples of shape {x_shape[1:]} the shape {self.shape}")
        return x_shape[0], *shape


class Flatten(Reshape):
    """``(N, C, H, W)`` to ``(N, C*H*W)``."""

    def __init__(self) -> None:
        super().__init__(-1)


class Permute(Layer):
    """Put the axes in a new order, as NumPy's ``transpose`` does. The samples stay first: ``Permute(0, 2, 1)``."""

    def __init__(self, *axes: int):
        self.axes = tuple(require_int("each axis", axis, least=-len(axes)) for axis in axes)
        self.axes = tuple(axis + len(axes) if axis < 0 else axis for axis in self.axes)
        if self.axes[:1] != (0,) or sorted(self.axes) != list(range(len(axes))):
            raise ValueError(f"name each axis once, with the samples first, as in Permute(0, 2, 1); got {axes}")

    def forward(self, x: Array) -> tuple[Array, Array]:
        x = as_floats(x)
        if x.ndim != len(self.axes):
            raise ValueError(f"expected {len(self.axes)} axes, counting the samples, got shape {x.shape}")
        y = x.transpose(self.axes)
        return y, y

    def backward(self, dy: Array, y: Array) -> Array:
        return checked_dy(dy, y.shape, y).transpose([self.axes.index(axis) for axis in range(y.ndim)])
