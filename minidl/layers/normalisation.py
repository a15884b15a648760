"""Batch normalisation."""

from ..backend import Array, array_module
from ..ops.memory import batch_first, batch_last, empty
from ..ops.pieces import in_runs
from ..ops.products import channel_sums
from ..validation import whole
from .base import Layer
from .mode import is_training
from .tensors import Buffer, Parameter, Shape, initial, operands, upstream

EPSILON, MOMENTUM = 1e-5, 0.1  # PyTorch's


class BatchNorm(Layer):
    """``y = weight * (x - mean) / sqrt(variance + 1e-5) + bias`` for each channel of ``(N, C)`` or ``(N, C, H, W)``.

    Training uses the batch's statistics and tracks them; eval mode uses the tracked ones. Each channel is one row of a
    matrix, and a few rows go through every pass while they are in the cache.
    """

    def __init__(self, features: int):
        self.features = whole("features", features)
        self.weight = Parameter(initial((self.features,), fill=1))
        self.bias = Parameter(initial((self.features,)))
        self.running_mean = Buffer(initial((self.features,)))
        self.running_var = Buffer(initial((self.features,), fill=1))

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Array, Array, Shape, bool]]:
        x, weight, bias, mean, variance = operands(x, self.weight, self.bias, self.running_mean, self.running_var)
        if x.ndim not in (2, 4) or x.shape[1] != self.features:
            raise ValueError(f"expected shape (N, {self.features}) or (N, {self.features}, H, W), got {x.shape}")
        xp, training, rows = array_module(x), is_training(), _rows(x)
        count = rows.shape[1]
        if training and count < 2:
            raise ValueError(f"training needs more than one value a channel, got shape {x.shape}")
        mean, variance = mean.copy(), variance.copy()
        y = empty(rows.shape, x)

        def work(run: slice) -> None:
            if training:
                mean[run] = channel_sums(rows[run]) / count
            part = xp.subtract(rows[run], mean[run, None], out=y[run])  # each step overwrites the last
            if training:
                variance[run] = _row_dots(part, part) / count
            part *= (weight[run] / xp.sqrt(variance[run] + EPSILON))[:, None]
            part += bias[run, None]

        in_runs(x, work, self.features, 2 * x.nbytes)
        if training:
            usable = xp.isfinite(variance).all()  # one batch with a NaN would spoil the running values for good
            for running, value in (self.running_mean, mean), (self.running_var, variance * (count / (count - 1))):
                running.value += MOMENTUM * xp.where(usable, value - running.value, 0)
        return _samples(y, x.shape), (rows, mean, 1 / xp.sqrt(variance + EPSILON), x.shape, training)

    def backward(self, dy: Array, cache: tuple[Array, Array, Array, Shape, bool]) -> Array:
        rows, mean, inverse_std, shape, training = cache
        xp, dy, count = array_module(rows), _rows(upstream(dy, shape, rows)), rows.shape[1]
        gain = (self.weight.value * inverse_std).astype(dy.dtype, copy=False)
        dx = empty(dy.shape, dy)

        def work(run: slice) -> None:
            centred = xp.subtract(rows[run], mean[run, None], out=dx[run])  # as scratch, until the last line
            dbias, dweight = channel_sums(dy[run]), _row_dots(dy[run], centred) * inverse_std[run]
            self.bias.grad[run] += dbias
            self.weight.grad[run] += dweight
            passed = dy[run]
            if training:  # the part of dy that would only move the batch's mean or variance has no effect
                passed = xp.multiply(centred, (-dweight * inverse_std[run] / count)[:, None], out=dx[run])
                passed += dy[run]
                passed -= (dbias / count)[:, None]
            xp.multiply(passed, gain[run, None], out=dx[run])

        in_runs(dy, work, self.features, 2 * dy.nbytes)
        return _samples(dx, shape)


def _rows(x: Array) -> Array:
    return array_module(x).ascontiguousarray(batch_last(x)).reshape(x.shape[1], x.size // x.shape[1])


def _samples(rows: Array, shape: Shape) -> Array:
    return batch_first(rows.reshape(*shape[1:], shape[0]))


def _row_dots(a: Array, b: Array) -> Array:
    return (a[:, None, :] @ b[:, :, None])[:, 0, 0]
