"""Losses that compare each output with a target of its own. Each returns the mean loss, and its gradient."""

from collections.abc import Callable

from .backend import Array, array_module, to_numpy
from .devices import device_of, move, on_its_device
from .labels import Checked, check_shape, check_targets
from .losses import times_log
from .validation import as_floats, as_numbers


@on_its_device
def mse_loss(y: Array, target: Array) -> tuple[Array, Array]:
    """The mean of ``(y - target)²`` over all elements."""
    return _mean(squared_error, *_paired(y, target))


def squared_error(count: int, y: Array, target: Array) -> tuple[Array, Array]:
    """Each element's loss, and the gradient of the mean over ``count`` of them."""
    error = y - target
    return error * error, error * (2 / count)


@on_its_device
def l1_loss(y: Array, target: Array) -> tuple[Array, Array]:
    """The mean of ``|y - target|`` over all elements."""
    return _mean(absolute_error, *_paired(y, target))


def absolute_error(count: int, y: Array, target: Array) -> tuple[Array, Array]:
    return abs(y - target), array_module(y).sign(y - target) / count


@on_its_device
def sigmoid_loss(logits: Array, targets: Array, *, positive_weight: Array = None) -> tuple[Array, Array]:
    """Cross-entropy of each logit with its own target from 0 to 1, for yes-or-no questions.

    A yes counts ``positive_weight`` times as much as a no. That is one number, or one for each label along axis 1.
    """
    if isinstance(targets, Checked):
        targets = targets.labels
    else:
        check_targets(to_numpy(as_numbers(targets, "targets")), as_numbers(logits, "logits").shape, positive_weight)
    logits, targets = _paired(logits, targets)
    if positive_weight is None:
        return _mean(binary_cross_entropy, logits, targets)
    weight = move(positive_weight, device_of(logits)).astype(logits.dtype).reshape(-1, *[1] * (logits.ndim - 2))
    return _mean(binary_cross_entropy, logits, targets, weight)


def binary_cross_entropy(count: int, logits: Array, targets: Array, weight: Array = None) -> tuple[Array, Array]:
    xp, yes, no = array_module(logits), targets if weight is None else targets * weight, 1 - targets
    tail = xp.log1p(xp.exp(-xp.abs(logits)))  # no exponent is positive, so none overflows
    log_p, log_q = xp.minimum(logits, 0) - tail, xp.minimum(-logits, 0) - tail  # of the sigmoid, and of 1 less it
    return -(times_log(yes, log_p) + times_log(no, log_q)), (no * xp.exp(log_p) - yes * xp.exp(log_q)) / count


def _mean(loss: Callable[..., tuple[Array, Array]], y: Array, *others: Array) -> tuple[Array, Array]:
    each, gradient = loss(y.size, y, *others)
    return array_module(y).asarray(each.mean()), gradient


def _paired(y: Array, target: Array) -> tuple[Array, Array]:
    y, target = as_floats(y, "y"), as_numbers(target, "target")
    check_shape(target.shape, y.shape)
    return y, move(target, device_of(y)).astype(y.dtype, copy=False)
