"""``.npz`` files as Keras saves them: ``x_train``, ``y_train``, ``x_test`` and ``y_test``."""

import math
import re
import zipfile
import zlib
from collections.abc import Container
from pathlib import Path

import numpy as np

from ..backend import Array
from .parts import Part, by_part, check_size, part_named, squares

PIXELS, LABELS = "x|images?|data", "y|labels?|targets?"


def read_npz(path: Path) -> dict[str, Part]:
    names = list(read_arrays(path, ()))
    pixels, labels = (_by_part(path, names, words) for words in (PIXELS, LABELS))
    if not pixels or labels.keys() - pixels.keys():
        raise ValueError(f"{path}: expected x_train, y_train, x_test and y_test, or x and y, got {names[:8]}")
    arrays = read_arrays(path, [*pixels.values(), *labels.values()])
    return {part: as_part(path, arrays[name], arrays.get(labels.get(part, ""))) for part, name in pixels.items()}


def read_arrays(path: Path, wanted: Container[str] | None = None) -> dict[str, Array]:
    """Each array by name, or ``None`` for one that is not ``wanted``."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
            return {n: _read(path, archive, f"{n}.npy") if wanted is None or n in wanted else None for n in names}
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{path}: not an .npz file, or cut off or damaged ({error})") from error


def _by_part(path: Path, names: list[str], words: str) -> dict[str, str]:
    """The names that are one of those words, alone or with a part's name before or after it."""
    found = []
    for name in names:
        if match := re.fullmatch(rf"(?:{words})[_ -]?(.*)|(.*?)[_ -]?(?:{words})", name, re.I):
            rest = match[1] or match[2]
            if part := part_named(rest) if rest else "train":
                found.append((part, name))
    return by_part(path, found)


def _read(path: Path, archive: zipfile.ZipFile, name: str) -> Array:
    """``np.load``, after checking what the header declares, since NumPy allocates that first."""
    npy = np.lib.format
    try:
        with archive.open(name) as file:
            header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            shape, _, dtype = header(file)
            check_size("it", (*shape, dtype.itemsize // 8) if dtype.itemsize > 8 else shape)  # long text counts too
            if dtype.hasobject:
                raise ValueError("it holds Python objects, which are unsafe to load; save numbers or text")
            if math.prod(shape) * dtype.itemsize > archive.getinfo(name).file_size:
                raise ValueError(f"its header declares shape {shape}, more than it holds")
            file.seek(0)
            return npy.read_array(file)
    except ValueError as error:
        raise ValueError(f"{path}: {name}: {error}") from error


def as_part(path: Path, x: Array, y: Array) -> Part:
    """With channels first, and labels ``(N,)``, also from a column or from one-hot rows."""
    if x.ndim == 2:
        x = squares(path, x)
    elif x.ndim == 3:
        x = x[:, None]
    elif x.ndim == 4 and x.shape[1] in (1, 3) and x.shape[3] in (1, 3):
        raise ValueError(f"{path}: in shape {x.shape} the channels could be first or last: use Dataset(x, y)")
    elif x.ndim == 4 and x.shape[3] in (1, 3):
        x = x.transpose(0, 3, 1, 2)
    elif x.ndim != 4 or x.shape[1] not in (1, 3):
        raise ValueError(f"{path}: expected images (N, H, W), or with 1 or 3 channels, or square rows, got {x.shape}")
    if y is None or y.ndim != 2:
        return Part(path, x, y)
    if y.shape[1] == 1:
        return Part(path, x, y[:, 0])
    one_hot = ((y == 1).sum(axis=1) == 1) & ((y == 0).sum(axis=1) == y.shape[1] - 1)
    if not one_hot.all():
        raise ValueError(f"{path}: the labels have shape {y.shape}, but row {one_hot.argmin() + 1} is not one-hot")
    return Part(path, x, y.argmax(axis=1))
