"""Random changes to training images."""

import contextvars
import math
from typing import Any, NamedTuple

from ..backend import Array, array_module
from ..devices import on_its_device
from ..errors import require_channels_first, require_images
from ..randomness import uniform
from ..validation import as_floats, as_numbers, require_float

FLIPS = {False: (0, 0), True: (0, 1), "horizontal": (0, 1), "vertical": (1, 0), "both": (1, 1)}  # rows, columns
HOW_TO_MOVE = (
    'If each shows the whole image, scaled or flattened, pass RandomAffine(move_targets="same view"). If they must '
    "stay, pass move_targets=False. For a crop, move whole targets in an augment(x, y), and crop them there"
)


class Motion(NamedTuple):
    """How each image of a batch is moved. ``down`` and ``across`` are in pixels of an image of that ``size``."""

    size: tuple[int, int]
    angle: Array
    down: Array
    across: Array
    zoom: Array
    mirror: tuple[Array, Array] = (1, 1)  # -1 to flip the rows, and the columns
    reflect: bool = False  # whether the image's mirror images lie beyond its edges, or zeros
    same_view: bool = False  # whether the user has said that a target of another shape is the same view

    def apply(self, x: Array, nearest: bool = False) -> Array:
        xp, (height, width) = array_module(x), x.shape[2:]
        cos, sin, scale = xp.cos(self.angle) / self.zoom, xp.sin(self.angle) / self.zoom, height / self.size[0]
        # For each output pixel, where in the input it comes from: (H, W, N).
        row = xp.arange(height, dtype=cos.dtype)[:, None, None] - (height - 1) / 2 - self.down * scale
        col = xp.arange(width, dtype=cos.dtype)[:, None] - (width - 1) / 2 - self.across * scale
        row, col = cos * row + (sin * col + (height - 1) / 2), cos * col - (sin * row - (width - 1) / 2)
        row, col = (
            at if isinstance(way, int) else xp.where(way < 0, size - 1 - at, at)
            for at, way, size in zip((row, col), self.mirror, (height, width))
        )
        if self.reflect:
            row, col = _reflected(row, height), _reflected(col, width)
        return _bilinear(x, xp.rint(row), xp.rint(col), blend=False) if nearest else _bilinear(x, row, col)

    def apply_to_targets(self, y: Array) -> Array:
        """A smaller target could be a crop or a scaled copy, so only its user can say that it is the same view."""
        (height, width), (rows, cols) = self.size, y.shape[-2:] if y.ndim > 2 else (0, 1)
        in_view = (rows, cols) == self.size or (self.same_view and rows * width == cols * height)
        if not in_view or len(y) != len(self.angle):
            raise ValueError(
                f"RandomAffine moved {len(self.angle)} images of {height}x{width}, but cannot tell how to move targets "
                f"of shape {y.shape}. {HOW_TO_MOVE}"
            )
        pictures = y.reshape(len(y), -1, rows, cols)
        moved = self.apply(pictures, nearest=True)
        if y.dtype.kind == "f":  # class numbers must not be blended, even if they are stored as floats
            moved = array_module(y).where((y % 1).any(), self.apply(pictures), moved)
        return moved.reshape(y.shape)


motions = contextvars.ContextVar[list[Motion]]("motions")  # where fit collects them, to move its targets alike


class RandomAffine:
    """Turn, move and zoom each image of a batch by its own random amounts.

    Each is uniform: within ``±degrees``, within ``±shift`` pixels along each axis, and within ``1 ± scale``. With
    no turn or zoom, a whole ``shift`` moves by whole pixels. With ``flip``, half of the images are mirrored. Beyond
    an image's edges are zeros; or, if a target moves with it, the mirror images of both, so that no label is made up.
    """

    def __init__(
        self,
        *,
        degrees: float = 0,
        shift: float = 0,
        scale: float = 0,
        flip: bool | str = False,
        move_targets: bool | str = True,
    ):
        self.degrees = require_float("degrees", degrees)
        self.shift = require_float("shift", shift)
        self.scale = require_float("scale", scale)
        self.flip, self.move_targets = flip, move_targets
        if flip not in tuple(FLIPS):
            raise ValueError(f'flip must be True for left and right, "vertical", "both" or False, got {flip!r}')
        if move_targets not in (True, False, "same view"):
            raise ValueError(f'move_targets must be True, False or "same view", got {move_targets!r}')
        if self.scale >= 1:
            raise ValueError(f"scale must be below 1, as in 0.1 for sizes from 90% to 110%, got {scale}")

    @on_its_device
    def __call__(self, x: Array, y: Array = None) -> Any:
        """The moved images. Given targets ``y``, ``(N, H, W)`` or ``(N, C, H, W)``, both."""
        x = as_floats(x)
        require_images(x)
        require_channels_first(x)
        turn, down, across, zoom = (2 * uniform((4, len(x)), like=x) - 1).astype(x.dtype)  # each (N,)
        whole = not (self.degrees or self.scale or self.shift % 1)  # then nothing is blurred
        down, across = ((way * self.shift).round() if whole else way * self.shift for way in (down, across))
        motion = Motion(x.shape[2:], turn * math.radians(self.degrees), down, across, 1 + zoom * self.scale)
        if self.flip:
            coins = uniform((2, len(x)), like=x) - 0.5
            rows, cols = (coin if wanted else 1 for coin, wanted in zip(coins, FLIPS[self.flip]))
            motion = motion._replace(mirror=(rows, cols))
        if not self.move_targets or (y is None and motions.get(None) is None):
            return motion.apply(x, whole) if y is None else (motion.apply(x, whole), y)
        motion = motion._replace(reflect=True, same_view=self.move_targets == "same view")
        if y is None:
            motions.get().append(motion)
            return motion.apply(x, whole)
        y = as_numbers(y, "y")
        return motion.apply(x, whole), motion.apply_to_targets(y)


def _reflected(place: Array, size: int) -> Array:
    """The mirrors stand at the outer edges of the first and the last pixel."""
    folded = (place + 0.5) % (2 * size)
    return (array_module(place).minimum(folded, 2 * size - folded) - 0.5).clip(0, size - 1)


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
