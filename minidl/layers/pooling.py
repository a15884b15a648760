"""Layers that shrink each channel's map."""

import functools
import math

from ..backend import Array, array_module
from ..errors import require_maps
from ..validation import Size, as_floats
from .base import Layer
from .tensors import Shape, checked_dy
from .windows import Window, pad, unpad


class _Pool(Layer):
    def __init__(self, kernel_size: Size, *, stride: Size | None = None, padding: Size = 0):
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        if isinstance(padding, str) or any(2 * axis.before > axis.kernel for axis in self.window.axes):
            raise ValueError(f"padding must be at most half of kernel_size {kernel_size}, got {padding!r}")

    @property
    def window(self) -> Window:
        return Window(self.kernel_size, self.kernel_size if self.stride is None else self.stride, self.padding)


class MaxPool(_Pool):
    """The maximum of each window. Its gradient goes to the first maximum in row-major order."""

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Array]]:
        x, window = as_floats(x), self.window
        taps = window.taps(window.output_size(x.shape))
        padded = pad(x, window.padding, fill=-math.inf)
        y = functools.reduce(array_module(x).maximum, (padded[tap] for tap in taps))
        return y, (y, padded)

    def backward(self, dy: Array, cache: tuple[Array, Array]) -> Array:
        (y, padded), window = cache, self.window
        xp, dy = array_module(y), checked_dy(dy, y.shape, y)
        real = pad(xp.ones((1, 1, *unpad(padded, window.padding).shape[2:]), bool), window.padding)  # False in padding
        dpadded = xp.zeros(padded.shape, y.dtype)
        for tap in window.taps(y.shape[2:]):
            won = real[tap] & ((padded[tap] == y) | xp.isnan(padded[tap]))  # a NaN is the maximum, but equals nothing
            dpadded[tap] += dy * won
            dy = dy * ~won  # which leaves nothing for a later tap that ties
        return unpad(dpadded, window.padding)


class AvgPool(_Pool):
    """The mean of each window, padding included."""

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Shape]]:
        x, window = as_floats(x), self.window
        taps = window.taps(window.output_size(x.shape))
        padded = pad(x, window.padding)
        total = array_module(x).zeros(padded[taps[0]].shape, "float64")
        for tap in taps:
            total += padded[tap]
        y = (total / len(taps)).astype(x.dtype)
        return y, (y, padded.shape)

    def backward(self, dy: Array, cache: tuple[Array, Shape]) -> Array:
        y, padded_shape = cache
        taps = self.window.taps(y.shape[2:])
        share = checked_dy(dy, y.shape, y) / len(taps)
        dpadded = array_module(y).zeros(padded_shape, "float64")
        for tap in taps:
            dpadded[tap] += share
        return unpad(dpadded, self.window.padding).astype(y.dtype)


class GlobalAvgPool(Layer):
    """The mean of each map: ``(N, C, ...)`` to ``(N, C)``."""

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Shape]]:
        x = as_floats(x)
        require_maps(x)
        y = x.mean(axis=tuple(range(2, x.ndim)), dtype="float64").astype(x.dtype)
        return y, (y, x.shape)

    def backward(self, dy: Array, cache: tuple[Array, Shape]) -> Array:
        y, shape = cache
        share = checked_dy(dy, y.shape, y) / math.prod(shape[2:])
        return array_module(y).broadcast_to(share.reshape(*y.shape, *[1] * (len(shape) - 2)), shape).copy()
