"""IDX files: MNIST, Fashion-MNIST, KMNIST and EMNIST."""

import gzip
import math
import re
import string
import struct
from pathlib import Path

import numpy as np

from ..backend import Array
from .parts import Part, TrainAndTest, assemble, by_part, check_size, part_named, unpacked

NAME = re.compile(
    r"(?P<set>.*?)(?P<part>train|t10k|test|val[a-z]*)[-_. ](?P<what>images|labels)[-_. ]idx\d[-_. ]ubyte", re.I
)
TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
GZIP_RATIO = 1032  # the most that gzip can shrink anything
MERGED = string.digits + string.ascii_uppercase + "abdefghnqrt"
EMNIST_CLASSES = {
    "letters": string.ascii_lowercase,
    "balanced": MERGED,
    "bymerge": MERGED,
    "byclass": string.digits + string.ascii_uppercase + string.ascii_lowercase,
}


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
    """What an IDX file's name has before its part, such as "emnist-letters-". ``None`` for any other file."""
    match = NAME.match(path.name)
    return match["set"].lower() if match else None


def read_idx_files(folder: Path, files: list[Path]) -> TrainAndTest:
    """The data set in ``files``, each of which has a ``set_name``."""
    sets = {set_name(path) or "": path for path in files}
    if len(sets) > 1:
        raise ValueError(f"{folder} holds several data sets: give the path of one of {[p.name for p in sets.values()]}")
    found: dict[str, dict[str, tuple[Path, Array]]] = {}  # by part, then "images" or "labels"
    for path in files:
        match = NAME.match(path.name)
        assert match
        part, what, array = part_named(match["part"]) or "test", match["what"].lower(), read_idx(path)
        first_path, first_array = found.setdefault(part, {}).setdefault(what, (path, array))
        if first_path != path and not np.array_equal(array, first_array):  # a file often lies beside its unpacked copy
            raise ValueError(f"{first_path} and {path} differ, and either could be the {part} {what}")

    words = re.findall(r"[a-z]+", next(iter(sets)))
    split = words[-1] if "emnist" in words else None
    parts = {}
    for part, name in by_part(folder, ((name, name) for name in found)).items():
        pair = found[name]
        if missing := {"images", "labels"} - pair.keys():
            [(path, _)] = pair.values()
            raise ValueError(f"{folder}: {path.name} has no {missing.pop()} file to go with it")
        (path, images), (_, labels) = pair["images"], pair["labels"]
        if images.ndim != 3:
            raise ValueError(f"{path}: expected images of shape (N, H, W), got {images.shape}")
        if split:  # EMNIST stores its images transposed, and counts its letters from 1
            images, labels = images.swapaxes(1, 2), labels - np.int64(split == "letters")
        parts[part] = Part(path, images[:, None], labels)
    return assemble(parts, list(EMNIST_CLASSES.get(split or "", "")) or None)
