"""The loss of a classifier. Like every loss, it returns the mean loss as a 0-d array, and its gradient."""

from .backend import Array, array_module, device_for
from .targets import class_targets
from .validation import as_floats


def softmax_loss(
    logits: Array, labels: Array, *, label_smoothing: float = 0, weights: Array = None, ignore: int | None = None
) -> tuple[Array, Array]:
    """Cross-entropy of ``(N, classes, ...)`` logits with ``(N, ...)`` class numbers, or with probabilities."""
    with device_for(logits):
        logits, xp = as_floats(logits, "logits"), array_module(logits)
        target = class_targets(logits, labels, label_smoothing, weights, ignore)  # onehot / N, without those options
        log_p = log_softmax(logits, axis=1)
        gradient = xp.exp(log_p) * target.sum(axis=1, keepdims=True) - target  # (p - onehot) / N
        return xp.asarray(-times_log(target, log_p).sum()), gradient


def softmax(logits: Array, axis: int = -1) -> Array:
    """Probabilities along an axis."""
    with device_for(logits):
        return array_module(logits).exp(log_softmax(as_floats(logits, "logits"), axis))


def log_softmax(logits: Array, axis: int) -> Array:
    xp = array_module(logits)
    shifted = logits - logits.max(axis=axis, keepdims=True)  # so that exp cannot overflow
    return shifted - xp.log(xp.exp(shifted).sum(axis=axis, keepdims=True))


def times_log(target: Array, log_p: Array) -> Array:
    """An answer that is masked by an infinite logit adds nothing, unless it is the right one."""
    return target * array_module(log_p).where(target == 0, target, log_p)
