"""Between the names of classes and their numbers."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backend import Array, on_gpu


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


def numbered(y: Any, classes: Sequence[str] | None) -> tuple[Array, Sequence[str] | None]:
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


def renumbered(labels: Array, names: list[str], wanted: list[str]) -> Array | None:
    """Class numbers, or a column for each class, made to follow ``wanted``. ``None`` for targets that are neither."""
    moves = np.array(class_numbers(names, wanted), int)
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
        return None
    if lost.any():
        sample = np.argwhere(lost)[0, 0]
        raise ValueError(f"sample {sample} is of none of the net's classes, {wanted}; the data has {names}")
    return y
