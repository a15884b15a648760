"""Find out what kind of data set a path holds, and hand it to that kind's reader."""

import errno
import os
import warnings
from pathlib import Path

from ..validation import Size, require_float, require_sizes
from .assembly import TrainAndTest, assemble
from .cifar import is_cifar, read_cifar, refuse_pickled
from .dataset import Dataset
from .folders import SUFFIXES, is_image, read_folders
from .idx import read_pairs, set_name
from .npz import read_npz
from .parts import Part, by_part, natural, part_named
from .table import read_csv

STRAY = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
TABLES = (".csv", ".tsv", ".csv.gz", ".txt")


def mnist() -> tuple[Dataset, Dataset]:
    """``(train, test)``: 60,000 and 10,000 handwritten digits, which come with minidl."""
    package = Path(__file__).resolve().parents[1]
    in_wheel = package / "datasets" / "mnist"
    train, test = read_dataset(in_wheel if in_wheel.is_dir() else package.parent / "datasets" / "mnist")
    assert train is not None and test is not None
    return train, test


def read_dataset(
    path: str | os.PathLike[str], *, size: Size | None = None, label: str | None = None, white: float | None = None
) -> TrainAndTest:
    """``(train, test)`` from IDX or CIFAR files, an ``.npz``, CSV or class folders. A missing part is ``None``.

    Every image is stretched to ``size``. ``label`` is a CSV's label column: a name, ``"first"``, ``"last"`` or
    ``"none"``. ``white`` is the pixel value that becomes 1.
    """
    return read_with_white(path, size, label, white)[0]


def read_with_white(
    path: str | os.PathLike[str], size: Size | None, label: str | None, white: float | None
) -> tuple[TrainAndTest, float | None]:
    """``read_dataset``, and the number in the file that became 1. Image files have their own, so they give ``None``."""
    path, wanted = Path(path).expanduser(), None if size is None else require_sizes("size", size)
    white = None if white is None else require_float("white", white, low=1e-30)
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    files = visible_files(path) if path.is_dir() else [path]
    if batches := list(filter(is_cifar, files)):
        if label is not None:
            raise ValueError(f"{path}: label is for CSV files. CIFAR-100 is always read with its fine labels")
        return assemble(read_cifar(batches), wanted, white or 255)
    if not path.is_dir():
        return assemble(_read_file(path, label), wanted, white)
    paired = [file for file in files if set_name(file) is not None]
    if paired := [file for file in paired if file.suffix.lower() != ".npz"] or paired:
        return assemble(read_pairs(path, paired), wanted, white)
    tables = [file for file in files if file.name.lower().endswith((".npz", *TABLES[:-1]))]
    pictured = {file.parent for file in files if file.suffix.lower() in SUFFIXES}
    if len(pictured - {path}) > 1 or (pictured and not tables):
        return assemble(read_folders(path, list(filter(is_image, files)), wanted, white), None, 1)[0], None
    if tables:
        return assemble(_read_tables(path, tables, label), wanted, white)
    refuse_pickled(files)
    raise ValueError(f"{path}: found no IDX files, .npz, CSV or images; if they are in an archive, unpack it")


def _read_tables(folder: Path, files: list[Path], label: str | None) -> dict[str, Part]:
    """A folder's only ``.npz`` or CSV file, or its CSV files that are named train and test."""
    if len(files) == 1 and not part_named(files[0].name):
        return _read_file(files[0], label)
    parts = {file: part for file in files if file.suffix != ".npz" and (part := part_named(file.name))}
    if not parts:
        raise ValueError(f"{folder}: give the path of one of {[file.name for file in files]}")
    for file in files:
        if file not in parts and "submission" not in file.name.lower():
            warnings.warn(f"left out {file}, which is not a CSV file named train or test", stacklevel=4)
    return {part: read_csv(file, label) for part, file in by_part(folder, zip(parts.values(), parts)).items()}


def _read_file(path: Path, label: str | None) -> dict[str, Part]:
    if (name := set_name(path)) is not None:  # one file stands for its set
        beside = [file for file in path.parent.iterdir() if file.is_file() and set_name(file) == name]
        return read_pairs(path.parent, beside)
    if path.suffix.lower() == ".npz":
        return read_npz(path)
    if path.name.lower().endswith(TABLES):
        return {"train": read_csv(path, label)}
    refuse_pickled([path])
    raise ValueError(f"{path}: expected a folder, an IDX file, an .npz or a CSV; if it is an archive, unpack it")


def visible_files(folder: Path) -> list[Path]:
    """Every file below ``folder`` in natural order, without what systems and tools leave lying about."""
    files = []
    for path in sorted(folder.iterdir(), key=lambda path: (natural(path.name), path.name)):
        if path.name.startswith((".", "~$")) or path.name.lower() in STRAY:
            continue
        if not path.is_dir():
            files.append(path)
        elif not folder.resolve().is_relative_to(path.resolve()):  # a link back up would never end
            files += visible_files(path)
    return files
