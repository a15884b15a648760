"""The stand-in for the three convolution layers."""

from collections.abc import Sequence
from typing import Any

from ..backend import Array
from ..layers.activations import ReLU
from ..layers.pooling import MaxPool
from ..layers.tensors import Shape
from . import choice, memory, wild
from .arrays import add_gradients, channels_last, channels_second, values
from .geometry import ConvShape, Plan, grid_of
from .stand_ins import MOST_POOL_TAPS, Done, Purpose, is_next, matching_dy
from .switch import native

PLAIN_FFT = 12  # a plain FFT in float64 takes about so many times as long as the engine's


def plan_for(layer: Any, x_shape: Shape, method: str) -> Plan | None:
    grid, groups = grid_of(layer, x_shape), layer.groups
    if not grid or x_shape[1] != layer.in_channels or layer.in_channels % groups or layer.out_channels % groups:
        return None
    return choice.choose(ConvShape(x_shape[0], groups, x_shape[1] // groups, layer.out_channels // groups, grid), method)


def convolution(method: str, layer: Any, x: Array, following: Sequence[Any], purpose: Purpose) -> Done | None:
    if not (plan := plan_for(layer, x.shape, method)):
        return None
    filters = layer.out_channels
    tensors = values((layer.weight, (filters, plan.shape.channels, *plan.shape.grid.kernel)), (layer.bias, (filters,)))
    if not tensors:
        return None
    (weight, bias), x, kernels = tensors, channels_last(x), native().convolution
    guarded = method == "auto" and plan.method != "direct"
    if guarded and (safe := wild.transform_type(x, native().elementwise.peak(x))) != x.dtype:
        transformed, plan, guarded = plan, Plan(plan.shape, "direct"), False
        if safe is not None and choice.cost(plan) > PLAIN_FFT * choice.cost(transformed):
            return None
    plan = _with_ending(plan, following)

    store, key = {} if purpose.prepared is None else purpose.prepared, (id(layer), plan.method, plan.tile)
    prepared = store[key] if key in store else memory.empty(kernels.prepared_shape(plan))
    y = memory.empty((len(x), *(plan.pool or plan.shape.grid).outputs, filters))
    winners = memory.empty(y.shape) if plan.pool and purpose.training else None
    kernels.forward(plan, y, winners, x, None if key in store else weight, prepared, bias)
    store[key] = prepared

    def backward(dy: Array, need_dx: bool) -> Array:
        dy, dx = matching_dy(dy, y), memory.empty(x.shape) if need_dx else None
        too_wild = guarded and wild.is_wild_gradient(dy, native().elementwise.peak(dy))
        way = plan._replace(method="direct", tile=()) if too_wild else plan
        inputs = dy, y if plan.relu else None, winners, x, weight, prepared
        pairs = (layer.weight, weight), (layer.bias, bias)
        add_gradients(lambda *grads: kernels.backward(way, dx, *grads, *inputs), *pairs)
        return None if dx is None else channels_second(dx)

    return Done(channels_second(y), backward, 1 + bool(plan.pool) + plan.relu)


def _with_ending(plan: Plan, following: Sequence[Any]) -> Plan:
    """Take on a MaxPool and a ReLU, in either order."""
    relu, outputs = is_next(following, ReLU), plan.shape.grid.outputs
    pool = grid_of(following[relu], (1, 1, *outputs)) if is_next(following, MaxPool, relu) else None
    if pool and pool.is_tiled and pool.taps <= MOST_POOL_TAPS:
        return Plan(*plan[:3], pool, relu or is_next(following, ReLU, 1))
    return Plan(*plan[:3], None, relu)
