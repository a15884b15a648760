"""Random changes to training images."""

import contextvars
import math
from typing import NamedTuple

from ..backend import Array, array_module
from ..randomness import uniform
from ..validation import as_floats, require_float, require_images


class Motion(NamedTuple):
    """How each image of a batch is moved. ``down`` and ``across`` are in pixels of an image of that ``size``."""

    size: tuple[int, int]
    angle: Array
    down: Array
    across: Array
    zoom: Array

    def apply(self, x: Array, nearest: bool = False) -> Array:
        xp, (height, width) = array_module(x), x.shape[2:]
        cos, sin, scale = xp.cos(self.angle) / self.zoom, xp.sin(self.angle) / self.zoom, height / self.size[0]
        # For each output pixel, where in the input it comes from: (H, W, N).
        row = xp.arange(height, dtype=cos.dtype)[:, None, None] - (height - 1) / 2 - self.down * scale
        col = xp.arange(width, dtype=cos.dtype)[:, None] - (width - 1) / 2 - self.across * scale
        row, col = cos * row + (sin * col + (height - 1) / 2), cos * col - (sin * row - (width - 1) / 2)
        return _bilinear(x, xp.rint(row), xp.rint(col), blend=False) if nearest else _bilinear(x, row, col)


motions = contextvars.ContextVar[list[Motion]]("motions")  # where fit collects them, to move its targets alike


class RandomAffine:
    """Turn, move and zoom each image of a batch by its own random amounts, with zeros beyond its edges.

    Each is uniform: within ``±degrees``, within ``±shift`` pixels along each axis, and within ``1 ± scale``.
    """

    def __init__(self, *, degrees: float = 0, shift: float = 0, scale: float = 0, move_targets: bool = True):
        self.degrees, self.shift, self.scale = (
            require_float("degrees", degrees),
            require_float("shift", shift),
            require_float("scale", scale),
        )
        self.move_targets = move_targets
        if self.scale >= 1:
            raise ValueError(f"scale must be below 1, as in 0.1 for sizes from 90% to 110%, got {scale}")

    def __call__(self, x: Array) -> Array:
        x = as_floats(x)
        require_images(x)
        turn, down, across, zoom = (2 * uniform((4, len(x)), like=x) - 1).astype(x.dtype)  # each (N,)
        angle = turn * math.radians(self.degrees)
        motion = Motion(x.shape[2:], angle, down * self.shift, across * self.shift, 1 + zoom * self.scale)
        if self.move_targets:
            motions.get([]).append(motion)
        return motion.apply(x)


def _bilinear(x: Array, row: Array, col: Array, blend: bool = True) -> Array:
    xp, (samples, channels, height, width) = array_module(x), x.shape
    framed = xp.zeros((channels, height + 3, width + 3, samples), x.dtype)  # every position outside lands on the frame
    framed[:, 1:-2, 1:-2] = xp.moveaxis(x, 0, -1)
    row, col = (row + 1).clip(0, height + 1), (col + 1).clip(0, width + 1)
    top, left = xp.floor(row), xp.floor(col)
    right, below = samples, (width + 3) * samples  # steps in the flattened image
    corner = top.astype("int64") * below + left.astype("int64") * right + xp.arange(samples)
    pixels = framed.reshape(channels, -1)
    if not blend:
        return xp.moveaxis(pixels.take(corner, axis=1), -1, 0)
    a, b, c, d = (pixels.take(corner + step, axis=1) for step in (0, right, below, below + right))
    row, col = row - top, col - left
    upper, lower = a + (b - a) * col, c + (d - c) * col
    return xp.moveaxis(upper + (lower - upper) * row, -1, 0)
