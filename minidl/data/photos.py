"""Photographs, prepared as nets that were trained on ImageNet expect them."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ..backend import Array, to_numpy
from ..engine import on_all_cores
from ..validation import Size, require_sizes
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
    folder = Path(folder).expanduser()
    if not (images := list(filter(is_image, visible_files(folder)))):
        raise ValueError(f"{folder}: found no images; if they are in an archive, unpack it")
    samples = files_and_classes(folder, images)
    labelled = {part: Part(folder, None, names) for part, (_, names) in samples.items() if names is not None}
    classes, labels = number_labels(labelled)

    def read(files: list[Path]) -> Array:
        x = None
        with tqdm(total=len(files), unit=" photos", leave=False, disable=None) as bar:
            for start in range(0, len(files), AT_A_TIME):
                some = files[start : start + AT_A_TIME]
                batch = np.stack(on_all_cores(lambda file: read_photo(file, size, crop=crop), some))
                batch = to_numpy(through(batch)) if through else batch
                if x is None:
                    check_size(folder, (len(files), *batch.shape[1:]))
                    x = np.empty((len(files), *batch.shape[1:]), batch.dtype)
                x[start : start + len(some)] = batch.reshape(len(some), *x.shape[1:])
                bar.update(len(some))
        return x

    datasets = {part: Dataset(read(files), labels.get(part), classes) for part, (files, _) in samples.items()}
    return datasets.get("train"), datasets.get("test")
