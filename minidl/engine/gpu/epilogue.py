"""What follows a product, in one launch each way: the bias, a MaxPool and an activation."""

from collections.abc import Callable

import numpy as np

from ...backend import Array
from ...layers.tensors import Parameter
from ..nodes import Context, Epilogue
from ..tracing import PASS_THROUGH
from .kernels import as_images, elementwise, empty, two_sums

_finish = elementwise("finish", "float32 x, float32 bias", "float32 z, float32 y", "y = FORMULA(z = x + bias).each[0]")
_gradient = elementwise("gradient", "float32 z, float32 y, float32 dy", "float32 dz", "dz = FORMULA(z, y, dy).each[0]")
_add_sums = two_sums("add_sums", "float32 dy, float32 factor", "T grad", "dy * factor", "grad += a.first")

_pool = elementwise(
    "pool", "raw float32 x, float32 bias, bool ranks_outputs", "float32 z, float32 y, int32 winner",
    """
    float best = 0, kept = 0;
    int tap = -1;
    for (int u = 0; u < rows.kernel; u++) for (int v = 0; v < cols.kernel; v++) {
        int row = rows.pixel(here[2], u), col = cols.pixel(here[3], v);
        if (row < 0 || row >= x.shape()[2] || col < 0 || col >= x.shape()[3]) continue;
        float pixel = at(x, here[0], here[1], row, col), rank = ranks_outputs ? FORMULA(pixel + bias).each[0] : pixel;
        bool wins = tap < 0 || (best == best && !(rank <= best));  // as the first NaN does
        if (wins) best = rank, kept = pixel, tap = u * cols.kernel + v;
    }
    winner = tap, y = FORMULA(z = kept + bias).each[0];
    """,
)  # fmt: skip

_unpool = elementwise(
    "unpool", "raw float32 z, raw float32 y, raw float32 dy, raw int32 winner", "float32 dx",
    """
    float total = 0;
    for (int u = 0; u < rows.kernel; u++) for (int v = 0; v < cols.kernel; v++) {
        int row = rows.output(here[2], u, y.shape()[2]), col = cols.output(here[3], v, y.shape()[3]);
        if (row < 0 || col < 0) continue;
        const ptrdiff_t window[] = {here[0], here[1], row, col};
        total += FORMULA(z[window], y[window], dy[window]).each[0] * (winner[window] == u * cols.kernel + v);
    }
    dx = total;
    """,
)  # fmt: skip


def finish(sums: Array, bias: Array, epilogue: Epilogue, context: Context) -> tuple[Array, Callable[[Array], Array]]:
    """``y`` from ``(N, C, ...)`` sums, and the way back to their gradient, which has ``C`` first in memory.

    The ``bias`` is ``None``, or has a number for each channel, or for each of the sums.
    """
    (samples, channels, *size), ndim, pool = sums.shape, sums.ndim, epilogue.pool
    activation = epilogue.activation(context)
    y = empty((samples, channels, *(pool.outputs[2 - ndim :] if pool else size)))
    z = empty(y.shape) if activation.keeps_x and context.backward else y  # which is then written again
    if bias is None or bias.ndim == 1:
        bias = -0.0 if bias is None else bias.reshape(-1, *[1] * (2 if pool else ndim - 2))  # adding -0 changes nothing
    using = activation.formula, activation.numbers
    if pool:
        outputs = as_images(z), as_images(y), (winners := empty(as_images(y).shape, np.int32))
        _pool(as_images(sums), bias, epilogue.ranks_outputs, *outputs, axes=pool.axes, using=using)
    else:
        _finish(sums, bias, z, y, using=using)

    def backward(dy: Array) -> Array:
        formula, numbers = activation.gradient()
        if formula is PASS_THROUGH and not (pool or size):
            return dy
        dsums = empty((channels, samples, *size)).swapaxes(0, 1) if size else empty(y.shape)
        if pool:
            _unpool(*map(as_images, (z, y, dy)), winners, as_images(dsums), axes=pool.axes, using=(formula, numbers))
        else:
            _gradient(z, y, dy, dsums, using=(formula, numbers))
        return dsums

    return y, backward


def add_bias_gradient(bias: Parameter | None, dsums: Array) -> None:
    if bias is not None:
        _add_sums(dsums, 1.0, bias.grad, axis=(0, *range(2, dsums.ndim)))
