"""Layers that shrink or enlarge each channel's map."""

from ..backend import Array, array_module
from ..ops import pooling
from ..ops.geometry import Grid, Size, Window
from ..ops.memory import batch_first, batch_last
from ..validation import floating, pair, require_images
from .base import Layer
from .tensors import Shape, upstream


def _images(x: Array) -> Array:
    """``x`` as floats, indexed ``(C, H, W, N)``."""
    x = floating(x)
    require_images(x)
    return batch_last(x)


class _Pool(Layer):
    def __init__(self, kernel_size: Size, *, stride: Size | None = None, padding: Size = 0):
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        if any(2 * p > k for p, k in zip(pair("padding", padding, least=0), self._window().kernel)):
            raise ValueError(f"padding must be at most half of kernel_size {kernel_size}, got {padding}")

    def _window(self) -> Window:
        return Window(self.kernel_size, self.kernel_size if self.stride is None else self.stride, self.padding)


class MaxPool(_Pool):
    """The maximum of each window. Its gradient goes to the first maximum in row-major order."""

    def forward(self, x: Array) -> tuple[Array, tuple[Array, pooling.Wins, Grid]]:
        return self._pool(x, keep=True)

    def backward(self, dy: Array, cache: tuple[Array, pooling.Wins, Grid]) -> Array:
        y, wins, grid = cache
        return batch_first(pooling.max_backward(batch_last(upstream(dy, y.shape, y)), wins, grid))

    def _infer(self, x: Array) -> Array:
        return self._pool(x, keep=False)[0]

    def block_size(self) -> tuple[int, int] | None:
        """The window's size, if windows lie edge to edge with no padding."""
        window = self._window()
        return window.kernel if window.stride == window.kernel and window.padding == [(0, 0), (0, 0)] else None

    def _pool(self, x: Array, keep: bool) -> tuple[Array, tuple[Array, pooling.Wins, Grid]]:
        x = _images(x)
        grid = self._window().over(*x.shape[1:3])
        y, wins = pooling.max_forward(x, grid, keep)
        return batch_first(y), (batch_first(y), wins, grid)


class AvgPool(_Pool):
    """The mean of each window, padding included."""

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Grid]]:
        x = _images(x)
        grid = self._window().over(*x.shape[1:3])
        y = batch_first(pooling.average_forward(x, grid))
        return y, (y, grid)

    def backward(self, dy: Array, cache: tuple[Array, Grid]) -> Array:
        y, grid = cache
        return batch_first(pooling.average_backward(batch_last(upstream(dy, y.shape, y)), grid))


class GlobalAvgPool(Layer):
    """The mean of each map: ``(N, C, H, W)`` to ``(N, C)``."""

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Shape]]:
        x = _images(x)
        y = x.mean(axis=2).mean(axis=1).T  # two short sums lose less to rounding than one long one
        return y, (y, x.shape)

    def backward(self, dy: Array, cache: tuple[Array, Shape]) -> Array:
        y, shape = cache
        dx = array_module(y).empty(shape, y.dtype)
        dx[...] = upstream(dy, y.shape, y).T[:, None, None] / (shape[1] * shape[2])
        return batch_first(dx)


class Upsample(Layer):
    """Repeat each pixel ``scale`` times along each axis. The gradient is the sum over the repeats."""

    def __init__(self, scale: Size):
        pair("scale", scale)
        self.scale = scale

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Shape]]:
        x, (down, across) = _images(x), pair("scale", self.scale)
        channels, height, width, samples = x.shape
        repeats = array_module(x).empty((channels, height, down, width, across, samples), x.dtype)
        repeats[...] = x[:, :, None, :, None]
        y = batch_first(repeats.reshape(channels, height * down, width * across, samples))
        return y, (y, repeats.shape)

    def backward(self, dy: Array, cache: tuple[Array, Shape]) -> Array:
        y, shape = cache
        return batch_first(batch_last(upstream(dy, y.shape, y)).reshape(shape).sum(axis=(2, 4)))
