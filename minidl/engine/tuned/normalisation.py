"""Batch normalisation of a matrix with a row for each channel. A few rows go through every pass while in the cache."""

import numpy as np

from ...backend import Array
from ...layers.normalisation import EPSILON
from .memory import empty
from .pieces import in_runs
from .products import channel_sums


def forward(rows: Array, weight: Array, bias: Array, mean: Array, variance: Array, training: bool) -> Array:
    """In training, it first fills ``mean`` and ``variance`` with the batch's own."""
    y, count = empty(rows.shape, rows), rows.shape[1]

    def work(run: slice) -> None:
        if training:
            mean[run] = channel_sums(rows[run]) / count
        part = np.subtract(rows[run], mean[run, None], out=y[run])  # each step overwrites the last
        if training:
            variance[run] = _row_dots(part, part) / count
        part *= (weight[run] / np.sqrt(variance[run] + EPSILON))[:, None]
        part += bias[run, None]

    in_runs(work, len(rows), 2 * rows.nbytes)
    return y


def backward(dy: Array, rows: Array, weight: Array, mean: Array, inverse_std: Array, training: bool) -> list[Array]:
    """``[dx, dweight, dbias]``."""
    dx, (dweight, dbias), count = empty(dy.shape, dy), np.empty((2, len(dy)), dy.dtype), rows.shape[1]
    gain = (weight * inverse_std).astype(dy.dtype, copy=False)

    def work(run: slice) -> None:
        centred = np.subtract(rows[run], mean[run, None], out=dx[run])  # as scratch, until the last line
        dbias[run], dweight[run] = channel_sums(dy[run]), _row_dots(dy[run], centred) * inverse_std[run]
        passed = dy[run]
        if training:
            passed = np.multiply(centred, (-dweight[run] * inverse_std[run] / count)[:, None], out=dx[run])
            passed += dy[run]
            passed -= (dbias[run] / count)[:, None]
        np.multiply(passed, gain[run, None], out=dx[run])

    in_runs(work, len(dy), 2 * dy.nbytes)
    return [dx, dweight, dbias]


def _row_dots(a: Array, b: Array) -> Array:
    return (a[:, None, :] @ b[:, :, None])[:, 0, 0]
