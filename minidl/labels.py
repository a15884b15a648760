"""A loss's rarer labels and options: probabilities, smoothing, class weights, and a label to ignore."""

from typing import NamedTuple

import numpy as np

from . import errors
from .backend import Array, array_module, to_numpy
from .layers.tensors import Shape
from .validation import as_numbers, require_float


class Checked(NamedTuple):
    """Labels that a loss need not look at again, which would make a GPU wait."""

    labels: Array


def weighted_mean(target: Array, labels: Array, smoothing: float, weights: Array, ignore: int | None) -> Array:
    """One-hot rows or probabilities, with those options applied, over their count. If none counts, the loss is 0."""
    count = label_count(target, labels, weights, ignore)
    if not isinstance(count, int):
        count = array_module(count).where(count > 0, count, target.dtype.type(np.inf))
    return weighted(target, labels, smoothing, weights, ignore) / count


def weighted(target: Array, labels: Array, label_smoothing: float, weights: Array, ignore: int | None = None) -> Array:
    if smoothing := require_float("label_smoothing", label_smoothing, high=1):
        target = target * (1 - smoothing) + smoothing / target.shape[1]
    if weights is not None:
        target = target * weights.astype(target.dtype).reshape(-1, *[1] * (target.ndim - 2))
    return target if ignore is None else target * (labels != ignore)[:, None]


def label_count(logits: Array, labels: Array, weights: Array = None, ignore: int | None = None) -> Array:
    """What the mean is over: the labels that count, each by its class's weight."""
    if labels.ndim == logits.ndim or (weights is None and ignore is None):
        return logits.size // logits.shape[1]
    each = 1 if weights is None else weights[labels.astype("int64").clip(0, len(weights) - 1)]
    return (each * (labels != (-1 if ignore is None else ignore))).sum(dtype="float64").astype(logits.dtype)


def check_probabilities(labels: Array, logits_shape: Shape, ignore: int | None) -> None:
    if labels.shape != logits_shape or ignore is not None:
        raise errors.wrong_labels_shape(labels, logits_shape, ignore)
    if not (good := are_probabilities(labels)).all():
        at = np.argwhere(~good)[0, 0]
        raise ValueError(f"each row of labels must be probabilities that add up to 1, but row {at} is {labels[at]}")


def are_probabilities(rows: Array) -> Array:
    return (rows >= 0).all(axis=1) & (abs(rows.sum(axis=1, dtype=np.float64) - 1) < 1e-3)


def check_targets(targets: Array, logits_shape: Shape, positive_weight: Array = None) -> None:
    """Raise unless these host targets, and the option, suit logits of that shape."""
    check_shape(targets.shape, logits_shape)
    if not (good := (targets >= 0) & (targets <= 1)).all():
        raise ValueError(f"targets must be from 0 to 1, got {targets[~good][0]}")
    if positive_weight is not None:
        check_weights("positive_weight", positive_weight, [(), logits_shape[1:2]])


def check_shape(target: Shape, output: Shape) -> None:
    """Broadcasting ``(N,)`` against ``(N, 1)`` would compare every output with every target."""
    if target != output or 0 in output:
        hint = ": give the targets that axis, as in y[:, None]" if output == (*target[:1], 1, *target[1:]) else ""
        raise ValueError(f"expected a target of the output's shape {output}, not empty, got {target}{hint}")


def check_weights(name: str, weights: Array, shapes: list[Shape]) -> None:
    weights = as_numbers(to_numpy(weights), name)
    if weights.shape not in shapes or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"{name} must be finite numbers from 0 up, of shape {shapes[-1]}, got {weights}")
