"""Which class each of a net's outputs stands for. Labels are matched to outputs by name, never by number alone."""

from collections.abc import Iterable, Sequence

import numpy as np

from .backend import to_numpy
from .data.dataset import Dataset
from .data.naming import class_numbers
from .devices import in_type, move
from .engine import uncompiled
from .layers.base import Layer
from .layers.state import placement
from .layers.tensors import Parameter


class _Learnt(list[str]):
    """Names that ``fit`` or ``load`` gave a net, and not its user. If its head lacks them, that head is new."""


def name_outputs(net: Layer, classes: Sequence[str] | None) -> None:
    """The names are also kept with the net's last weights, so they follow its head into another ``Sequential``."""
    if classes is not None:
        net.classes = _Learnt(classes)
        if last := head(net):
            vars(last)["classes"] = list(classes)
    elif _has_new_head(net):
        net.classes = None


def output_names(net: Layer) -> list[str]:
    net = uncompiled(net)
    names = None if _has_new_head(net) else net.classes
    if names is None and "classes" not in vars(net) and (last := head(net)):
        names = vars(last).get("classes")
    return [str(name) for name in names] if isinstance(names, Iterable) else []


def matched(dataset: Dataset, classes: Sequence[str] | None) -> Dataset:
    """``dataset.numbered_as(classes)``, for scoring. With no name in common, one side must have numbers for names."""
    names = dataset.classes or []
    if not classes or _are_numbers(names) or max(class_numbers(names, classes)) >= 0:
        return dataset.numbered_as(classes)
    if _are_numbers(classes) and len(names) == len(classes):
        return dataset
    raise ValueError(
        f"the data has none of the net's classes, {classes}, but {names}. If they are the same things in the "
        "same order, say so with Dataset(data.x, data.y, net.classes)"
    )


def _are_numbers(names: Sequence[str]) -> bool:
    return list(names) == [str(number) for number in range(len(names))]


def names_to_train(net: Layer, train: Dataset) -> list[str] | None:
    """The outputs' names once ``net`` has been trained on ``train``. A class that it has learnt keeps its output."""
    known, names = output_names(net), train.classes
    if not known or not names or names[: len(known)] == known:
        return names or known or None
    found = class_numbers(names, known)
    if max(found) < 0:  # another task altogether
        return names
    listed = not train.makes_targets and train.y.ndim == 1
    present = set(np.unique(to_numpy(train.y)).tolist()) if listed else range(len(names))
    new = [name for i, name in enumerate(names) if found[i] < 0 and i in present]
    device, dtype = placement(net, sample := train.take(slice(1))[0])
    outputs = max((*net(in_type(move(sample, device), dtype)).shape, 1)[1], 2)  # one output can score two classes
    if len(known) > outputs:
        return names  # for a new head
    if len(known) + len(new) > outputs:
        raise ValueError(
            f"the net's outputs stand for {known}, and none is left for {new}: give it a new last layer, "
            "or set net.classes = None to let the data's classes take its outputs over"
        )
    return known + new


def _has_new_head(net: Layer) -> bool:
    return isinstance(net.classes, _Learnt) and (last := head(net)) is not None and "classes" not in vars(last)


def head(net: Layer) -> Parameter | None:
    return next((tensor for tensor in reversed(net.tensors().values()) if isinstance(tensor, Parameter)), None)
