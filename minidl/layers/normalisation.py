"""Layers that bring their input to a mean of 0 and a variance of 1, and then scale and shift it."""

import math

from ..backend import Array, array_module
from ..errors import require_channels
from ..validation import require_float, require_int
from .base import Layer
from .initial import initial
from .mode import is_training
from .tensors import Buffer, Parameter, checked_dy, checked_inputs


class BatchNorm(Layer):
    """``y = weight * (x - mean) / sqrt(variance + eps) + bias`` for each channel of ``(N, C, ...)``.

    Training uses the batch's statistics and tracks them; eval mode uses the tracked ones.
    """

    def __init__(self, features: int, *, eps: float = 1e-5, momentum: float = 0.1):
        self.features = require_int("features", features)
        self.eps, self.momentum = require_float("eps", eps), require_float("momentum", momentum, high=1)
        self.weight = Parameter(initial((self.features,), fill=1))
        self.bias = Parameter(initial((self.features,)))
        self.running_mean = Buffer(initial((self.features,)))
        self.running_var = Buffer(initial((self.features,), fill=1))

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Array, bool]]:
        x, weight, bias, mean, variance = checked_inputs(x, self.weight, self.bias, self.running_mean, self.running_var)
        self.check_shape(x)
        x, count = x.swapaxes(1, -1), x.size // self.features  # with the channels last, their statistics broadcast
        if is_training():
            mean = _sum(x) / count
            variance = _sum((x - mean) ** 2) / count
            self.track(mean, variance, count)
        deviation = array_module(x).sqrt(variance + self.eps)
        normal = (x - mean) / deviation
        return (weight * normal + bias).swapaxes(1, -1), (normal, weight / deviation, is_training())

    def backward(self, dy: Array, cache: tuple[Array, Array, bool]) -> Array:
        normal, gain, training = cache
        dy = checked_dy(dy, normal.swapaxes(1, -1).shape, normal).swapaxes(1, -1)
        dbias, dweight = _sum(dy), _sum(dy * normal)
        self.bias.grad += dbias
        self.weight.grad += dweight
        if training:  # the part of dy that would only move the batch's mean or variance has no effect
            dy = dy - (dbias + dweight * normal) / (dy.size // self.features)
        return (gain * dy).swapaxes(1, -1)

    def check_shape(self, x: Array) -> None:
        require_channels(x, self.features)
        if is_training() and x.size < 2 * self.features:
            raise ValueError(f"training needs more than one value a channel, got shape {x.shape}")

    def track(self, mean: Array, variance: Array, count: int) -> None:
        """Move the running values towards a batch's, unless those are NaN or infinite, which would never fade."""
        xp = array_module(mean)
        finite = xp.isfinite(variance).all()
        for running, value in (self.running_mean, mean), (self.running_var, variance * (count / (count - 1))):
            running.value += xp.where(finite, self.momentum * (value - running.value), 0)


class LayerNorm(Layer):
    """The same formula, with the mean and variance taken along one ``axis`` of each sample. It has only one mode."""

    def __init__(self, features: int, *, axis: int = -1, eps: float = 1e-5):
        self.features, self.axis = require_int("features", features), require_int("axis", axis, least=-32)
        self.eps = require_float("eps", eps)
        self.weight = Parameter(initial((self.features,), fill=1))
        self.bias = Parameter(initial((self.features,)))

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Array, Array]]:
        x, weight, bias = checked_inputs(x, self.weight, self.bias)
        if not 0 < abs(self.axis) < x.ndim or x.shape[self.axis] != self.features:
            raise ValueError(
                f"expected {self.features} features along axis {self.axis}, after the samples; got {x.shape}"
            )
        normal, deviation = _standardised(x.swapaxes(self.axis, -1), self.eps)
        return (weight * normal + bias).swapaxes(self.axis, -1), (normal, deviation, weight)

    def backward(self, dy: Array, cache: tuple[Array, Array, Array]) -> Array:
        normal, deviation, weight = cache
        dy = checked_dy(dy, normal.swapaxes(self.axis, -1).shape, normal).swapaxes(self.axis, -1)
        self.bias.grad += _sum(dy)
        self.weight.grad += _sum(dy * normal)
        return _standardised_backward(dy * weight, normal, deviation).swapaxes(self.axis, -1)


class GroupNorm(Layer):
    """The same again, over each sample's pixels and each of ``groups`` runs of its channels. It has only one mode."""

    def __init__(self, groups: int, features: int, *, eps: float = 1e-5):
        self.groups, self.features = require_int("groups", groups), require_int("features", features)
        if features % groups:
            raise ValueError(f"groups must divide the {features} features, got {groups}")
        self.eps = require_float("eps", eps)
        self.weight = Parameter(initial((self.features,), fill=1))
        self.bias = Parameter(initial((self.features,)))

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Array, Array]]:
        x, weight, bias = checked_inputs(x, self.weight, self.bias)
        require_channels(x, self.features)
        normal, deviation = _standardised(self._rows(x), self.eps)
        normal = normal.reshape(x.shape).swapaxes(1, -1)
        return (weight * normal + bias).swapaxes(1, -1), (normal, deviation, weight)

    def backward(self, dy: Array, cache: tuple[Array, Array, Array]) -> Array:
        normal, deviation, weight = cache
        dy = checked_dy(dy, normal.swapaxes(1, -1).shape, normal).swapaxes(1, -1)
        self.bias.grad += _sum(dy)
        self.weight.grad += _sum(dy * normal)
        dnormal, normal = (dy * weight).swapaxes(1, -1), normal.swapaxes(1, -1)
        return _standardised_backward(self._rows(dnormal), self._rows(normal), deviation).reshape(normal.shape)

    def _rows(self, x: Array) -> Array:
        return x.reshape(len(x), self.groups, math.prod(x.shape[1:]) // self.groups)


def _standardised(x: Array, eps: float) -> tuple[Array, Array]:
    """``x`` with a mean of 0 and a variance of 1 along its last axis, and the deviation that it was divided by."""
    centred = (x - _mean(x)).astype(x.dtype)
    deviation = array_module(x).sqrt(_mean(centred**2) + eps).astype(x.dtype)
    return centred / deviation, deviation


def _standardised_backward(dy: Array, normal: Array, deviation: Array) -> Array:
    """The part of ``dy`` that would only move the mean or the variance has no effect."""
    return (dy - _mean(dy).astype(dy.dtype) - normal * _mean(dy * normal).astype(dy.dtype)) / deviation


def _sum(x: Array) -> Array:
    """Over all axes but the last. A float32 total of a million values would lose half of its digits."""
    return x.sum(axis=tuple(range(x.ndim - 1)), dtype="float64").astype(x.dtype)


def _mean(x: Array) -> Array:
    """Along the last axis, in float64. Dividing by a small deviation would magnify float32's rounding."""
    return x.mean(axis=-1, keepdims=True, dtype="float64")
