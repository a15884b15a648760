"""The binary versions of CIFAR-10 and CIFAR-100. A record is its label, then the red, green and blue planes."""

import math
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .parts import Part, check_size

IMAGE = 3, 32, 32


class Layout(NamedTuple):
    train: list[str]
    test: list[str]
    names: str
    classes: int
    label_bytes: int  # the last is the one to use: CIFAR-100 has a coarse label before its fine one


LAYOUTS = (
    Layout([f"data_batch_{i}.bin" for i in range(1, 6)], ["test_batch.bin"], "batches.meta.txt", 10, 1),
    Layout(["train.bin"], ["test.bin"], "fine_label_names.txt", 100, 2),
)
PICKLED = {"batches.meta", "test_batch", *(f"data_batch_{i}" for i in range(1, 6))}


def is_cifar(path: Path) -> bool:
    return any(path.name in layout.train + layout.test for layout in LAYOUTS)


def refuse_pickled(files: list[Path]) -> None:
    for file in files:
        if file.name in PICKLED or (file.name in ("train", "test") and file.with_name("meta").is_file()):
            raise ValueError(
                f"{file.parent} holds CIFAR's Python version, which is pickled, and so could run any code. Download "
                "the binary version instead: cifar-10-binary.tar.gz or cifar-100-binary.tar.gz"
            )


def read_cifar(files: list[Path]) -> dict[str, Part]:
    """The set that these files belong to, each of which ``is_cifar``."""
    sets = {
        (file.parent, i): file
        for file in files
        for i, each in enumerate(LAYOUTS)
        if file.name in each.train + each.test
    }
    if len(sets) > 1:
        raise ValueError(f"there are several data sets: give the path of one of {list(map(str, sets.values()))}")
    ((folder, index),) = sets
    layout, parts = LAYOUTS[index], {}
    for part, names in ("train", layout.train), ("test", layout.test):
        if present := [folder / name for name in names if (folder / name).is_file()]:
            if len(present) < len(names):
                warnings.warn(f"{folder} has only {len(present)} of CIFAR's {len(names)} training files", stacklevel=4)
            check_size(folder, [sum(file.stat().st_size for file in present)])
            records = np.concatenate([_records(file, layout.label_bytes + math.prod(IMAGE)) for file in present])
            pixels, labels = records[:, layout.label_bytes :].reshape(-1, *IMAGE), records[:, layout.label_bytes - 1]
            parts[part] = Part(folder, pixels, labels, _classes(folder / layout.names, layout.classes))
    return parts


def _records(file: Path, size: int) -> np.ndarray:
    data = np.fromfile(file, np.uint8)
    if len(data) % size or not len(data):
        raise ValueError(f"{file}: cut off, or not CIFAR's: its {len(data):,} bytes are not records of {size:,} each")
    return data.reshape(-1, size)


def _classes(file: Path, count: int) -> list[str]:
    """Without the file, their names are their numbers."""
    if not file.exists():
        return list(map(str, range(count)))
    names = [line.strip() for line in file.read_text("utf-8-sig").splitlines() if line.strip()]
    if len(names) != count or len(set(names)) != count:
        raise ValueError(f"{file}: expected {count} different names, one a line, but it has {len(set(names))}")
    return names
