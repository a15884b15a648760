"""Samples held in memory."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..backend import Array, on_gpu, to_numpy
from ..devices import device_of, move, on_its_device, resolve_device, using
from ..errors import raw_pixels
from ..randomness import rng
from ..validation import as_floats, as_numbers, require_float, require_int


class Dataset:
    """Inputs ``x``, their labels or targets ``y``, and the names of the ``classes``."""

    @on_its_device
    def __init__(self, x: Array, y: Array = None, classes: Sequence[str] | None = None):
        x = as_numbers(x)
        if x.dtype == np.uint8:
            raise raw_pixels(x)
        if x.ndim == 0:
            raise ValueError("x must hold samples along its first axis, got a single number")
        if isinstance(classes, str):
            raise TypeError(f"classes must be a list of names, got the text {classes!r}")
        if y is not None:
            y, classes = _numbered(y, classes)
            y = move(as_numbers(y, "y"), device_of(x))
            if y.shape[:1] != x.shape[:1]:
                raise ValueError(f"x has {len(x)} samples but y has shape {y.shape}")
            if y.ndim > 2 and y.dtype == np.uint8:
                raise raw_pixels(y, "y")
        self.x, self.y = x if x.dtype.kind in "iu" else as_floats(x), y
        self.classes = None if classes is None else [str(name) for name in classes]

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: Any) -> "Dataset":
        """The samples that a slice, an array of positions or a mask picks."""
        if not isinstance(index, slice):
            positions = np.arange(len(self))[to_numpy(index)]  # checked here, since a GPU would wrap a bad index
            if positions.ndim != 1:
                raise TypeError(f"index a Dataset with a slice or a list, got {index!r}; one sample is dataset.x[i]")
            index = move(positions, device_of(self.x))
        return Dataset(*self.take(index), self.classes)

    def __repr__(self) -> str:
        labels = None if self.y is None else self.y.shape
        return f"Dataset(x={self.x.shape}, y={labels}, classes={self.classes and len(self.classes)})"

    def take(self, index: Any) -> tuple[Array, Array]:
        """``(x, y)`` at an index that is already checked and on their device."""
        with using(device_of(self.x)):
            return self.x[index], None if self.y is None else self.y[index]

    def to(self, device: str) -> "Dataset":
        """The same samples on ``device``. This data set stays where it is."""
        return Dataset(move(self.x, resolve_device(device)), self.y, self.classes)

    def numbered_as(self, classes: Sequence[str] | None) -> "Dataset":
        """With labels renumbered by name to follow ``classes``: a test set that is read alone may lack a class."""
        names, wanted = self.classes or [], [] if classes is None else [str(name) for name in classes]
        moves = np.array(class_numbers(names, wanted), int)
        if self.y is None or names == wanted or not (moves >= 0).any():  # nothing to change, or nothing to go by
            return self
        labels = to_numpy(self.y)
        by_column = labels.shape[1:2] == (len(names),) and (labels.ndim == 2 or labels.dtype.kind == "f")
        whole = (labels == np.floor(labels * 1.0)).all()
        if by_column and whole and labels.max(initial=0) > 1 and is_renumbered(names, wanted):
            raise ValueError(f"cannot renumber {names} as {wanted}: y could hold class numbers, or a count for each")
        if by_column:
            y = np.zeros((len(labels), len(wanted), *labels.shape[2:]), labels.dtype)
            y[:, moves[moves >= 0]] = labels[:, moves >= 0]
            lost = labels[:, moves < 0] != 0
        elif whole:  # class numbers; one outside both lists marks "no class"
            named = (labels >= 0) & (labels < len(names))
            y = np.where(named, moves[np.where(named, labels, 0).astype(int)], labels)
            lost = np.where(named, y < 0, (y >= 0) & (y < len(wanted)))
        elif is_renumbered(names, wanted):
            raise ValueError(f"cannot renumber {names} as {wanted}: y has neither class numbers nor a column a class")
        else:
            return self
        if lost.any():
            sample = np.argwhere(lost)[0, 0]
            raise ValueError(f"sample {sample} is of none of the net's classes, {wanted}; the data has {names}")
        return Dataset(self.x, y, wanted)

    def batches(self, size: int, *, shuffle: bool = False) -> Iterator[tuple[Array, Array]]:
        """``(x, y)`` for ``size`` samples at a time. The last batch may be shorter."""
        cuts = [slice(start, start + size) for start in range(0, len(self), require_int("batch size", size))]
        return self.shuffled(cuts) if shuffle else map(self.take, cuts)

    def shuffled(self, cuts: Sequence[slice]) -> Iterator[tuple[Array, Array]]:
        """``(x, y)`` for each slice of the samples, in a new random order."""
        order = move(rng().permutation(len(self)), device_of(self.x))
        return (self.take(order[cut]) for cut in cuts)

    def split(self, validation: float = 0.1, seed: int = 0, *, stratify: bool = False) -> tuple["Dataset", "Dataset"]:
        """``(train, validation)``, shuffled. The split depends on ``seed`` alone, and not on ``dl.rng()``.

        ``stratify`` holds out that share of each class.
        """
        held_out = max(round(require_float("validation", validation, high=1) * len(self)), 1)
        if validation == 0 or held_out >= len(self):
            raise ValueError(f"validation={validation} of {len(self)} samples leaves one part empty")
        order = np.random.default_rng(seed).permutation(len(self))
        held = _of_each_class(self.y, order, validation) if stratify else np.arange(len(self)) < held_out
        return self[order[~held]], self[order[held]]


def _numbered(y: Any, classes: Sequence[str] | None) -> tuple[Array, Sequence[str] | None]:
    """Text labels as numbers: their places in ``classes``, or else in alphabetical order."""
    if on_gpu(y) or np.asarray(y).dtype.kind not in "UOT":
        return y, classes
    given = np.asarray(y, object)
    if all(isinstance(label, int | float | np.number) for label in given.flat):
        return np.array(given.tolist()), classes
    for i, label in enumerate(given.flat):
        if not isinstance(label, str):
            raise TypeError(f"labels must be all numbers or all text, got {label!r} at index {i}")
    names, numbers = np.unique(given, return_inverse=True)
    classes = list(names) if classes is None else [str(name) for name in classes]
    found = np.array(class_numbers(list(names), classes), int)
    if (found < 0).any():
        raise ValueError(f"the label {names[found.argmin()]!r} is not one of the classes, {classes}")
    return found[numbers].reshape(given.shape), classes


def _of_each_class(y: Array, order: Array, share: float) -> Array:
    """Which places in ``order`` to hold out. Classes of one size would all round one way, so they share a quota."""
    labels = None if y is None else to_numpy(y)[order]
    if labels is None or labels.ndim > 2 or (labels != np.floor(labels * 1.0)).any():
        raise ValueError("stratify needs a class for each sample")
    classes, held = np.unique(labels, axis=0, return_inverse=True)[1].ravel(), np.zeros(len(order), bool)
    by_size: dict[int, list[Array]] = {}
    for members in sorted(np.split(np.argsort(classes, kind="stable"), np.cumsum(np.bincount(classes))[:-1]), key=min):
        by_size.setdefault(len(members), []).append(members)
    if labels.size == len(order) and by_size.keys() == {1}:
        raise ValueError("stratify needs classes, but no two samples have the same label")
    for size, alike in by_size.items():
        quota = round(share * size * len(alike))
        quota = quota if size == 1 else min(max(quota, 1), (size - 1) * len(alike))
        held[np.transpose(alike).ravel()[:quota]] = True  # from each class in turn
    if held.all() or not held.any():
        raise ValueError(f"validation={share} of each class leaves one part empty")
    return held


def class_numbers(names: Sequence[str], classes: Sequence[str]) -> list[int]:
    """Where each name stands in ``classes``, or -1. "Cat" is "cat", unless one of the lists has both."""
    keys = {name: unicodedata.normalize("NFC", name).casefold() for name in {*names, *classes}}
    if any(len(set(listed)) != len({keys[name] for name in listed}) for listed in (names, classes)):
        keys = {name: name for name in keys}
    numbers = {keys[name]: number for number, name in enumerate(classes)}
    return [numbers.get(keys[name], -1) for name in names]


def is_renumbered(names: Sequence[str], classes: Sequence[str] | None) -> bool:
    """Whether following ``classes`` gives any of these names another number."""
    return any(place not in (-1, number) for number, place in enumerate(class_numbers(names, classes or [])))
