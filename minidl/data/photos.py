"""Photographs, prepared as nets that were trained on ImageNet expect them."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ..backend import Array, to_numpy
from ..engine import on_all_cores
from ..validation import Size, require_float, require_sizes
from .assembly import TrainAndTest, number_labels
from .dataset import Dataset
from .decoding import Source
from .folders import files_and_classes, is_image
from .images import conform, over_white, shrunk_layers
from .parts import Part, check_size
from .sources import visible_files

AT_A_TIME = 64  # photos


def read_photo(path: Source, size: Size = 224, *, crop: float = 0.875, white: float | None = None) -> Array:
    """``(3, size, size)`` in [0, 1]: the short side is resized to ``size / crop``, and the middle is cut out."""
    size, crop = require_sizes("size", size), require_float("crop", crop, low=0.01, high=1)
    return conform(over_white(*shrunk_layers(path, white, least=int(2 * max(size) / crop))), (3, *size), crop=crop)


def read_photos(
    folder: str | os.PathLike[str],
    size: Size = 224,
    *,
    crop: float = 0.875,
    white: float | None = None,
    through: Callable[[Array], Array] | None = None,
) -> TrainAndTest:
    """``(train, test)`` from class folders, by ``read_photo``.

    With ``through``, only what it makes of each batch is kept, so the photos need not fit in memory.
    """
    size, crop = require_sizes("size", size), require_float("crop", crop, low=0.01, high=1)
    read, datasets, faults = functools.partial(read_photo, size=size, crop=crop, white=white), [], list[str]()
    for files in on_disk(Path(folder).expanduser(), read):
        x, unread = (None, {}) if files is None else read_each(files.x, read, through)
        faults += unread.values()
        datasets.append(None if files is None or faults else Dataset(x, files.y, files.classes))
    if faults:
        raise ValueError("\n  ".join([f"{len(faults)} file(s) cannot be read; mend or remove them:", *faults[:50]]))
    return datasets[0], datasets[1]


def on_disk(folder: Path, read: Callable[[Path], Array]) -> TrainAndTest:
    """Class folders as data sets whose keys are the paths."""
    samples = files_and_classes(folder, images_in(folder))
    labelled = {part: Part(folder, None, names) for part, (_, names) in samples.items() if names is not None}
    (classes, labels), batch = number_labels(labelled), functools.partial(on_all_cores, read)
    datasets = {part: Dataset(files, labels.get(part), classes, read=batch) for part, (files, _) in samples.items()}
    return datasets.get("train"), datasets.get("test")


def images_in(folder: Path) -> list[Path]:
    if not (images := list(filter(is_image, visible_files(folder)))):
        raise ValueError(f"{folder}: found no images; if they are in an archive, unpack it")
    return images


def read_each(
    files: Sequence[Path], read: Callable[[Path], Array], through: Callable[[Array], Array] | None = None
) -> tuple[Array, dict[int, str]]:
    """What ``through`` makes of the files that can be read; and by its position, why each other one cannot."""

    def attempt(file: Path) -> Any:
        try:
            return read(file)
        except (ValueError, OSError) as error:
            return str(error)

    x, done, faults = None, 0, dict[int, str]()
    with tqdm(total=len(files), unit=" images", leave=False, disable=None) as bar:
        for start in range(0, len(files), AT_A_TIME):
            results = on_all_cores(attempt, files[start : start + AT_A_TIME])
            faults |= {i: result for i, result in enumerate(results, start) if isinstance(result, str)}
            if images := [result for result in results if not isinstance(result, str)]:
                batch = to_numpy(through(np.stack(images))) if through else np.stack(images)
                if x is None:
                    check_size(files[0].parent, (len(files), *batch.shape[1:]))
                    x = np.empty((len(files), *batch.shape[1:]), batch.dtype)
                x[done : done + len(images)] = batch.reshape(len(images), *x.shape[1:])
                done += len(images)
            bar.update(len(results))
    return np.empty(0) if x is None else x[:done], faults
