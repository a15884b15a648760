"""From labels to what ``softmax_loss`` compares its probabilities with."""

from . import errors
from .backend import Array, array_module, on_gpu, to_numpy
from .devices import device_of, move
from .labels import Checked, check_probabilities, check_weights, weighted_mean
from .validation import as_numbers, require_int


def class_targets(logits: Array, labels: Array, smoothing: float, weights: Array, ignore: int | None) -> Array:
    """How much each class of each sample counts in the mean."""
    if isinstance(labels, Checked):
        labels = labels.labels
    else:
        check_labels(to_numpy(as_numbers(labels, "labels")), logits.shape, weights, ignore)
    labels, weights = _beside(logits, labels), None if weights is None else _beside(logits, weights)
    target = one_hot(logits, labels)
    if smoothing == 0 and weights is None and ignore is None:
        return target / (logits.size // logits.shape[1])
    return weighted_mean(target, labels, smoothing, weights, ignore)


def one_hot(logits: Array, labels: Array) -> Array:
    """Along axis 1. Labels of the logits' shape are probabilities already."""
    classes = array_module(logits).arange(logits.shape[1]).reshape(-1, *[1] * (logits.ndim - 2))
    return (labels[:, None] == classes if labels.ndim < logits.ndim else labels).astype(logits.dtype)


def check_labels(
    labels: Array, logits_shape: tuple[int, ...], weights: Array = None, ignore: int | None = None
) -> None:
    """Raise unless these host labels, and the options, suit logits of that shape."""
    if len(logits_shape) < 2 or 0 in logits_shape:
        raise ValueError(f"expected logits of shape (N, classes) or (N, classes, ...), got {logits_shape}")
    if ignore is not None:
        require_int("ignore", ignore, least=-(2**63))
    if labels.shape == (logits_shape[0], *logits_shape[2:]):
        good = (labels >= 0) & (labels < logits_shape[1]) & (labels.dtype.kind != "f" or labels == labels.round())
        good = good if ignore is None else good | (labels == ignore)
        if not good.all():
            raise errors.wrong_label(labels, ~good, logits_shape[1])
    else:
        check_probabilities(labels, logits_shape, ignore)
    if weights is not None:
        check_weights("weights", weights, [logits_shape[1:2]])


def _beside(logits: Array, array: Array) -> Array:
    return move(array, device_of(logits)) if on_gpu(logits) else to_numpy(array)
