"""Padding as a layer: different on each side, or made of the image's own pixels."""

from collections.abc import Sequence

from ..backend import Array, array_module
from ..errors import require_maps
from ..validation import as_floats, require_int
from .base import Layer
from .tensors import Shape, checked_dy
from .windows import Padding, pad, unpad

MODES = {"zeros": "", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}  # with NumPy's names for them


class Pad(Layer):
    """``padding`` is a whole number, or one ``(before, after)`` for each axis after the channels."""

    def __init__(self, padding: int | Sequence[tuple[int, int]], mode: str = "zeros"):
        if mode not in MODES:
            raise ValueError(f"mode must be one of {', '.join(MODES)}, got {mode!r}")
        self.padding, self.mode = padding, mode
        sides = self._sides(len(padding) if isinstance(padding, tuple | list) else 1)
        self.padding = tuple(sides) if isinstance(padding, tuple | list) else padding

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Shape]]:
        y = x = as_floats(x)
        require_maps(x)
        sides = self._sides(x.ndim - 2)
        if self.mode == "zeros":
            y = pad(x, sides)
        else:
            for axis, side in enumerate(sides, 2):
                y = y.take(self._sources(x, x.shape[axis], side), axis)
        return y, (y, x.shape)

    def backward(self, dy: Array, cache: tuple[Array, Shape]) -> Array:
        """A pixel's gradient is the sum over its copies."""
        y, shape = cache
        dy, sides = checked_dy(dy, y.shape, y), self._sides(len(shape) - 2)
        if self.mode == "zeros":
            return unpad(dy, sides)
        for axis, (before, after) in enumerate(sides, 2):
            size, copies = shape[axis], dy.swapaxes(0, axis).astype("float64", copy=False)
            sources, dx = self._sources(y, size, (before, after)), copies[before : before + size].copy()
            for edge in slice(before), slice(before + size, None):
                array_module(y).add.at(dx, sources[edge], copies[edge])
            dy = dx.swapaxes(0, axis)
        return dy.astype(y.dtype, copy=False)

    def _sources(self, like: Array, size: int, side: tuple[int, int]) -> Array:
        """Along one axis, the pixel that each padded one is a copy of."""
        xp = array_module(like)
        return xp.pad(xp.arange(size), side, MODES[self.mode])

    def _sides(self, axes: int) -> Padding:
        sides = self.padding if isinstance(self.padding, tuple | list) else [(self.padding, self.padding)] * axes
        if len(sides) != axes or not all(isinstance(side, tuple | list) and len(side) == 2 for side in sides):
            raise ValueError(
                "padding must be a whole number, or one (before, after) for each axis after the channels, "
                f"as in [(2, 0)] for a signal or [(1, 1), (0, 2)] for an image; got {self.padding!r}"
            )
        return [(require_int("padding", before, 0), require_int("padding", after, 0)) for before, after in sides]
