"""Find out what kind of data set a path holds, and hand it to that kind's reader."""

import errno
import os
import warnings
from pathlib import Path

import numpy as np

from ..ops.geometry import Size
from ..validation import pair
from .dataset import Dataset
from .folders import SUFFIXES, is_image, read_folders
from .idx import read_idx_files, set_name
from .images import conform
from .npz import read_npz
from .parts import TrainAndTest, assemble, by_part, natural, part_named
from .table import read_csv

STRAY = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
TABLES = (".csv", ".tsv", ".csv.gz")


def mnist() -> tuple[Dataset, Dataset]:
    """``(train, test)``: 60,000 and 10,000 handwritten digits, which come with minidl."""
    package = Path(__file__).resolve().parents[1]
    in_wheel = package / "datasets" / "mnist"
    train, test = read_dataset(in_wheel if in_wheel.is_dir() else package.parent / "datasets" / "mnist")
    assert train is not None and test is not None
    return train, test


def read_dataset(path: str | os.PathLike[str], *, size: Size | None = None) -> TrainAndTest:
    """``(train, test)`` from IDX files, an ``.npz``, CSV or class folders. A part that is not there is ``None``.

    With a ``size``, every image is stretched to it.
    """
    wanted = None if size is None else pair("size", size)
    parts = _read(Path(path).expanduser(), wanted)
    for part in parts:
        if part is not None and wanted and part.x.shape[2:] != wanted:
            part.x = np.stack([conform(image, (len(image), *wanted)) for image in part.x])
    return parts


def _read(path: Path, size: tuple[int, int] | None) -> TrainAndTest:
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    if not path.is_dir():
        return _read_file(path)
    files = _visible_files(path)
    if idx := [file for file in files if set_name(file) is not None]:
        return read_idx_files(path, idx)
    tables = [file for file in files if file.name.lower().endswith((".npz", *TABLES))]
    pictured = {file.parent for file in files if file.suffix.lower() in SUFFIXES}
    if len(pictured - {path}) > 1 or (pictured and not tables):
        return read_folders(path, [file for file in files if is_image(file)], size)
    if tables:
        return _read_tables(path, tables)
    raise ValueError(f"{path}: found no IDX files, .npz, CSV or images; if they are in an archive, unpack it")


def _read_tables(folder: Path, files: list[Path]) -> TrainAndTest:
    """A folder's only ``.npz`` or CSV file, or its CSV files that are named train and test."""
    if len(files) == 1 and not part_named(files[0].name):
        return _read_file(files[0])
    parts = {file: part for file in files if file.suffix != ".npz" and (part := part_named(file.name))}
    if not parts:
        raise ValueError(f"{folder}: give the path of one of {[file.name for file in files]}")
    for file in files:
        if file not in parts and "submission" not in file.name.lower():
            warnings.warn(f"left out {file}, which is not a CSV file named train or test", stacklevel=4)
    chosen = by_part(folder, ((part, file) for file, part in parts.items()))
    return assemble({part: read_csv(file) for part, file in chosen.items()})


def _read_file(path: Path) -> TrainAndTest:
    if (name := set_name(path)) is not None:  # one IDX file stands for its set
        return read_idx_files(path.parent, [f for f in path.parent.iterdir() if f.is_file() and set_name(f) == name])
    if path.suffix.lower() == ".npz":
        return read_npz(path)
    if path.name.lower().endswith((*TABLES, ".txt")):
        return assemble({"train": read_csv(path)})
    raise ValueError(f"{path}: expected a folder, an IDX file, an .npz or a CSV; if it is an archive, unpack it")


def _visible_files(folder: Path) -> list[Path]:
    """Every file below ``folder`` in natural order, without what systems and tools leave lying about."""
    files = []
    for path in sorted(folder.iterdir(), key=lambda path: (natural(path.name), path.name)):
        if path.name.startswith((".", "~$")) or path.name.lower() in STRAY:
            continue
        if not path.is_dir():
            files.append(path)
        elif not folder.resolve().is_relative_to(path.resolve()):  # a link back up would never end
            files += _visible_files(path)
    return files
