"""Losses that compare each output with a target of its own. Each returns the mean loss, and its gradient."""

from .backend import Array, array_module, to_numpy
from .devices import device_of, move, on_its_device
from .labels import Checked, check_shape, check_targets
from .losses import times_log
from .validation import as_floats, as_numbers


@on_its_device
def mse_loss(y: Array, target: Array) -> tuple[Array, Array]:
    """The mean of ``(y - target)²`` over all elements."""
    y, target = _paired(y, target)
    error = y - target
    return array_module(y).asarray((error * error).mean()), error * (2 / y.size)


@on_its_device
def l1_loss(y: Array, target: Array) -> tuple[Array, Array]:
    """The mean of ``|y - target|`` over all elements."""
    (y, target), xp = _paired(y, target), array_module(y)
    return xp.asarray(xp.abs(y - target).mean()), xp.sign(y - target) / y.size


@on_its_device
def sigmoid_loss(logits: Array, targets: Array, *, positive_weight: Array = None) -> tuple[Array, Array]:
    """Cross-entropy of each logit with its own target from 0 to 1, for yes-or-no questions.

    A yes counts ``positive_weight`` times as much as a no. That is one number, or one for each label along axis 1.
    """
    if isinstance(targets, Checked):
        targets = targets.labels
    else:
        check_targets(to_numpy(as_numbers(targets, "targets")), as_numbers(logits, "logits").shape, positive_weight)
    (logits, yes), xp = _paired(logits, targets), array_module(logits)
    no = 1 - yes
    if positive_weight is not None:
        yes = yes * move(positive_weight, device_of(yes)).astype(yes.dtype).reshape(-1, *[1] * (yes.ndim - 2))
    tail = xp.log1p(xp.exp(-xp.abs(logits)))  # no exponent is positive, so none overflows
    log_p, log_q = xp.minimum(logits, 0) - tail, xp.minimum(-logits, 0) - tail  # of the sigmoid, and of 1 less it
    loss = -(times_log(yes, log_p) + times_log(no, log_q)).mean()
    return xp.asarray(loss), (no * xp.exp(log_p) - yes * xp.exp(log_q)) / logits.size


def _paired(y: Array, target: Array) -> tuple[Array, Array]:
    y, target = as_floats(y, "y"), as_numbers(target, "target")
    check_shape(target.shape, y.shape)
    return y, move(target, device_of(y)).astype(y.dtype, copy=False)
