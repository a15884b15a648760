"""Losses. Each returns the mean loss as a 0-d array, and its gradient."""

import numpy as np

from .backend import Array, array_module, device_of, move, to_numpy
from .validation import as_floats, as_numbers, require_float


def softmax(logits: Array) -> Array:
    """Probabilities along the last axis."""
    return array_module(logits).exp(_log_softmax(as_floats(logits, "logits")))


def softmax_loss(logits: Array, labels: Array, *, label_smoothing: float = 0) -> tuple[Array, Array]:
    """Cross-entropy of ``(N, classes)`` logits with ``(N,)`` class numbers, or with rows of probabilities."""
    logits, labels = as_floats(logits, "logits"), as_numbers(labels, "labels")
    check_labels(to_numpy(labels), logits.shape)
    return cross_entropy(logits, move(labels, device_of(logits)), label_smoothing=label_smoothing)


def cross_entropy(logits: Array, labels: Array, *, label_smoothing: float = 0) -> tuple[Array, Array]:
    """``softmax_loss`` for labels that have passed ``check_labels``. It never waits for a GPU."""
    xp, (samples, classes) = array_module(logits), logits.shape
    target = (labels[:, None] == xp.arange(classes) if labels.ndim == 1 else labels).astype(logits.dtype)
    if smoothing := require_float("label_smoothing", label_smoothing, high=1):
        target = target * (1 - smoothing) + smoothing / classes
    log_p = _log_softmax(logits)
    loss = (target * xp.where(target == 0, target, log_p)).sum() / -samples  # a class masked by -inf adds nothing
    total = 1 if labels.ndim == 1 else target.sum(axis=1, keepdims=True)  # rounded probabilities are not quite 1
    return xp.asarray(loss), (xp.exp(log_p) * total - target) / samples


def check_labels(labels: Array, logits_shape: tuple[int, ...]) -> None:
    """Raise unless these host labels suit logits of that shape."""
    if len(logits_shape) != 2 or 0 in logits_shape:
        raise ValueError(f"expected logits of shape (N, classes), got {logits_shape}")
    samples, classes = logits_shape
    if labels.shape == (samples,):
        bad = ~((labels >= 0) & (labels < classes) & (labels == np.floor(labels * 1.0)))
        if bad.any():
            at = bad.argmax()
            raise ValueError(f"labels must be whole numbers from 0 to {classes - 1}, got {labels[at]} at index {at}")
    elif labels.shape != logits_shape:
        raise ValueError(f"expected labels of shape ({samples},) or {logits_shape}, got {labels.shape}")
    elif not (good := are_probabilities(labels)).all():
        at = good.argmin()
        raise ValueError(f"each row of labels must be probabilities that add up to 1, but row {at} is {labels[at]}")


def are_probabilities(rows: Array) -> Array:
    return (rows >= 0).all(axis=1) & (abs(rows.sum(axis=1, dtype=np.float64) - 1) < 1e-3)


def mse_loss(y: Array, target: Array) -> tuple[Array, Array]:
    """The mean of ``(y - target)²`` over all elements."""
    y, target = as_floats(y, "y"), as_numbers(target, "target")
    if y.shape != target.shape or y.size == 0:
        raise ValueError(f"expected a target of the output's shape {y.shape}, not empty, got {target.shape}")
    error = y - move(target, device_of(y)).astype(y.dtype, copy=False)
    return array_module(y).asarray((error * error).mean()), error * (2 / y.size)


def _log_softmax(logits: Array) -> Array:
    xp = array_module(logits)
    shifted = logits - logits.max(axis=-1, keepdims=True)  # so that exp cannot overflow
    return shifted - xp.log(xp.exp(shifted).sum(axis=-1, keepdims=True))
