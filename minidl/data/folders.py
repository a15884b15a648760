"""Folders of images with one subfolder a class, with or without ``train/`` and ``test/`` above them."""

import re
import warnings
from pathlib import Path

import numpy as np

from ..backend import Array
from .decoding import pillow
from .images import conform, read_image
from .parts import Part, by_part, check_size, part_named

# A file with one of these suffixes is a sample, so one that cannot be read is an error and not a stray file.
SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".heic", ".heif"}
SUFFIXES |= {".pbm", ".pgm", ".ppm"}
PAIRED = (
    r"(jpeg)?(image|img|input|photo|rgb)s?",
    r"(label|mask|annotation|target|gt|groundtruth|segment[a-z]*|trimap)s?",
)


def is_image(path: Path) -> bool:
    if path.suffix.lower() in SUFFIXES:
        return True
    try:
        with pillow().open(path):
            return True
    except (OSError, ValueError):
        return False


def read_folders(path: Path, images: list[Path], size: tuple[int, ...] | None, white: float | None) -> dict[str, Part]:
    samples = files_and_classes(path, images)
    first = next(files[0] for files, _ in samples.values())
    shape = (1, *(size or read_image(first, white=white).shape[1:]))
    pixels: dict[str, Array] = {}
    for part, (files, _) in samples.items():
        check_size(path, (len(files), *shape))
        pixels[part] = np.zeros((len(files), *shape), np.float32)
        for i, file in enumerate(files):
            image = read_image(file, white=white)
            if size is None and image.shape[1:] != shape[1:]:
                raise ValueError(
                    f"{first} is {shape[1]}x{shape[2]} but {file} is {image.shape[1]}x{image.shape[2]}: "
                    "give a size to stretch all images to, with size=(h, w) or --size"
                )
            if len(image) > shape[0]:  # one image in colour makes them all so
                shape = (3, *shape[1:])
                check_size(path, (max(map(len, pixels.values())), *shape))
                pixels = {name: grey.repeat(3, axis=1) for name, grey in pixels.items()}
            pixels[part][i] = conform(image, shape)
    return {part: Part(path, pixels[part], labels) for part, (_, labels) in samples.items()}


def files_and_classes(path: Path, images: list[Path]) -> dict[str, tuple[list[Path], Array]]:
    """For the train part and any test part."""
    return {part: _samples(*folder) for part, folder in _part_folders(path, images).items()}


def _inside(folder: Path, images: list[Path]) -> tuple[list[Path], dict[Path, list[Path]]]:
    """The images that lie directly in a folder, and the others by their subfolder."""
    below: dict[Path, list[Path]] = {}
    for image in images:
        child = folder if image.parent == folder else folder / image.parts[len(folder.parts)]
        below.setdefault(child, []).append(image)
    return below.pop(folder, []), below


def _part_folders(root: Path, images: list[Path]) -> dict[str, tuple[Path, list[Path]]]:
    """The train and the test folder, with their images. If there are none, the whole is the train folder."""
    loose, below = _inside(root, images)
    if loose and below:
        warnings.warn(f"left out {len(loose)} image(s) in no class folder, such as {loose[0]}", stacklevel=6)
    nested = [folder for folder in below if _inside(folder, below[folder])[1]]
    if any(part_named(folder.name) for folder in nested):  # otherwise "train" is a class, next to "bus"
        if others := [folder for folder in below if not part_named(folder.name)]:
            raise ValueError(f"{others[0]} holds images, but is neither the train nor the test folder beside it")
        parts = by_part(root, ((part_named(folder.name) or "", folder) for folder in below))
        return {part: (folder, below[folder]) for part, folder in parts.items()}
    if len(below) == len(nested) == 1:  # an unzip tool's extra level
        return _part_folders(*below.popitem())
    if len(below) > 1 and all(part_named(folder.name) for folder in below):
        raise ValueError(f"{root}: expected one folder for each class inside {min(below)}, but found only images")
    return {"train": (root, [image for inside in below.values() for image in inside] or loose)}


def _samples(part: Path, images: list[Path]) -> tuple[list[Path], Array]:
    """A part's files and their class names. Images with no class folders at all are unlabelled."""
    loose, below = _inside(part, images)
    if loose and below:
        raise ValueError(f"{loose[0]} is in no class folder")
    if len(below) == 1 and (min(below).name == part.name or _inside(min(below), images)[1]):
        return _samples(min(below), images)
    words = {folder.name: re.sub(r"train(ing)?|test|val|[^a-z]", "", folder.name.lower()) for folder in below}
    inputs, targets = ([name for name in words if re.fullmatch(pattern, words[name])] for pattern in PAIRED)
    if sorted(words.values()) == ["x", "y"]:
        inputs, targets = ([name] for name in sorted(words, key=words.__getitem__))
    if inputs and targets and len(below) <= 3:
        raise ValueError(
            f"{part}: {inputs[0]}/ and {targets[0]}/ look like images and their masks, not like classes: "
            "read them with read_image and read_mask, and use Dataset(x, y)"
        )
    for folder, inside in below.items():
        if len(parents := {image.parent for image in inside}) > 1:
            raise ValueError(f"{max(parents)}: a folder inside class {folder.name!r}, so its images' class is unclear")
    return images, np.array([folder.name for folder in below for _ in below[folder]]) if below else None
