"""Random changes to training images."""

import math

from ..backend import Array, array_module
from ..ops.memory import batch_first, batch_last
from ..randomness import uniform
from ..validation import floating, real, require_images


class RandomAffine:
    """Turn, move and zoom each image of a batch by its own random amounts, with zeros beyond its edges.

    Each is uniform: within ``±degrees``, within ``±shift`` pixels along each axis, and within ``1 ± scale``.
    """

    def __init__(self, *, degrees: float = 0, shift: float = 0, scale: float = 0):
        self.degrees, self.shift, self.scale = real("degrees", degrees), real("shift", shift), real("scale", scale)
        if self.scale >= 1:
            raise ValueError(f"scale must be below 1, as in 0.1 for sizes from 90% to 110%, got {scale}")

    def __call__(self, x: Array) -> Array:
        x, xp = floating(x), array_module(x)
        require_images(x)
        height, width = x.shape[2:]
        turn, down, across, zoom = (2 * uniform((4, len(x)), like=x) - 1).astype(x.dtype)  # each (N,)
        angle, zoom = turn * math.radians(self.degrees), 1 + zoom * self.scale
        cos, sin = xp.cos(angle) / zoom, xp.sin(angle) / zoom
        # For each output pixel, where in the input it comes from: (H, W, N).
        row = xp.arange(height, dtype=x.dtype)[:, None, None] - (height - 1) / 2 - down * self.shift
        col = xp.arange(width, dtype=x.dtype)[:, None] - (width - 1) / 2 - across * self.shift
        return _bilinear(x, cos * row + (sin * col + (height - 1) / 2), cos * col - (sin * row - (width - 1) / 2))


def _bilinear(x: Array, row: Array, col: Array) -> Array:
    xp, (samples, channels, height, width) = array_module(x), x.shape
    framed = xp.zeros((channels, height + 3, width + 3, samples), x.dtype)  # every position outside lands on the frame
    framed[:, 1:-2, 1:-2] = batch_last(x)
    row, col = (row + 1).clip(0, height + 1), (col + 1).clip(0, width + 1)
    top, left = xp.floor(row), xp.floor(col)
    right, below = samples, (width + 3) * samples  # steps in the flattened image
    corner = top.astype("int64") * below + left.astype("int64") * right + xp.arange(samples)
    pixels = framed.reshape(channels, -1)
    a, b, c, d = (pixels.take(corner + step, axis=1) for step in (0, right, below, below + right))
    row, col = row - top, col - left
    upper, lower = a + (b - a) * col, c + (d - c) * col
    return batch_first(upper + (lower - upper) * row)
