"""From what a reader found to a train and a test ``Dataset``, with one scale and one numbering for both."""

import warnings
from typing import Any, TypeAlias

import numpy as np

from ..backend import Array
from .dataset import Dataset
from .images import conform
from .naming import class_numbers
from .parts import Part, check_size, natural

MOST_NUMBERED_CLASSES = 1000
ASK_WHITE = "say which value in the file is white, such as 1, 16 or 4095, with white= or --white"

TrainAndTest: TypeAlias = tuple[Dataset | None, Dataset | None]


def assemble(parts: dict[str, Part], size: tuple[int, ...] | None, white: float | None) -> tuple[TrainAndTest, float]:
    """Also gives the value that was taken for white, in the train part if there is one."""
    first = next(iter(parts.values()))
    for source, pixels, labels, *_ in parts.values():
        if pixels.size == 0 or pixels.dtype.kind not in "biuf":
            raise ValueError(f"{source}: it holds no images, only {pixels.dtype} of shape {pixels.shape}")
        if pixels.shape[1:] != first.pixels.shape[1:]:
            raise ValueError(f"{source} has images of {pixels.shape[1:]}, but {first.source} {first.pixels.shape[1:]}")
        if labels is not None and labels.shape != pixels.shape[:1]:
            raise ValueError(f"{source}: {len(pixels)} images, but labels of shape {labels.shape}")
        check_size(source, (*pixels.shape[:2], *(size or ())))
    whites = {name: white or _white(part, parts) for name, part in parts.items()}
    classes, numbers = number_labels({name: part for name, part in parts.items() if part.labels is not None})
    datasets = {
        name: Dataset(_images(part, whites[name], size), numbers.get(name), classes) for name, part in parts.items()
    }
    return (datasets.get("train"), datasets.get("test")), whites.get("train") or whites["test"]


def _white(part: Part, parts: dict[str, Part]) -> int:
    """The value that stands for 1. Parts that are stored alike share it."""
    storage = _storage(part.pixels)
    high = max(other.pixels.max() for other in parts.values() if _storage(other.pixels) == storage)
    if part.white and high > 1:
        return part.white
    white = 1 if high <= 1.001 else 65535 if high > 255 and storage == "u2" else 255
    least = {1: 1 / 15, 255: 63 if storage == "u1" else 100, 65535: 16383}[white]  # darker data has a scale of its own
    if 0 < high <= least:
        raise ValueError(
            f"{part.source}: the brightest pixel is {high:.4g}, only {high / white:.1%} of full scale: {ASK_WHITE}"
        )
    return white


def _storage(pixels: Array) -> str:
    fractions = pixels.dtype.kind == "f" and pixels.max() <= 1.001 and (pixels[:1000] % 1).any()
    return "fractions" if fractions else pixels.dtype.str[1:] if pixels.dtype.kind in "bu" else "numbers"


def _images(part: Part, white: float, size: tuple[int, ...] | None) -> Array:
    pixels = part.pixels
    if not 0 <= float(pixels.min()) <= float(pixels.max()) <= 1.001 * white:
        at = np.unravel_index(((pixels >= 0) & (pixels <= 1.001 * white)).argmin(), pixels.shape)
        hint = f": {ASK_WHITE}" if pixels[at] > 0 else ""
        raise ValueError(f"{part.source}: sample {at[0] + 1} has the pixel {pixels[at]}, outside 0 to {white:g}{hint}")
    x = pixels.astype(np.float32, order="C", copy=not pixels.flags.writeable)
    x /= white
    x.clip(0, 1, out=x)
    if size is None or size == x.shape[2:]:
        return x
    shape = (x.shape[1], *size)
    return np.fromiter((conform(image, shape) for image in x), np.dtype((np.float32, shape)), len(x))


def number_labels(parts: dict[str, Part]) -> tuple[Any, dict[str, Array]]:
    """Small whole numbers are their own class numbers. Other labels are numbered in sorted order."""
    if not parts:
        return None, {}
    labels = {name: _checked_labels(part) for name, part in parts.items()}
    if any(values.dtype != np.int64 for values in labels.values()):
        return _number_texts({name: list(map(str, values)) for name, values in labels.items()}, parts)
    distinct = np.unique(np.concatenate(list(labels.values())))
    if distinct[0] >= 0 and distinct[-1] < MOST_NUMBERED_CLASSES:
        return next(iter(parts.values())).classes or range(distinct[-1] + 1), labels
    return distinct, {name: np.searchsorted(distinct, values) for name, values in labels.items()}


def _checked_labels(part: Part) -> Array:
    """Text as it is, and numbers as int64 if they are whole and among the part's classes."""
    values = part.labels
    if values.dtype.kind not in "biuf":
        return values.astype(str) if values.dtype.kind == "S" else values
    bad = ~(np.abs(values * 1.0) < 2**53) | (values != np.floor(values * 1.0))
    if part.classes:
        bad |= (values < 0) | (values >= len(part.classes))
    if bad.any():
        raise ValueError(f"{part.source}: sample {bad.argmax() + 1} has the label {values[bad][0]}, not a class")
    return values.astype(np.int64)


def _number_texts(texts: dict[str, list[str]], parts: dict[str, Part]) -> tuple[list[str], dict[str, Array]]:
    """The classes in natural order, spelt as the train part spells them, and each part's labels as their positions."""
    known, tested = (list(set(texts.get(name, ()))) for name in ("train", "test"))
    unseen = sorted(name for name, place in zip(tested, class_numbers(tested, known)) if place < 0)
    if known and unseen:
        message = f"{parts['test'].source}: the test classes {unseen[:8]} are not among the training classes"
        if len(unseen) == len(tested):
            raise ValueError(f"{message}; unlabelled test images go directly in the test folder")
        warnings.warn(message, stacklevel=2)
    classes = sorted(known + unseen, key=lambda name: (natural(name.casefold()), name))
    return classes, {name: np.array(class_numbers(text, classes), np.int64) for name, text in texts.items()}
