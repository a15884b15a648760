"""The stand-ins for the convolution layers."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..backend import Array
from ..layers.activations import ReLU
from ..layers.pooling import MaxPool
from ..layers.tensors import Shape, checked_dy
from . import choice, memory, wild
from .arrays import add_gradients, channels_last, channels_second, values
from .geometry import Plan, conv_shape, grid_of
from .stand_ins import MOST_POOL_TAPS, Done, Purpose, is_next, matching_dy
from .switch import native


def plan_for(layer: Any, x_shape: Shape, method: str) -> Plan | None:
    return (shape := conv_shape(layer, x_shape)) and choice.choose(shape, method)


def method_for(layer: Any, x_shape: Shape, method: str) -> str | None:
    return (plan := plan_for(layer, x_shape, method)) and plan.method


def convolution(method: str, layer: Any, x: Array, following: Sequence[Any], purpose: Purpose) -> Done | None:
    if not (plan := plan_for(layer, x.shape, method)):
        return None
    filters, axes = layer.out_channels, slice(2 - x.ndim, None)  # a signal has only the second
    tensors = values(
        (layer.weight, (filters, plan.shape.channels, *plan.shape.grid.kernel[axes])), (layer.bias, (filters,))
    )
    if not tensors:
        return None
    weight, bias, kernels = purpose.kept(tensors[0]), tensors[1], native().convolution
    x, guarded = _laid_out(plan, x), method == "auto" and plan.method != "direct"
    if guarded and (safe := wild.transform_type(x, native().elementwise.peak(x))) != x.dtype:
        direct = choice.choose(plan.shape, "direct")
        if safe is not None and direct and choice.cost(direct) > 2 * choice.PLAIN_FFT * choice.cost(plan):
            return None
        return convolution("direct", layer, _as_given(plan, x), following, purpose)
    plan = _with_ending(plan, following, plan.shape.grid.outputs[axes])

    store, prepared_shape = {} if purpose.prepared is None else purpose.prepared, kernels.prepared_shape(plan)
    key = id(layer), plan.method, plan.lanes, plan.tile, prepared_shape
    prepared = store[key] if key in store else memory.empty(prepared_shape)
    size = (plan.pool or plan.shape.grid).outputs[axes]
    y = memory.empty((len(x), filters, *size) if plan.lanes == "pixels" else (len(x), *size, filters))
    winners = memory.empty(y.shape) if plan.pool and purpose.training else None
    kernels.forward(plan, y, winners, x, None if key in store and prepared.size else weight, prepared, bias)
    store[key] = prepared

    def backward(dy: Array, need_dx: bool) -> Array:
        dy = _laid_out(plan, checked_dy(dy, _as_given(plan, y).shape, y))
        way, ready = plan, prepared
        if guarded and wild.is_wild_gradient(dy, native().elementwise.peak(dy)):
            way = plan._replace(method="direct", tile=())
            ready = memory.empty(kernels.prepared_shape(way))
            kernels.prepare(way, ready, weight)
        dx, inputs = memory.empty(x.shape) if need_dx else None, (dy, y if plan.relu else None, winners, x)
        pairs = (layer.weight, weight), (layer.bias, bias)
        add_gradients(lambda *grads: kernels.backward(way, dx, *grads, *inputs, weight, ready), *pairs)
        return None if dx is None else _as_given(plan, dx)

    return Done(_as_given(plan, y), backward, 1 + bool(plan.pool) + plan.relu)


def transposed_convolution(layer: Any, x: Array, following: Sequence[Any], purpose: Purpose) -> Done | None:
    """The direct method's passes for the layer's mirror, each in the other's place."""
    shape, mirror = layer.output_shape(x.shape, layer.window), SimpleNamespace(**vars(layer), window=layer.window)
    mirror.in_channels, mirror.out_channels = layer.out_channels, layer.in_channels
    tensors = values((layer.weight, layer.weight.value.shape), (layer.bias, (layer.out_channels,)))
    if not tensors or not (plan := plan_for(mirror, shape, "direct")):
        return None
    weight, bias, kernels = purpose.kept(tensors[0]), tensors[1], native().convolution
    plan = Plan(plan.shape, "direct", "filters")
    x, y = channels_last(x), memory.empty((len(x), *shape[2:], shape[1]))
    kernels.backward(plan, y, None, None, x, None, None, None, weight, None)
    if bias is not None:
        y += bias

    def backward(dy: Array, need_dx: bool) -> Array:
        dy, dx = matching_dy(dy, y), memory.empty(x.shape)
        inputs = None, x, None, None, dy, weight, None
        add_gradients(lambda dweight: kernels.backward(plan, None, dweight, *inputs), (layer.weight, weight))
        if bias is not None:
            layer.bias.grad += dy.reshape(-1, len(bias)).sum(axis=0, dtype=np.float64)
        kernels.forward(plan, dx, None, dy, weight, memory.empty(kernels.prepared_shape(plan)), None)
        return channels_second(dx)

    return Done(channels_second(y), backward)


def _laid_out(plan: Plan, x: Array) -> Array:
    return np.ascontiguousarray(x) if plan.lanes == "pixels" else channels_last(x)


def _as_given(plan: Plan, x: Array) -> Array:
    return x if plan.lanes == "pixels" else channels_second(x)


def _with_ending(plan: Plan, following: Sequence[Any], outputs: Shape) -> Plan:
    """Take on a MaxPool and a ReLU, in either order."""
    relu = is_next(following, ReLU)
    pool = grid_of(following[relu], (1, 1, *outputs)) if is_next(following, MaxPool, relu) else None
    if pool and plan.lanes != "pixels" and pool.is_tiled and pool.taps <= MOST_POOL_TAPS:
        return plan._replace(pool=pool, relu=relu or is_next(following, ReLU, 1))
    return plan._replace(relu=True) if relu else plan
