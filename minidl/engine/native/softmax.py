"""Cross-entropy and its gradient, a row at a time."""

import functools
import math
from typing import Any

from ...backend import Array
from .elementwise import pieces
from .llvm import Floats, kernel
from .programs import constant, in_parallel, program, record


def _rows(arguments: Any) -> None:
    rows, classes, samples, losses, gradient, logits, labels, smoothing = arguments[0]
    for row in range(rows):
        first, top, total, loss = row * classes, -math.inf, 0.0, 0.0
        for i in range(first, first + classes):
            top = logits[i] if logits[i] > top else top
        for i in range(first, first + classes):
            gradient[i] = math.exp(logits[i] - top)
            total += gradient[i]
        log_total = top + math.log(total)
        for i in range(first, first + classes):
            target = (1 - smoothing[0]) * (i - first == labels[row]) + smoothing[0] / classes
            loss += target * (log_total - logits[i]) if target else 0  # a class masked by -inf adds nothing
            gradient[i] = (gradient[i] / total - target) / samples
        losses[row] = loss


@functools.cache
def _kernel() -> Any:
    return kernel(_rows, [[(int, int, int, Floats, Floats, Floats, Floats, Floats)]])


@program
def cross_entropy(smoothing: float, losses: Array, gradient: Array, logits: Array, labels: Array) -> None:
    samples, classes = logits.shape
    for rows in in_parallel(pieces(samples, 16 * logits.size)):
        arrays = (array[rows] for array in (losses, gradient, logits, labels))
        record(_kernel(), rows.stop - rows.start, classes, samples, *arrays, constant([smoothing]))
