"""The losses. Each gives the gradient, and the totals of the loss and of the right answers with this batch added."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .... import elementwise_losses as plain
from ....backend import Array
from ....labels import label_count
from ....losses import softmax_loss
from ....validation import require_float
from ...tracing import traced
from ..arrays import as_given, channels_last, channels_second, laid_out, lies_last
from ..kernels.elementwise import pieces
from ..kernels.formulas import apply_to_all, as_array
from ..runtime import memory
from ..runtime.llvm import Floats, helper, kernel
from ..runtime.programs import in_parallel, program, record
from .activations import by_channel

Added = tuple[Array, Any, Any] | None


def _by_formula(loss: Callable[..., Any], y: Array, target: Array, totals: Any, positive_weight: Array = None) -> Added:
    def everything(y: Any, target: Any, *weight: Any) -> list[Any]:
        right = [((y > 0) == (target > 0.5)).astype(np.float32)] if loss is plain.binary_cross_entropy else []
        return [*loss(count, y, target, *weight), *right]

    if target.shape != y.shape:
        return None
    last, count = lies_last(y), y.size
    inputs = [laid_out(y, last), laid_out(target.astype(np.float32, copy=False), last)]
    inputs += [] if positive_weight is None else [by_channel(positive_weight, y.ndim, last)]
    formula, numbers = traced(everything, len(inputs))
    each, gradient, *right = outputs = [memory.empty(inputs[0].shape) for _ in formula.outputs]
    apply_to_all(formula, as_array(numbers), *outputs, *inputs)
    total = totals[0] + float(each.mean()) * len(y)
    return as_given(gradient, last), total, totals[1] + sum(np.count_nonzero(array != 0) for array in right)


def _softmax(
    y: Array, labels: Array, totals: Any, label_smoothing: float = 0, weights: Array = None, ignore: int | None = None
) -> Added:
    if y.ndim < 2 or labels.shape not in (y.shape, (len(y), *y.shape[2:])):
        return None
    count, logits = label_count(y, labels, weights, ignore), channels_last(y)
    numbers = as_array([require_float("label_smoothing", label_smoothing, high=1), 1 / float(count) if count else 0])
    if labels.ndim == y.ndim:
        labels = channels_last(labels.astype(np.float32, copy=False))
    else:
        labels = np.ascontiguousarray(labels if ignore is None else np.where(labels == ignore, -1.0, labels), "f")
    weights = np.ones(y.shape[1], np.float32) if weights is None else np.array(weights, np.float32).reshape(y.shape[1])
    each, gradient = memory.empty((2, logits.size // len(weights))), memory.empty(logits.shape)
    _cross_entropy(None, each, gradient, logits, labels, weights, numbers)
    loss, right = each.sum(axis=1, dtype=np.float64).tolist()
    return channels_second(gradient), totals[0] + loss, totals[1] + round(right)


def _rows(arguments: Any) -> None:
    """Labels are class numbers, with -1 for one to ignore; or if ``soft``, probabilities."""
    rows, classes, soft, losses, right, gradient, logits, labels, weights, numbers = arguments[0]
    smoothing, scale = numbers[0], numbers[1]
    for row in range(rows):
        first, best, label = row * classes, 0, 0 if soft else int(labels[row])
        for c in range(classes):
            best = c if logits[first + c] > logits[first + best] else best
            label = c if soft and labels[first + c] > labels[first + label] else label
        top, total, loss, mass = logits[first + best], 0.0, 0.0, 0.0
        for i in range(first, first + classes):
            gradient[i] = math.exp(logits[i] - top)
            total += gradient[i]
        log_total = top + math.log(total)
        for c in range(classes):
            target = _target(labels[first + c] if soft else c == label, smoothing, classes, weights[c], label)
            loss += target * (log_total - logits[first + c]) if target else 0  # a class masked by -inf adds nothing
            mass += target
        for c in range(classes):
            target = _target(labels[first + c] if soft else c == label, smoothing, classes, weights[c], label)
            gradient[first + c] = (gradient[first + c] * (mass / total) - target) * scale
        losses[row], right[row] = loss, best == label


@helper
def _target(share: float, smoothing: float, classes: int, weight: float, label: int) -> float:
    return ((1 - smoothing) * share + smoothing / classes) * weight * (label >= 0)


@functools.cache
def _kernel() -> Any:
    return kernel(_rows, [[(int, int, int, *[Floats] * 7)]])


@program
def _cross_entropy(_: None, each: Array, gradient: Array, logits: Array, labels: Array, *options: Array) -> None:
    (rows, classes), soft = logits.reshape(-1, logits.shape[-1]).shape, labels.shape == logits.shape
    for some in in_parallel(pieces(rows, 16 * logits.size)):
        arrays = (array.reshape(rows, -1)[some] for array in (*each, gradient, logits, labels))
        record(_kernel(), some.stop - some.start, classes, soft, *arrays, *options)


LOSSES: dict[Any, Callable[..., Added]] = {
    softmax_loss: _softmax,
    plain.mse_loss: functools.partial(_by_formula, plain.squared_error),
    plain.l1_loss: functools.partial(_by_formula, plain.absolute_error),
    plain.sigmoid_loss: functools.partial(_by_formula, plain.binary_cross_entropy),
}
