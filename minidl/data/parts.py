"""What every reader shares: the size limit, the names of parts, and layouts that several formats have."""

import contextlib
import gzip
import math
import re
import string
import warnings
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..backend import Array

MOST_VALUES = 1 << 30  # in one part: 4 GiB as float32
NOT_IMAGES = "which looks like a table of measurements, not square images: load it yourself, and use Dataset(x, y)"
MERGED = string.digits + string.ascii_uppercase + "abdefghnqrt"
EMNIST_CLASSES = {
    "letters": string.ascii_lowercase,
    "balanced": MERGED,
    "bymerge": MERGED,
    "byclass": string.digits + string.ascii_uppercase + string.ascii_lowercase,
}


class Part(NamedTuple):
    """The train or the test samples, as a file holds them."""

    source: Path
    pixels: Array  # (N, C, H, W)
    labels: Array  # (N,) numbers or text, or None
    classes: list[str] | None = None  # if the layout fixes them
    white: int | None = None  # likewise


def check_size(source: object, shape: Sequence[int]) -> None:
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


def is_square(count: int) -> bool:
    return count > 0 and math.isqrt(count) ** 2 == count


def squares(source: Path, rows: Array, said_so: bool = False) -> Array:
    """Rows as square grey images. Four or nine numbers are measurements, unless the file has ``said_so``."""
    side = math.isqrt(rows.shape[1])
    if not is_square(rows.shape[1]) or (side < 4 and not said_so):
        raise ValueError(f"{source}: it has {rows.shape[1]} numbers a sample, {NOT_IMAGES}")
    return rows.reshape(len(rows), 1, side, side)


def as_emnist(part: Part) -> Part:
    """EMNIST's files, which are known by their names, hold images transposed and count the letters from 1."""
    words = re.findall(r"[a-z]+", part.source.name.lower())
    if "emnist" not in words or {"digits", "mnist", *EMNIST_CLASSES}.isdisjoint(words):
        return part
    classes = next((list(EMNIST_CLASSES[word]) for word in words if word in EMNIST_CLASSES), None)
    numbered = part.labels is not None and part.labels.dtype != object
    labels = part.labels - np.int64(1) if "letters" in words and numbered else part.labels
    return Part(part.source, part.pixels.swapaxes(2, 3), labels, classes, white=255)
