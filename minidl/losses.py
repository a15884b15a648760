"""Losses. Each returns the mean loss as a 0-d array, and its gradient."""

import numpy as np

from .backend import Array, array_module, device_of, move, on_its_device, to_numpy
from .validation import as_floats, as_numbers, require_float, require_int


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
    xp, classes, by_class = array_module(logits), logits.shape[1], (-1, *[1] * (logits.ndim - 2))
    numbered = labels.ndim < logits.ndim
    target = (labels[:, None] == xp.arange(classes).reshape(by_class) if numbered else labels).astype(logits.dtype)
    if smoothing := require_float("label_smoothing", label_smoothing, high=1):
        target = target * (1 - smoothing) + smoothing / classes
    if weights is not None:
        target = target * weights.astype(logits.dtype).reshape(by_class)
    if ignore is not None:
        target = target * (labels != ignore)[:, None]
    log_p, count = _log_softmax(logits, 1), label_count(logits, labels, weights, ignore)
    if weights is not None:  # smoothing gives weight to a batch whose own labels have none
        target = target * (count > np.finfo(logits.dtype).tiny)
    loss = _times_log(target, log_p).sum() / -count
    return xp.asarray(loss), (xp.exp(log_p) * target.sum(axis=1, keepdims=True) - target) / count


def label_count(logits: Array, labels: Array, weights: Array = None, ignore: int | None = None) -> Array:
    """What the mean is over: the labels that count, each by its class's weight. If none does, the loss is 0."""
    if labels.ndim == logits.ndim or (weights is None and ignore is None):
        return logits.size // logits.shape[1]
    each = 1 if weights is None else weights[labels.astype("int64").clip(0, len(weights) - 1)]
    count = (each * (labels != (-1 if ignore is None else ignore))).sum().astype(logits.dtype)
    return array_module(logits).maximum(count, np.finfo(logits.dtype).tiny)


def check_labels(
    labels: Array, logits_shape: tuple[int, ...], weights: Array = None, ignore: int | None = None
) -> None:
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


def check_targets(targets: Array, logits_shape: tuple[int, ...], positive_weight: Array = None) -> None:
    """Raise unless these host targets, and the option, suit logits of that shape."""
    _check_shape(targets.shape, logits_shape)
    if not (good := (targets >= 0) & (targets <= 1)).all():
        raise ValueError(f"targets must be from 0 to 1, got {targets[~good][0]}")
    if positive_weight is not None:
        _check_weights("positive_weight", positive_weight, [(), logits_shape[1:2]])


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
    _check_shape(target.shape, y.shape)
    return y - move(target, device_of(y)).astype(y.dtype, copy=False)


def _check_shape(target: tuple[int, ...], output: tuple[int, ...]) -> None:
    """Broadcasting ``(N,)`` against ``(N, 1)`` would compare every output with every target."""
    if target != output or 0 in output:
        hint = ": give the targets that axis, as in y[:, None]" if output == (*target[:1], 1, *target[1:]) else ""
        raise ValueError(f"expected a target of the output's shape {output}, not empty, got {target}{hint}")


def _check_weights(name: str, weights: Array, shapes: list[tuple[int, ...]]) -> None:
    weights = as_numbers(to_numpy(weights), name)
    if weights.shape not in shapes or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"{name} must be finite numbers from 0 up, of shape {shapes[-1]}, got {weights}")


def _times_log(target: Array, log_p: Array) -> Array:
    """An answer that is masked by an infinite logit adds nothing, unless it is the right one."""
    return target * array_module(log_p).where(target == 0, target, log_p)


def _log_softmax(logits: Array, axis: int) -> Array:
    xp = array_module(logits)
    shifted = logits - logits.max(axis=axis, keepdims=True)  # so that exp cannot overflow
    return shifted - xp.log(xp.exp(shifted).sum(axis=axis, keepdims=True))
