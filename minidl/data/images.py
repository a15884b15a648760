"""Image files, through Pillow."""

import os
import struct
from fractions import Fraction
from typing import Any

import numpy as np

from ..backend import Array
from ..validation import require_float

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


def conform(image: Array, shape: tuple[int, ...], *, crop: float | None = None) -> Array:
    """``image`` ``(C, H, W)`` in the ``(C, H, W)`` of ``shape``: made grey or colour, and stretched to fit.

    With ``crop``, it keeps its proportions, and only its middle is taken: that share of its short side.
    """
    channels, height, width = shape
    if image.ndim != 3 or len(image) not in (1, 3, channels):
        cure = "image[None]" if image.ndim == 2 else "image.transpose(2, 0, 1) if its channels are last"
        raise ValueError(f"expected one image (C, H, W) of 1 or 3 channels, got shape {image.shape}: pass {cure}")
    if len(image) == 3 and channels == 1:
        image = np.einsum("c,chw->hw", np.array([0.299, 0.587, 0.114], np.float32), image)[None]
    if crop is not None or image.shape[1:] != (height, width):
        library = pillow()
        how = (library.BILINEAR,) if crop is None else (library.BICUBIC, _middle(image.shape[1:], shape[1:], crop))
        image = np.stack([library.fromarray(band).resize((width, height), *how) for band in image])
    return np.broadcast_to(image, shape).clip(0, 1)


def _middle(size: tuple[int, ...], wanted: tuple[int, ...], crop: float) -> tuple[float, ...]:
    """Pillow's box for what is left after resizing to whole pixels and cropping, which is how timm does it."""
    crop = require_float("crop", crop, low=0.01, high=1)
    zoom = max(Fraction(int(new / crop), old) for old, new in zip(size, wanted))
    edges = []
    for old, new in zip(size, wanted):
        resized = int(old * zoom)
        start = round((resized - new) / 2)
        edges.append((start * old / resized, (start + new) * old / resized))
    (top, bottom), (left, right) = edges
    return left, top, right, bottom


def _scaled(values: Array, white: float) -> Array:
    if not 0 <= (low := values.min()) <= (high := values.max()) <= white:
        raise ValueError(f"its values run from {low} to {high}, not 0 to {white:g}: give white= or --white")
    scaled = values.astype(np.float32, order="C")
    scaled /= white
    return scaled
