"""Enlarging each channel's map."""

from ..backend import Array, array_module
from ..errors import require_maps
from ..validation import Size, as_floats, require_sizes
from .base import Layer
from .tensors import checked_dy


class Upsample(Layer):
    """Each pixel becomes ``scale`` pixels along each axis: copies, or in ``"linear"`` mode blends with a neighbour."""

    def __init__(self, scale: Size, *, mode: str = "nearest"):
        require_sizes("scale", scale, len(scale) if isinstance(scale, tuple | list) and scale else 1)
        if mode not in ("nearest", "linear"):
            raise ValueError(f'mode must be "nearest", or "linear" for any number of axes, got {mode!r}')
        self.scale, self.mode = scale, mode

    def forward(self, x: Array) -> tuple[Array, Array]:
        y = as_floats(x)
        require_maps(y)
        for axis, times in enumerate(require_sizes("scale", self.scale, y.ndim - 2), 2):
            if self.mode == "nearest":
                y = y.repeat(times, axis)
            else:
                y = _blend(y.swapaxes(0, axis), times).swapaxes(0, axis)
        return y, y

    def backward(self, dy: Array, y: Array) -> Array:
        """A pixel's gradient is the sum over the outputs that it has a share in."""
        dx = checked_dy(dy, y.shape, y).astype("float64")
        for axis, times in enumerate(require_sizes("scale", self.scale, y.ndim - 2), 2):
            dx = dx.swapaxes(0, axis)
            dx = dx.reshape(len(dx) // times, times, *dx.shape[1:])
            dx = (dx.sum(axis=1) if self.mode == "nearest" else _blend_backward(dx)).swapaxes(0, axis)
        return dx.astype(y.dtype)


def neighbours(times: int) -> list[tuple[int, float]]:
    """For each output of a pixel: whether its centre lies towards the last pixel (-1) or the next (1), and how far."""
    offsets = [(i + 0.5) / times - 0.5 for i in range(times)]
    return [((offset > 0) - (offset < 0), abs(offset)) for offset in offsets]


def _blend(x: Array, times: int) -> Array:
    """Along the first axis. A pixel at an edge is its own neighbour."""
    xp, size = array_module(x), len(x)
    padded = xp.concatenate([x[:1], x, x[-1:]])
    blends = [(1 - share) * x + share * padded[1 + side : 1 + side + size] for side, share in neighbours(times)]
    return xp.stack(blends, axis=1).reshape(size * times, *x.shape[1:])


def _blend_backward(dy: Array) -> Array:
    size, times, *others = dy.shape
    dpadded = array_module(dy).zeros((size + 2, *others), dy.dtype)
    for i, (side, share) in enumerate(neighbours(times)):
        dpadded[1:-1] += (1 - share) * dy[:, i]
        dpadded[1 + side : 1 + side + size] += share * dy[:, i]
    dpadded[1] += dpadded[0]
    dpadded[-2] += dpadded[-1]
    return dpadded[1:-1]
