"""Image files, through Pillow."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..backend import Array

ORIENTATION = 0x0112  # the EXIF tag


def pillow() -> Any:
    try:
        from PIL import Image
    except ImportError as error:
        raise ImportError('images need Pillow: in the minidl folder run pip install ".[images]"') from error
    return Image


@contextlib.contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[Any]:
    """A Pillow image whose pixels are not yet read. Whatever is wrong with its contents raises ``ValueError``."""
    library = pillow()
    with open(path, "rb") as file:
        try:
            yield library.open(file)
        except library.UnidentifiedImageError as error:
            raise ValueError(f"{path}: not an image that Pillow can read; PNG and JPEG always work") from error
        except (OSError, SyntaxError, ValueError, EOFError, library.DecompressionBombError) as error:
            raise ValueError(f"{path}: cannot read this image: {error}") from error


def upright_size(image: Any) -> tuple[int, int]:
    """``(height, width)`` of an opened image after its EXIF rotation, without decoding it."""
    in_header = image.format != "PNG" or "exif" in image.info  # Pillow would decode a PNG to look further
    on_its_side = in_header and image.getexif().get(ORIENTATION, 1) > 4
    return (image.width, image.height) if on_its_side else (image.height, image.width)


def read_layers(path: str | os.PathLike[str]) -> tuple[Array, Array]:
    """Upright colour ``(C, H, W)`` and opacity ``(H, W)`` or ``None``, as float32 in [0, 1]."""
    with opened(path) as image:
        from PIL import ImageOps

        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):  # Pillow would clip these to 8 bits
            values, white = np.asarray(image), 1 if image.mode == "F" else 65535
            if not 0 <= values.min() <= values.max() <= white:
                raise ValueError(f"its values run from {values.min()} to {values.max()}, not from 0 to {white}")
            clear = image.info.get("transparency")
            return _scaled(values[None], white), None if clear is None else _scaled(values != clear, 1)
        transparent = image.has_transparency_data
        bands = np.moveaxis(np.asarray(image.convert("RGBA" if transparent else "RGB")), 2, 0)
        grey = image.mode in ("1", "L", "LA") or (image.mode == "P" and (bands[:3] == bands[0]).all())
        return _scaled(bands[: 1 if grey else 3], 255), _scaled(bands[3], 255) if transparent else None


def read_image(path: str | os.PathLike[str]) -> Array:
    """Float32 ``(C, H, W)`` in [0, 1], as a viewer shows it: upright, and over white where it is transparent."""
    return over_white(*read_layers(path))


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


def _scaled(values: Array, white: int) -> Array:
    scaled = values.astype(np.float32, order="C")
    scaled /= white
    return scaled
