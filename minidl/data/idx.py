"""A file of images beside a file of labels: the IDX files of MNIST and its kin, and Kuzushiji's ``.npz`` files."""

import gzip
import math
import re
import struct
from pathlib import Path

import numpy as np

from ..backend import Array
from .npz import as_part, read_arrays
from .parts import Part, as_emnist, by_part, check_size, part_named, unpacked

NAME = re.compile(
    r"(?P<set>.*?)(?P<part>train|t10k|test|val[a-z]*)[-_. ](?P<what>images|imgs|labels)([-_. ]idx\d[-_. ]ubyte|\.npz$)",
    re.I,
)
TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
GZIP_RATIO = 1032  # the most that gzip can shrink anything


def read_idx(path: Path) -> Array:
    """Two zero bytes, a type, the number of sizes, the sizes, then the values, all big-endian."""
    with unpacked(path) as file:
        magic = file.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in TYPES or not 1 <= magic[3] <= 4:
            hint = "; it looks like a web page, so download it again" if magic.lstrip()[:1] == b"<" else ""
            raise ValueError(f"{path}: not an IDX file, since it starts with {magic!r}{hint}")
        sizes = file.read(4 * magic[3])
        if len(sizes) < 4 * magic[3]:
            raise ValueError(f"{path}: cut off inside its header")
        shape, dtype = struct.unpack(f">{magic[3]}I", sizes), np.dtype(TYPES[magic[2]])
        check_size(path, [max(size, 1) for size in shape])
        expected = math.prod(shape) * dtype.itemsize
        room = path.stat().st_size * (GZIP_RATIO if isinstance(file, gzip.GzipFile) else 1)
        data = file.read(expected + 1) if expected <= room else b""
    if len(data) != expected:
        fault = "cut off" if len(data) < expected else "too long"
        raise ValueError(f"{path}: {fault}: its header declares shape {shape}, which takes {expected:,} bytes")
    return np.frombuffer(data, dtype).reshape(shape)


def set_name(path: Path) -> str | None:
    """What the name of a file of images or of labels has before its part, such as "emnist-letters-"."""
    match = NAME.match(path.name)
    if match and match[4].lower() == ".npz":  # which may also hold a whole data set
        labels = path.with_name(f"{path.name[: match.start('what')]}labels{match[4]}")
        return f"{match['set'].lower()}npz" if labels.exists() else None
    return match["set"].lower() if match else None


def read_pairs(folder: Path, files: list[Path]) -> dict[str, Part]:
    """The data set in ``files``, each of which has a ``set_name``."""
    sets = {set_name(path): path.name for path in files}
    if len(sets) > 1:
        raise ValueError(f"{folder} holds several data sets: give the path of one of {list(sets.values())}")
    found: dict[str, dict[str, tuple[Path, Array]]] = {}  # by part, then "images" or "labels"
    for path in files:
        match = NAME.match(path.name)
        assert match
        part, what = part_named(match["part"]) or "test", "labels" if match["what"].lower() == "labels" else "images"
        array, *more = read_arrays(path).values() if path.suffix.lower() == ".npz" else [read_idx(path)]
        if more:
            raise ValueError(f"{path}: expected one array, the {what}, but it holds {1 + len(more)}")
        first_path, first_array = found.setdefault(part, {}).setdefault(what, (path, array))
        if first_path != path and not np.array_equal(array, first_array):  # a file often lies beside its unpacked copy
            raise ValueError(f"{first_path} and {path} differ, and either could be the {part} {what}")
    parts = {}
    for part, name in by_part(folder, zip(found, found)).items():
        if missing := {"images", "labels"} - found[name].keys():
            [(path, _)] = found[name].values()
            raise ValueError(f"{folder}: {path.name} has no {missing.pop()} file to go with it")
        read = as_part(*found[name]["images"], found[name]["labels"][1])
        parts[part] = read if read.source.suffix.lower() == ".npz" else as_emnist(read)
    return parts
