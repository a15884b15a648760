"""What a loss is given: checks on labels and options, and labels as the weight that each class gets."""

import numpy as np

from .backend import Array, array_module, to_numpy
from .layers.tensors import Shape
from .validation import as_numbers, require_float, require_int


def soft_targets(
    logits: Array, labels: Array, *, label_smoothing: float = 0, weights: Array = None, ignore: int | None = None
) -> Array:
    """One-hot along axis 1, unless smoothed, weighted or ignored."""
    xp, classes, by_class = array_module(logits), logits.shape[1], (-1, *[1] * (logits.ndim - 2))
    numbered = labels.ndim < logits.ndim
    target = (labels[:, None] == xp.arange(classes).reshape(by_class) if numbered else labels).astype(logits.dtype)
    if smoothing := require_float("label_smoothing", label_smoothing, high=1):
        target = target * (1 - smoothing) + smoothing / classes
    if weights is not None:
        target = target * weights.astype(logits.dtype).reshape(by_class)
    return target if ignore is None else target * (labels != ignore)[:, None]


def label_count(logits: Array, labels: Array, weights: Array = None, ignore: int | None = None) -> Array:
    """What the mean is over: the labels that count, each by its class's weight."""
    if labels.ndim == logits.ndim or (weights is None and ignore is None):
        return logits.size // logits.shape[1]
    each = 1 if weights is None else weights[labels.astype("int64").clip(0, len(weights) - 1)]
    return (each * (labels != (-1 if ignore is None else ignore))).sum(dtype="float64").astype(logits.dtype)


def check_labels(labels: Array, logits_shape: Shape, weights: Array = None, ignore: int | None = None) -> None:
    """Raise unless these host labels, and the options, suit logits of that shape."""
    if len(logits_shape) < 2 or 0 in logits_shape:
        raise ValueError(f"expected logits of shape (N, classes) or (N, classes, ...), got {logits_shape}")
    if ignore is not None:
        require_int("ignore", ignore, least=-(2**63))
    classes, numbers_shape = logits_shape[1], (logits_shape[0], *logits_shape[2:])
    if labels.shape == numbers_shape:
        whole = labels == np.floor(labels) if labels.dtype.kind == "f" else True
        bad = ~((labels >= 0) & (labels < classes) & whole) & (True if ignore is None else labels != ignore)
        if bad.any():
            at = np.argwhere(bad)[0].tolist()
            index = ", ".join(map(str, at))
            raise ValueError(
                f"labels must be whole numbers from 0 to {classes - 1}, got {labels[*at]} at index {index}"
            )
    elif labels.shape != logits_shape or ignore is not None:
        also = "" if ignore is not None else f" or {logits_shape}"
        hint = ""
        if len(logits_shape) > 2 and labels.shape in (logits_shape[:1], logits_shape[:-1]):
            hint = (
                "; is a Flatten() missing?" if labels.ndim == 1 else "; the classes must be along axis 1 of the logits"
            )
        raise ValueError(f"expected labels of shape {numbers_shape}{also}, got {labels.shape}{hint}")
    elif not (good := are_probabilities(labels)).all():
        at = np.argwhere(~good)[0, 0]
        raise ValueError(f"each row of labels must be probabilities that add up to 1, but row {at} is {labels[at]}")
    if weights is not None:
        _check_weights("weights", weights, [(classes,)])


def are_probabilities(rows: Array) -> Array:
    return (rows >= 0).all(axis=1) & (abs(rows.sum(axis=1, dtype=np.float64) - 1) < 1e-3)


def check_targets(targets: Array, logits_shape: Shape, positive_weight: Array = None) -> None:
    """Raise unless these host targets, and the option, suit logits of that shape."""
    check_shape(targets.shape, logits_shape)
    if not (good := (targets >= 0) & (targets <= 1)).all():
        raise ValueError(f"targets must be from 0 to 1, got {targets[~good][0]}")
    if positive_weight is not None:
        _check_weights("positive_weight", positive_weight, [(), logits_shape[1:2]])


def check_shape(target: Shape, output: Shape) -> None:
    """Broadcasting ``(N,)`` against ``(N, 1)`` would compare every output with every target."""
    if target != output or 0 in output:
        hint = ": give the targets that axis, as in y[:, None]" if output == (*target[:1], 1, *target[1:]) else ""
        raise ValueError(f"expected a target of the output's shape {output}, not empty, got {target}{hint}")


def _check_weights(name: str, weights: Array, shapes: list[Shape]) -> None:
    weights = as_numbers(to_numpy(weights), name)
    if weights.shape not in shapes or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"{name} must be finite numbers from 0 up, of shape {shapes[-1]}, got {weights}")
