"""Photographs, prepared as nets that were trained on ImageNet expect them."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ..backend import Array, to_numpy
from ..engine import on_all_cores
from ..validation import Size, require_float, require_sizes
from .assembly import TrainAndTest, number_labels
from .dataset import Dataset
from .folders import files_and_classes, is_image
from .images import conform, read_image
from .parts import Part, check_size
from .sources import visible_files

AT_A_TIME = 64  # photos


def read_photo(path: str | os.PathLike[str], size: Size = 224, *, crop: float = 0.875) -> Array:
    """``(3, size, size)`` in [0, 1]: the short side is resized to ``size / crop``, and the middle is cut out."""
    return conform(read_image(path), (3, *require_sizes("size", size)), crop=crop)


def read_photos(
    folder: str | os.PathLike[str],
    size: Size = 224,
    *,
    crop: float = 0.875,
    through: Callable[[Array], Array] | None = None,
) -> TrainAndTest:
    """``(train, test)`` from class folders, by ``read_photo``.

    With ``through``, only what it makes of each batch is kept, so the photos need not fit in memory.
    """
    folder, size = Path(folder).expanduser(), require_sizes("size", size)
    crop = require_float("crop", crop, low=0.01, high=1)
    if not (images := list(filter(is_image, visible_files(folder)))):
        raise ValueError(f"{folder}: found no images; if they are in an archive, unpack it")
    samples = files_and_classes(folder, images)
    labelled = {part: Part(folder, None, names) for part, (_, names) in samples.items() if names is not None}
    classes, labels = number_labels(labelled)

    def attempt(file: Path) -> Array | Exception:
        try:
            return read_photo(file, size, crop=crop)
        except (ValueError, OSError) as error:
            return error

    def read(files: list[Path]) -> Array:
        x = None
        with tqdm(total=len(files), unit=" photos", leave=False, disable=None) as bar:
            for start in range(0, len(files), AT_A_TIME):
                photos = on_all_cores(attempt, files[start : start + AT_A_TIME])
                faults.extend(str(photo) for photo in photos if isinstance(photo, Exception))
                bar.update(len(photos))
                if faults:  # go on only to name them all at once
                    continue
                batch = to_numpy(through(np.stack(photos))) if through else np.stack(photos)
                if x is None:
                    check_size(folder, (len(files), *batch.shape[1:]))
                    x = np.empty((len(files), *batch.shape[1:]), batch.dtype)
                x[start : start + len(photos)] = batch.reshape(len(photos), *x.shape[1:])
        return x

    faults: list[str] = []
    inputs = {part: read(files) for part, (files, _) in samples.items()}
    if faults:
        raise ValueError("\n  ".join([f"{len(faults)} file(s) cannot be read; mend or remove them:", *faults[:50]]))
    datasets = {part: Dataset(x, labels.get(part), classes) for part, x in inputs.items()}
    return datasets.get("train"), datasets.get("test")
