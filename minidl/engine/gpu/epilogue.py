"""What follows a product, in one launch each way: the bias, a MaxPool and an activation."""

from collections.abc import Callable

import numpy as np

from ...backend import Array
from ...layers.tensors import Parameter
from ..nodes import Context, Epilogue
from ..tracing import PASS_THROUGH
from .kernels import channel_sums, elementwise, empty

_finish = elementwise("finish", "float32 x, float32 bias", "float32 z, float32 y", "y = FORMULA(z = x + bias).each[0]")
_gradient = elementwise("gradient", "float32 z, float32 y, float32 dy", "float32 dz", "dz = FORMULA(z, y, dy).each[0]")
_add_sums = channel_sums("add_sums", "dy", "", "T grad", "dy", "grad += a.first")

_pool = elementwise(
    "pool", "raw float32 x, float32 bias, bool ranks_outputs", "float32 z, float32 y, int32 winner",
    """
    float best = 0, kept = 0;
    int first = -1;
    for (int tap = 0; tap < TAPS; tap++) {
        ptrdiff_t place[2 + RANK] = {here[0], here[1]};
        if (!window.pixel(&here[2], tap, x.shape() + 2, place + 2)) continue;
        float pixel = x[place], rank = ranks_outputs ? FORMULA(pixel + bias).each[0] : pixel;
        bool wins = first < 0 || (best == best && !(rank <= best));  // as the first NaN does
        if (wins) best = rank, kept = pixel, first = tap;
    }
    winner = first, y = FORMULA(z = kept + bias).each[0];
    """,
)  # fmt: skip

_unpool = elementwise(
    "unpool", "raw float32 z, raw float32 y, raw float32 dy, raw int32 winner", "float32 dx",
    """
    float total = 0;
    for (int tap = 0; tap < TAPS; tap++) {
        ptrdiff_t place[2 + RANK] = {here[0], here[1]};
        if (window.output(&here[2], tap, y.shape() + 2, place + 2))
            total += FORMULA(z[place], y[place], dy[place]).each[0] * (winner[place] == tap);
    }
    dx = total;
    """,
)  # fmt: skip


def finish(sums: Array, bias: Array, epilogue: Epilogue, context: Context) -> tuple[Array, Callable[[Array], Array]]:
    """``y`` from ``(N, C, ...)`` sums, and the way back to their gradient, which has ``C`` first in memory.

    The ``bias`` is ``None``, or has a number for each channel, or for each of the sums.
    """
    (samples, channels, *size), pool = sums.shape, epilogue.pool
    activation = epilogue.activation(context)
    y = empty((samples, channels, *(pool.outputs if pool else size)))
    z = empty(y.shape) if activation.keeps_x and context.backward else y  # which is then written again
    if bias is None or bias.ndim == 1:
        bias = -0.0 if bias is None else bias.reshape(-1, *[1] * len(size))  # adding -0 changes nothing
    using = activation.formula, activation.numbers
    if pool:
        winners = empty(y.shape, np.int32)
        _pool(sums, bias, epilogue.ranks_outputs, z, y, winners, axes=pool.axes, using=using)
    else:
        _finish(sums, bias, z, y, using=using)

    def backward(dy: Array) -> Array:
        formula, numbers = activation.gradient()
        if formula is PASS_THROUGH and not (pool or size):
            return dy
        dsums = empty((channels, samples, *size)).swapaxes(0, 1) if size else empty(y.shape)
        if pool:
            _unpool(z, y, dy, winners, dsums, axes=pool.axes, using=(formula, numbers))
        else:
            _gradient(z, y, dy, dsums, using=(formula, numbers))
        return dsums

    return y, backward


def add_bias_gradient(bias: Parameter | None, dsums: Array) -> None:
    if bias is not None:
        _add_sums(dsums, bias.grad)
