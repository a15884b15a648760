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
from ..kernels.elementwise import copy, pieces
from ..kernels.formulas import apply_to_all, as_array
from ..kernels.functions import exp
from ..kernels.sweeps import sweep
from ..runtime import memory
from ..runtime.llvm import LANES, Floats, Vector, helper, kernel
from ..runtime.programs import in_parallel, program, record, scratch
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


def _greatest(arguments: Any) -> None:
    rows, classes, values, places, tops = arguments[0]
    for row in range(rows):
        best, top = 0, values[row * classes]
        for c in range(classes):
            if values[row * classes + c] > top:
                best, top = c, values[row * classes + c]
        places[row], tops[row] = best, top


@sweep
def _shifted_exp(logit: Vector, top: Vector) -> Vector:
    return exp(logit - top)


def _rows(arguments: Any) -> None:
    """``gradient`` comes with the exponentials, and ``right`` with each row's best class. A label of -1 is ignored."""
    rows, classes, soft, losses, right, gradient, logits, shares, labels, tops, weights, numbers = arguments[0]
    smoothing, scale = numbers[0], numbers[1]
    for row in range(rows):
        first, label, total, loss, mass = row * classes, int(labels[row]), 0.0, 0.0, 0.0
        low, high = (0, classes) if soft or smoothing else (max(label, 0), min(label + 1, classes))  # with a target
        for c in range(classes):
            total += gradient[first + c]
        log_total = tops[row] + math.log(total)
        for c in range(low, high):
            target = _target(shares[first + c] if soft else c == label, smoothing, classes, weights[c], label)
            loss += target * (log_total - logits[first + c]) if target else 0  # a class masked by -inf adds nothing
            mass += target
        gain = np.float32(scale * mass / total)
        for c in range(classes):
            gradient[first + c] *= gain
        for c in range(low, high):
            gradient[first + c] -= scale * _target(
                shares[first + c] if soft else c == label, smoothing, classes, weights[c], label
            )
        losses[row], right[row] = loss, right[row] == label


@helper
def _target(share: float, smoothing: float, classes: int, weight: float, label: int) -> float:
    return ((1 - smoothing) * share + smoothing / classes) * weight * (label >= 0)


@functools.cache
def _kernels() -> tuple[Any, Any]:
    return kernel(_greatest, [[(int, int, *[Floats] * 3)]]), kernel(_rows, [[(int, int, int, *[Floats] * 9)]])


@program
def _cross_entropy(_: None, each: Array, gradient: Array, logits: Array, labels: Array, *options: Array) -> None:
    (rows, classes), soft = logits.reshape(-1, logits.shape[-1]).shape, labels.shape == logits.shape
    for some in in_parallel(pieces(rows, 16 * logits.size)):
        losses, right, dy, y, given = (array.reshape(rows, -1)[some] for array in (*each, gradient, logits, labels))
        (tops, likeliest), (greatest, finish) = scratch("rows", (2, len(y), 1)), _kernels()
        if soft:
            record(greatest, *y.shape, given, likeliest, tops)
        record(greatest, *y.shape, y, right, tops)
        if classes < 2 * LANES:  # then a row would leave most of a vector idle
            copy(tops, out=dy)
        _shifted_exp(y, dy if classes < 2 * LANES else tops, out=dy)
        record(finish, *y.shape, soft, losses, right, dy, y, given, likeliest if soft else given, tops, *options)


LOSSES: dict[Any, Callable[..., Added]] = {
    softmax_loss: _softmax,
    plain.mse_loss: functools.partial(_by_formula, plain.squared_error),
    plain.l1_loss: functools.partial(_by_formula, plain.absolute_error),
    plain.sigmoid_loss: functools.partial(_by_formula, plain.binary_cross_entropy),
}
