"""Cross-entropy, its gradient, and the running totals of the loss and of the right answers, in two launches."""

from typing import Any

import numpy as np

from ...backend import Array, array_module, on_gpu
from ...validation import require_float
from .kernels import elementwise, empty, two_sums

MOST_CLASSES = 2048  # one thread takes a whole row

_rows = elementwise(
    "softmax", "raw float32 logits, T label, float32 smoothing", "float32 loss, bool right, raw float32 gradient",
    """
    int classes = logits.shape()[1], best = 0;
    for (int c = 1; c < classes; c++) best = at(logits, here[0], c) > at(logits, here[0], best) ? c : best;
    float top = at(logits, here[0], best), total = 0, sum = 0;
    for (int c = 0; c < classes; c++) total += exp(at(logits, here[0], c) - top);
    for (int c = 0; c < classes; c++) {
        const ptrdiff_t place[] = {here[0], c};
        float log_p = logits[place] - top - log(total), target = (1 - smoothing) * (c == label) + smoothing / classes;
        if (target > 0) sum -= target * log_p;  // a class masked by -inf adds nothing
        gradient[place] = (exp(log_p) - target) / _ind.size();
    }
    loss = sum, right = best == label;
    """,
)  # fmt: skip

_add_up = two_sums(
    "add_up", "float32 loss, bool right", "float64 total_loss, float64 total_right",
    "loss, right", "total_loss += a.first, total_right += a.second",
)  # fmt: skip


def add_loss(
    logits: Array, labels: Array, totals: tuple[Any, Any], *, label_smoothing: float = 0, **options: Any
) -> tuple[Array, Array, Array] | None:
    """The gradient, and the two ``totals`` with this batch added; or ``None`` if the GPU's kernel does not apply."""
    usual = logits.ndim == 2 and 1 < logits.shape[1] <= MOST_CLASSES and not options
    if not (usual and labels.shape == logits.shape[:1] and labels.dtype.kind in "iu"):
        return None
    losses, right, gradient = empty(labels.shape), empty(labels.shape, bool), empty(logits.shape)
    _rows(logits, labels, require_float("label_smoothing", label_smoothing, high=1), losses, right, gradient)
    xp = array_module(logits)
    loss, count = (a.astype(np.float64, copy=False) if on_gpu(a) else xp.full((), a, np.float64) for a in totals)
    _add_up(losses, right, loss, count)
    return gradient, loss, count
