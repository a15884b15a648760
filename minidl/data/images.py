"""Image files as arrays."""

import contextlib
import functools
import io
from fractions import Fraction
from typing import Any

import numpy as np

from ..backend import Array
from ..validation import require_float
from .decoding import Source, decoded, pillow

DEEP_WHITE = 65535


def read_layers(path: Source, *, white: float | None = None) -> tuple[Array, Array]:
    """Upright colour ``(C, H, W)`` and opacity ``(H, W)`` or ``None``, as float32 in [0, 1]."""
    return shrunk_layers(path, white, None)


def read_image(path: Source, *, white: float | None = None) -> Array:
    """Float32 ``(C, H, W)`` in [0, 1], as a viewer shows it: upright, in sRGB, and over white where it is clear."""
    return over_white(*read_layers(path, white=white))


def read_mask(path: Source) -> Array:
    """Whole numbers ``(H, W)``, upright and unscaled: a palette's indices, or the grey values."""
    with decoded(path) as image:
        if image.info["lossy"]:
            raise ValueError(
                "its format can change class numbers. Use PNG; or for black and white, read_image(f) > 0.5"
            )
        if image.mode in ("LA", "RGBA") and image.getextrema()[-1][0] < 255:
            raise ValueError(
                "a clear pixel has no class number. For one shape on a clear ground, use read_layers(f)[1]"
            )
        values = np.atleast_3d(np.asarray(image))[..., : 3 if image.mode.startswith(("RGB", "CMYK")) else 1]
        if (values != values[..., :1]).any() or (image.mode == "F" and (values != values.round()).any()):
            raise ValueError("a mask has a palette or whole grey values. Number its colours yourself, from read_image")
        if image.info["deep"] and not image.mode.startswith("I"):
            raise ValueError("Pillow keeps only the high byte of 16-bit colour, so save this mask as grey")
        return values[..., 0].astype(np.int64)


def shrunk_layers(path: Source, white: float | None, least: int | None) -> tuple[Array, Array]:
    """A large image may shrink by a whole factor, to no fewer than ``least`` pixels a side."""
    with decoded(path, least) as image:
        if image.mode.startswith(("I", "F")):  # Pillow would clip these to 8 bits
            return _deep_layers(image, white)
        deep, profile, transparent = image.info["deep"], image.info.get("icc_profile"), image.has_transparency_data
        grey, may_be_grey = image.mode in ("1", "L", "LA"), image.mode == "P"
        if image.mode != (mode := "RGBA" if transparent else image.mode if image.mode in ("L", "CMYK") else "RGB"):
            image = image.convert(mode)
        if least and min(image.size) >= 2 * least:
            image = image.reduce(min(image.size) // least)
        bands = np.moveaxis(np.atleast_3d(np.asarray(_in_srgb(image, None if white else profile))), 2, 0)
        if deep and (white != DEEP_WHITE if white else 0 < bands[:3].max() < 64):
            raise ValueError(
                f"Pillow keeps only the high byte of 16-bit colour, which suits only a white of {DEEP_WHITE}. Say so "
                "with white= or --white; for another scale, read the file yourself within Dataset(read=)"
            )
        grey = grey or (may_be_grey and (bands[:3] == bands[0]).all())
        colour = _scaled(bands[: 1 if grey else 3], min(white or 255, 255))
        return colour, _scaled(bands[3], 255) if transparent else None


def _deep_layers(image: Any, white: float | None) -> tuple[Array, Array]:
    values, clear = np.asarray(image), image.info.get("transparency")
    if image.mode != "F" and not white and 0 < (high := values.max()) <= DEEP_WHITE // 4:
        raise ValueError(
            f"its brightest pixel is only {high} of {DEEP_WHITE}: say which value is white, such as 4095 or "
            f"{DEEP_WHITE}, with white= or --white. For class numbers, use read_mask"
        )
    colour = _scaled(values[None], white or (1 if image.mode == "F" else DEEP_WHITE))
    return 1 - colour if image.info["white is 0"] else colour, None if clear is None else _scaled(values != clear, 1)


def _in_srgb(image: Any, profile: bytes | None) -> Any:
    if profile and (transform := _transform(profile, image.mode)):
        return transform.apply(image)
    return image.convert("RGB") if image.mode == "CMYK" else image


@functools.lru_cache(16)
def _transform(profile: bytes, mode: str) -> Any:
    """``None`` for a profile that is spoilt or is for other channels, which a viewer ignores too."""
    from PIL import ImageCms

    with contextlib.suppress(OSError, ImageCms.PyCMSError):
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGBA" if mode == "RGBA" else "RGB")
    return None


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
