"""What every reader shares: the size limit, and the way from raw arrays to a train and a test ``Dataset``."""

import contextlib
import gzip
import math
import re
import warnings
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..backend import Array
from .dataset import Dataset

MOST_VALUES = 1 << 30  # in one part: 4 GiB as float32
MOST_NUMBERED_CLASSES = 1000

TrainAndTest: TypeAlias = tuple[Dataset | None, Dataset | None]


class Part(NamedTuple):
    """The train or the test samples, as a file holds them."""

    source: Path
    pixels: Array  # (N, C, H, W)
    labels: Array  # (N,) numbers or text, or None


def check_size(source: Path, shape: Sequence[int]) -> None:
    if math.prod(shape) > MOST_VALUES:
        raise ValueError(f"{source}: shape {tuple(shape)} is over the limit of {MOST_VALUES:,} values")


@contextlib.contextmanager
def unpacked(path: Path) -> Iterator[Any]:
    """A file's bytes, through gzip if they start as gzip does: browsers unpack downloads and keep the name."""
    with path.open("rb") as file:
        try:
            yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path}: the gzip data is cut off or damaged ({error}); download it again") from error


def natural(name: object) -> list[Any]:
    """A sort key under which "2" comes before "10"."""
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"([0-9]+)", str(name)))]


def part_named(name: str) -> str | None:
    """``"train"``, ``"test"`` or ``"validation"``, if a name has a word for just one of them."""
    words = set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    spellings = {"train": {"train", "training"}, "test": {"test", "testing"}}
    spellings["validation"] = {"val", "valid", "validation"}
    found = [part for part, spelt in spellings.items() if words & spelt]
    return found[0] if len(found) == 1 else None


def by_part(source: Path, named: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Things by ``"train"`` and ``"test"``. A validation part is the test part if there is no other."""
    found: dict[str, Any] = {}
    for part, thing in named:
        if part in found:
            raise ValueError(f"{source}: both {found[part]} and {thing} could be the {part} part")
        found[part] = thing
    if "validation" in found:
        validation = found.pop("validation")
        if found.setdefault("test", validation) is not validation:
            warnings.warn(f"{source}: left out {validation}, since there is also a test part", stacklevel=2)
    return found


def assemble(parts: dict[str, Part], classes: Sequence[str] | None = None) -> TrainAndTest:
    """Scale the pixels and number the labels, in the same way for both parts."""
    first = next(iter(parts.values()))
    for source, pixels, labels in parts.values():
        if pixels.size == 0:
            raise ValueError(f"{source}: it holds no images")
        if pixels.shape[1:] != first.pixels.shape[1:]:
            raise ValueError(f"{source} has images of {pixels.shape[1:]}, but {first.source} {first.pixels.shape[1:]}")
        if labels is not None and labels.shape != pixels.shape[:1]:
            raise ValueError(f"{source}: {len(pixels)} images, but labels of shape {labels.shape}")
    whites = {name: _white(part) for name, part in parts.items()}
    classes, numbers = _number_labels({name: part for name, part in parts.items() if part.labels is not None}, classes)
    datasets = {}
    for name, part in parts.items():
        x = part.pixels.astype(np.float32, order="C", copy=not part.pixels.flags.writeable)
        x /= whites[name]
        x.clip(0, 1, out=x)
        datasets[name] = Dataset(x, numbers.get(name), classes)
    return datasets.get("train"), datasets.get("test")


def _white(part: Part) -> int:
    """The value that stands for 1."""
    pixels = part.pixels
    if pixels.dtype.kind not in "biuf":
        raise ValueError(f"{part.source}: pixels must be numbers, got {pixels.dtype}")
    low, high = pixels.min(), pixels.max()
    if pixels.dtype == np.uint16 and high > 255:
        return 65535
    if not 0 <= low <= high <= 255:
        bad = ~((pixels >= 0) & (pixels <= 255))
        sample = int(bad.reshape(len(bad), -1).any(axis=1).argmax())
        raise ValueError(
            f"{part.source}: sample {sample + 1} has the pixel {pixels[sample][bad[sample]][0]}, "
            "but pixels must lie in 0 to 255, or 0 to 1"
        )
    if 1.001 < high < 16 and (pixels % 1).any():
        raise ValueError(f"{part.source}: the brightest pixel is {high:.4g}: scale the pixels to 0 to 1, or 0 to 255")
    return 255 if pixels.dtype == np.uint8 or high > 1.001 else 1


def _number_labels(parts: dict[str, Part], classes: Sequence[str] | None) -> tuple[Any, dict[str, Array]]:
    """Small whole numbers are their own class numbers. Other labels are numbered in sorted order."""
    if not parts:
        return classes, {}
    labels = {name: _checked_labels(part, classes) for name, part in parts.items()}
    if any(values.dtype != np.int64 for values in labels.values()):
        return _number_texts({name: values.astype(str).tolist() for name, values in labels.items()}, parts)
    distinct = np.unique(np.concatenate(list(labels.values())))
    if distinct[0] >= 0 and distinct[-1] < MOST_NUMBERED_CLASSES:
        return classes or [str(number) for number in range(distinct[-1] + 1)], labels
    return [str(n) for n in distinct], {name: np.searchsorted(distinct, values) for name, values in labels.items()}


def _checked_labels(part: Part, classes: Sequence[str] | None) -> Array:
    """Text as it is, and numbers as int64 if they are whole and among the ``classes``."""
    source, _, values = part
    if values.dtype.kind not in "biuf":
        return values
    bad = ~(np.abs(values * 1.0) < 2**53) | (values != np.floor(values * 1.0))
    if classes:
        bad |= (values < 0) | (values >= len(classes))
    if bad.any():
        raise ValueError(f"{source}: sample {bad.argmax() + 1} has the label {values[bad][0]}, not a class")
    return values.astype(np.int64)


def _number_texts(texts: dict[str, list[str]], parts: dict[str, Part]) -> tuple[list[str], dict[str, Array]]:
    """The classes in natural order, and each part's labels as positions among them."""
    # "Cat" in one part is "cat" in the other, unless a part has both.
    cased = any(len(set(text)) != len({label.casefold() for label in set(text)}) for text in texts.values())
    key = str if cased else str.casefold
    spelling = {key(label): label for name in sorted(texts) for label in set(texts[name])}  # train's comes last
    if len(texts) == 2 and (unseen := set(spelling) - set(map(key, texts["train"]))):
        message = f"{parts['test'].source}: the test classes {sorted(unseen)[:8]} are not among the training classes"
        if unseen == set(map(key, texts["test"])):
            raise ValueError(f"{message}; unlabelled test images go directly in the test folder")
        warnings.warn(message, stacklevel=2)
    order = {name: i for i, name in enumerate(sorted(spelling, key=lambda name: (natural(name), name)))}
    numbers = {name: np.array([order[key(label)] for label in text], np.int64) for name, text in texts.items()}
    return [spelling[name] for name in order], numbers
