"""Losses. Each returns the mean loss as a 0-d array, and its gradient."""

import math

from .backend import Array, array_module, device_of, move, on_its_device, to_numpy
from .targets import check_labels, check_shape, check_targets, label_count, soft_targets
from .validation import as_floats, as_numbers


@on_its_device
def softmax(logits: Array, axis: int = -1) -> Array:
    """Probabilities along an axis."""
    return array_module(logits).exp(_log_softmax(as_floats(logits, "logits"), axis))


@on_its_device
def softmax_loss(
    logits: Array, labels: Array, *, label_smoothing: float = 0, weights: Array = None, ignore: int | None = None
) -> tuple[Array, Array]:
    """Cross-entropy of ``(N, classes, ...)`` logits with ``(N, ...)`` class numbers, or with probabilities.

    Each class counts as much as its one of the ``weights``. The label ``ignore`` does not count.
    """
    logits, labels = as_floats(logits, "logits"), as_numbers(labels, "labels")
    check_labels(to_numpy(labels), logits.shape, weights, ignore)
    labels, weights = (None if array is None else move(array, device_of(logits)) for array in (labels, weights))
    return cross_entropy(logits, labels, label_smoothing=label_smoothing, weights=weights, ignore=ignore)


def cross_entropy(
    logits: Array, labels: Array, *, label_smoothing: float = 0, weights: Array = None, ignore: int | None = None
) -> tuple[Array, Array]:
    """``softmax_loss`` for labels that have passed ``check_labels``. It never waits for a GPU."""
    target = soft_targets(logits, labels, label_smoothing=label_smoothing, weights=weights, ignore=ignore)
    count = label_count(logits, labels, weights, ignore)
    if not isinstance(count, int):  # if no label counts, the loss is 0
        count = array_module(logits).where(count > 0, count, logits.dtype.type(math.inf))
    return summed_cross_entropy(logits, target / count)


def summed_cross_entropy(logits: Array, target: Array) -> tuple[Array, Array]:
    xp, log_p = array_module(logits), _log_softmax(logits, 1)
    return xp.asarray(-_times_log(target, log_p).sum()), xp.exp(log_p) * target.sum(axis=1, keepdims=True) - target


@on_its_device
def sigmoid_loss(logits: Array, targets: Array, *, positive_weight: Array = None) -> tuple[Array, Array]:
    """Cross-entropy of each logit with its own target from 0 to 1, for yes-or-no questions.

    A yes counts ``positive_weight`` times as much as a no. That is one number, or one for each label along axis 1.
    """
    logits, targets = as_floats(logits, "logits"), as_numbers(targets, "targets")
    check_targets(to_numpy(targets), logits.shape, positive_weight)
    targets, weight = (None if a is None else move(a, device_of(logits)) for a in (targets, positive_weight))
    return binary_cross_entropy(logits, targets, positive_weight=weight)


def binary_cross_entropy(logits: Array, targets: Array, *, positive_weight: Array = None) -> tuple[Array, Array]:
    """``sigmoid_loss`` for targets that have passed ``check_targets``. It never waits for a GPU."""
    xp, yes = array_module(logits), targets.astype(logits.dtype)
    no = 1 - yes
    if positive_weight is not None:
        yes = yes * positive_weight.astype(logits.dtype).reshape(-1, *[1] * (logits.ndim - 2))
    tail = xp.log1p(xp.exp(-xp.abs(logits)))  # no exponent is positive, so none overflows
    log_p, log_q = xp.minimum(logits, 0) - tail, xp.minimum(-logits, 0) - tail  # of the sigmoid, and of 1 less it
    loss = -(_times_log(yes, log_p) + _times_log(no, log_q)).mean()
    return xp.asarray(loss), (no * xp.exp(log_p) - yes * xp.exp(log_q)) / logits.size


@on_its_device
def mse_loss(y: Array, target: Array) -> tuple[Array, Array]:
    """The mean of ``(y - target)²`` over all elements."""
    error = _difference(y, target)
    return array_module(error).asarray((error * error).mean()), error * (2 / error.size)


@on_its_device
def l1_loss(y: Array, target: Array) -> tuple[Array, Array]:
    """The mean of ``|y - target|`` over all elements."""
    error = _difference(y, target)
    xp = array_module(error)
    return xp.asarray(xp.abs(error).mean()), xp.sign(error) / error.size


def _difference(y: Array, target: Array) -> Array:
    y, target = as_floats(y, "y"), as_numbers(target, "target")
    check_shape(target.shape, y.shape)
    return y - move(target, device_of(y)).astype(y.dtype, copy=False)


def _times_log(target: Array, log_p: Array) -> Array:
    """An answer that is masked by an infinite logit adds nothing, unless it is the right one."""
    return target * array_module(log_p).where(target == 0, target, log_p)


def _log_softmax(logits: Array, axis: int) -> Array:
    xp = array_module(logits)
    shifted = logits - logits.max(axis=axis, keepdims=True)  # so that exp cannot overflow
    return shifted - xp.log(xp.exp(shifted).sum(axis=axis, keepdims=True))
