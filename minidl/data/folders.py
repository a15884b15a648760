"""Folders of images with one subfolder a class, with or without ``train/`` and ``test/`` above them."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from .images import conform, opened, pillow, read_image, upright_size
from .parts import Part, TrainAndTest, assemble, by_part, check_size, part_named

# A file with one of these suffixes is a sample, so one that cannot be read is an error and not a stray file.
SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".heic", ".heif"}
SUFFIXES |= {".pbm", ".pgm", ".ppm"}
GREY_MODES = ("1", "L", "I", "F")  # how Pillow's names for them start


def is_image(path: Path) -> bool:
    if path.suffix.lower() in SUFFIXES:
        return True
    try:
        with pillow().open(path):
            return True
    except (OSError, ValueError):
        return False


class _Folder:
    """The images directly in a folder, and the subfolders that have any."""

    def __init__(self, path: Path, images: list[Path]):
        self.path = path
        below: dict[str, list[Path]] = {}
        for image in images:
            below.setdefault(image.parts[len(path.parts)] if image.parent != path else "", []).append(image)
        self.images = below.pop("", [])
        self.folders = [_Folder(path / name, inside) for name, inside in below.items()]

    def __str__(self) -> str:
        return str(self.path)


def read_folders(path: Path, images: list[Path], size: tuple[int, int] | None) -> TrainAndTest:
    samples = {part: _samples(folder) for part, folder in _part_folders(path, images).items()}
    shape = _common_shape([file for files, _ in samples.values() for file in files], size)
    parts = {}
    for part, (files, labels) in samples.items():
        check_size(path, (len(files), *shape))
        pixels = np.empty((len(files), *shape), np.float32)
        for i, file in enumerate(files):
            pixels[i] = conform(read_image(file), shape)
        parts[part] = Part(path, pixels, labels)
    return assemble(parts)


def _part_folders(path: Path, images: list[Path]) -> dict[str, _Folder]:
    """The train and the test folder. If there are none, the whole is the train folder."""
    root = _Folder(path, images)
    while len(root.folders) == 1 and root.folders[0].folders and not part_named(root.folders[0].path.name):
        _leave_out(root)
        root = root.folders[0]  # an unzip tool's extra level
    named = [(part_named(folder.path.name) or "", folder) for folder in root.folders]
    if any(part and folder.folders for part, folder in named):  # otherwise "train" is a class, next to "bus"
        if others := [folder for part, folder in named if not part]:
            raise ValueError(f"{others[0]} holds images, but is neither the train nor the test folder beside it")
        _leave_out(root)
        return by_part(path, named)
    if len(named) > 1 and all(part for part, _ in named):
        raise ValueError(f"{root}: expected one folder for each class inside {named[0][1]}, but found only images")
    if root.folders:
        _leave_out(root)
    return {"train": root}


def _samples(part: _Folder) -> tuple[list[Path], Any]:
    """A part's files and their class names. Images with no class folders at all are unlabelled."""
    while len(part.folders) == 1 and not part.images:
        only = part.folders[0]
        if not (only.folders or only.path.name == part.path.name):
            break
        part = only
    if not part.folders:
        return part.images, None
    if part.images:
        raise ValueError(f"{part.images[0]} is in no class folder")
    files: list[Path] = []
    labels: list[str] = []
    for folder in part.folders:
        name = folder.path.name
        while len(folder.folders) == 1 and not folder.images:
            folder = folder.folders[0]
        if folder.folders:
            raise ValueError(f"{folder.folders[0]}: a folder inside class {name!r}, so its images' class is unclear")
        files += folder.images
        labels += [name] * len(folder.images)
    return files, np.array(labels)


def _leave_out(folder: _Folder) -> None:
    if folder.images:
        first = folder.images[0]
        warnings.warn(f"left out {len(folder.images)} image(s) in no class folder, such as {first}", stacklevel=2)
        folder.images = []


def _common_shape(files: list[Path], size: tuple[int, int] | None) -> tuple[int, ...]:
    """From the headers alone, so that the size limit is checked before anything is decoded."""
    sizes: dict[tuple[int, int], Path] = {}
    colour = False
    for file in files:
        with opened(file) as image:
            sizes.setdefault(upright_size(image), file)
            mode = image.mode
        if not colour:  # only its pixels tell whether an image with a palette is grey
            colour = len(read_image(file)) == 3 if mode == "P" else mode == "LAB" or not mode.startswith(GREY_MODES)
    if size is None and len(sizes) > 1:
        (a, first), (b, second), *_ = sizes.items()
        raise ValueError(
            f"{first} is {a[0]}x{a[1]} but {second} is {b[0]}x{b[1]}: "
            "give a size to stretch all images to, with size=(h, w) or --size"
        )
    return 3 if colour else 1, *(size or next(iter(sizes)))
