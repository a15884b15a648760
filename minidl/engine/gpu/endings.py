"""What follows a product, in one launch each way: the bias, a MaxPool and a ReLU."""

from collections.abc import Callable

import numpy as np

from ...backend import Array
from ...layers.tensors import Parameter
from ..geometry import Grid
from .kernels import as_images, elementwise, empty, floor_for, two_sums

_finish = elementwise("finish", "float32 x, float32 bias, float32 floor", "float32 y", "y = at_least(x + bias, floor)")
_gate = elementwise("gate", "float32 dy, float32 y, bool relu", "float32 dx", "dx = gated(dy, y, relu)")
_add_sums = two_sums("add_sums", "float32 dy, float32 factor", "T grad", "dy * factor", "grad += a.first")

_pool = elementwise(
    "pool", "raw float32 x, float32 bias, float32 floor", "float32 y, int32 winner",
    """
    float best = 0;
    int tap = -1;
    for (int u = 0; u < rows.kernel; u++) for (int v = 0; v < cols.kernel; v++) {
        int row = rows.pixel(here[2], u), col = cols.pixel(here[3], v);
        if (row < 0 || row >= x.shape()[2] || col < 0 || col >= x.shape()[3]) continue;
        float pixel = at(x, here[0], here[1], row, col);
        if (tap < 0 || (best == best && !(pixel <= best))) best = pixel, tap = u * cols.kernel + v;  // or the first NaN
    }
    y = at_least(best + bias, floor), winner = tap;
    """,
)  # fmt: skip

_unpool = elementwise(
    "unpool", "raw float32 dy, raw float32 y, raw int32 winner, bool relu", "float32 dx",
    """
    float total = 0;
    for (int u = 0; u < rows.kernel; u++) for (int v = 0; v < cols.kernel; v++) {
        int row = rows.output(here[2], u, y.shape()[2]), col = cols.output(here[3], v, y.shape()[3]);
        if (row < 0 || col < 0) continue;
        const ptrdiff_t window[] = {here[0], here[1], row, col};
        total += gated(dy[window], y[window], relu) * (winner[window] == u * cols.kernel + v);
    }
    dx = total;
    """,
)  # fmt: skip


def finish(sums: Array, bias: Array, pool: Grid | None, relu: bool) -> tuple[Array, Callable[[Array], Array]]:
    """``y`` from ``(N, C, ...)`` sums, and the way back to their gradient, which has ``C`` first in memory."""
    (samples, channels, *size), ndim = sums.shape, sums.ndim
    y = empty((samples, channels, *(pool.outputs[2 - ndim :] if pool else size)))
    bias = 0.0 if bias is None else bias.reshape(-1, *[1] * (2 if pool else ndim - 2))
    if pool:
        winners = empty(as_images(y).shape, np.int32)
        _pool(as_images(sums), bias, floor_for(relu), as_images(y), winners, axes=pool.axes)
    else:
        _finish(sums, bias, floor_for(relu), y)

    def backward(dy: Array) -> Array:
        if not (pool or relu or size):
            return dy
        dsums = empty((channels, samples, *size)).swapaxes(0, 1) if size else empty(y.shape)
        if pool:
            _unpool(as_images(dy), as_images(y), winners, relu, as_images(dsums), axes=pool.axes)
        else:
            _gate(dy, y, relu, dsums)
        return dsums

    return y, backward


def add_bias_gradient(bias: Parameter | None, dsums: Array) -> None:
    if bias is not None:
        _add_sums(dsums, 1.0, bias.grad, axis=(0, *range(2, dsums.ndim)))
