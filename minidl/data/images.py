"""Image files, through Pillow."""

import os
import struct
from typing import Any

import numpy as np

from ..backend import Array

ORIENTATION = 0x0112  # the EXIF tag
TURNS = {2: 0, 3: 3, 4: 1, 5: 5, 6: 4, 7: 6, 8: 2}  # from its value to that of Pillow's Transpose


def pillow() -> Any:
    try:
        from PIL import Image
    except ImportError as error:
        raise ImportError('images need Pillow: in the minidl folder run pip install ".[images]"') from error
    return Image


def read_layers(path: str | os.PathLike[str], *, white: float | None = None) -> tuple[Array, Array]:
    """Upright colour ``(C, H, W)`` and opacity ``(H, W)`` or ``None``, as float32 in [0, 1]."""
    library = pillow()
    with open(path, "rb") as file:
        try:
            return _layers(_upright(library.open(file)), white)
        except library.UnidentifiedImageError as error:
            raise ValueError(f"{path}: not an image that Pillow can read; PNG and JPEG always work") from error
        except (OSError, SyntaxError, ValueError, EOFError, struct.error, library.DecompressionBombError) as error:
            raise ValueError(f"{path}: cannot read this image: {error}") from error


def read_image(path: str | os.PathLike[str], *, white: float | None = None) -> Array:
    """Float32 ``(C, H, W)`` in [0, 1], as a viewer shows it: upright, and over white where it is transparent."""
    return over_white(*read_layers(path, white=white))


def _upright(image: Any) -> Any:
    """Pillow's ``exif_transpose`` also rewrites the other tags, and fails on one of an unusual type."""
    image.load()  # which turns a TIFF itself, and drops its tag
    turn = TURNS.get(image.getexif().get(ORIENTATION))
    return image if turn is None else image.transpose(turn)


def _layers(image: Any, white: float | None) -> tuple[Array, Array]:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these to 8 bits
        values, clear = np.asarray(image), image.info.get("transparency")
        opacity = None if clear is None else _scaled(values != clear, 1)
        return _scaled(values[None], white or (1 if image.mode == "F" else 65535)), opacity
    transparent = image.has_transparency_data
    bands = np.moveaxis(np.asarray(image.convert("RGBA" if transparent else "RGB")), 2, 0)
    grey = image.mode in ("1", "L", "LA") or (image.mode == "P" and (bands[:3] == bands[0]).all())
    return _scaled(bands[: 1 if grey else 3], min(white or 255, 255)), _scaled(bands[3], 255) if transparent else None


def over_white(colour: Array, opacity: Array) -> Array:
    return colour if opacity is None else colour * opacity + (1 - opacity)


def conform(image: Array, shape: tuple[int, ...]) -> Array:
    """``image`` ``(C, H, W)`` in the ``(C, H, W)`` of ``shape``: made grey or colour, and stretched to fit."""
    channels, height, width = shape
    if len(image) == 3 and channels == 1:
        image = np.einsum("c,chw->hw", np.array([0.299, 0.587, 0.114], np.float32), image)[None]
    if image.shape[1:] != (height, width):
        library = pillow()
        image = np.stack([library.fromarray(band).resize((width, height), library.BILINEAR) for band in image])
    return np.broadcast_to(image, shape).clip(0, 1)


def _scaled(values: Array, white: float) -> Array:
    if not 0 <= (low := values.min()) <= (high := values.max()) <= white:
        raise ValueError(f"its values run from {low} to {high}, not 0 to {white:g}: give white= or --white")
    scaled = values.astype(np.float32, order="C")
    scaled /= white
    return scaled
