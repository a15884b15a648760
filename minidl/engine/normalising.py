"""The stand-ins for the layers that scale each channel: ``BatchNorm``, ``Scale`` and ``LayerNorm``."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backend import Array
from ..layers.activations import ReLU
from ..layers.mode import is_training
from ..layers.normalisation import BatchNorm, LayerNorm
from ..layers.scaling import Scale
from ..layers.tensors import checked_dy
from . import memory
from .arrays import channels_last, channels_second, values
from .stand_ins import Done, Purpose, is_next, matching_dy
from .switch import native


def batch_norm(layer: BatchNorm, x: Array, following: Sequence[Any], purpose: Purpose) -> Done | None:
    owned = layer.weight, layer.bias, layer.running_mean, layer.running_var
    if not (tensors := values(*((tensor, (layer.features,)) for tensor in owned))):
        return None
    layer.check_shape(x)
    (weight, bias, mean, variance), kernels = tensors, native().batch_norm
    x, relu, training = channels_last(x), is_next(following, ReLU), is_training()
    y, rows = memory.empty(x.shape), x.reshape(-1, layer.features)
    if training:
        mean, variance = np.array(kernels.statistics(rows), np.float32)
        layer.track(mean, variance, len(rows))
    mean, inverse = mean.copy(), 1 / np.sqrt(variance + layer.eps)
    gain = weight * inverse
    kernels.forward(relu, y.reshape(rows.shape), rows, mean, gain, bias)

    def backward(dy: Array, need_dx: bool) -> Array:
        gradient = [array.reshape(rows.shape) for array in (matching_dy(dy, y), y)[: 1 + relu]]
        dbias, moment = kernels.slopes(rows, mean, *gradient)
        layer.bias.grad += dbias
        layer.weight.grad += moment * inverse
        drift = (np.array([dbias, moment * inverse * inverse]) / len(rows)).astype(np.float32) if training else None
        if not need_dx:
            return None
        dx = memory.empty(x.shape)
        kernels.backward(None, dx.reshape(rows.shape), rows, mean, gain, drift, *gradient)
        return channels_second(dx)

    return Done(channels_second(y), backward, 1 + relu)


def scale(layer: Scale, x: Array, following: Sequence[Any], purpose: Purpose) -> Done | None:
    """BatchNorm's kernels, with no mean and no bias."""
    if not (tensors := values((layer.weight, (layer.features,)))) or x.shape[1] != layer.features:
        return None
    x, weight, zeros, kernels = channels_last(x), tensors[0].copy(), np.zeros_like(tensors[0]), native().batch_norm
    y, rows = memory.empty(x.shape), x.reshape(-1, layer.features)
    kernels.forward(False, y.reshape(rows.shape), rows, zeros, weight, zeros)

    def backward(dy: Array, need_dx: bool) -> Array:
        dy, dx = matching_dy(dy, y).reshape(rows.shape), memory.empty(x.shape)
        layer.weight.grad += kernels.slopes(rows, zeros, dy)[1]
        kernels.backward(None, dx.reshape(rows.shape), rows, zeros, weight, None, dy)
        return channels_second(dx)

    return Done(channels_second(y), backward)


def layer_norm(layer: LayerNorm, x: Array, following: Sequence[Any], purpose: Purpose) -> Done | None:
    axis, features, eps, kernels = layer.axis, layer.features, float(layer.eps), native().layer_norm
    tensors = values((layer.weight, (features,)), (layer.bias, (features,)))
    if not tensors or not 0 < abs(axis) < x.ndim or x.shape[axis] != features:
        return None
    x_shape, weight, bias, moved = x.shape, purpose.kept(tensors[0]), tensors[1], np.moveaxis(x, axis, -1).shape

    def as_rows(array: Array) -> Array:
        return channels_last(np.moveaxis(array, axis, 1)).reshape(-1, features)

    rows = as_rows(x)
    kernels.forward(eps, y := memory.empty(rows.shape), rows, weight, bias)

    def backward(dy: Array, need_dx: bool) -> Array:
        dx, sums = memory.empty(rows.shape), memory.empty((2, len(kernels.pieces(*rows.shape)), features))
        kernels.backward(eps, dx, sums, as_rows(checked_dy(dy, x_shape, rows)), rows, weight)
        for parameter, shares in zip((layer.weight, layer.bias), sums):
            parameter.grad += shares.sum(axis=0, dtype=np.float64)
        return np.moveaxis(dx.reshape(moved), -1, axis)

    return Done(np.moveaxis(y.reshape(moved), -1, axis), backward)
