"""The nodes of the pools."""

import math
from collections.abc import Sequence
from typing import Any

from ....backend import Array
from ....layers.pooling import MaxPool
from ....layers.tensors import Shape
from ...geometry import Grid, grid_of
from ...nodes import Context, Node, Result
from ..arrays import channels_last, channels_second, matching_dy
from ..kernels import pooling
from ..runtime import memory


def pool(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    return pool_on(grid, type(layer) is MaxPool) if (grid := grid_of(layer, shapes[0])) else None


def pool_on(grid: Grid, maximum: bool) -> Node:
    def run(context: Context, x: Array) -> Result:
        x = channels_last(x)
        x_shape, y = x.shape, memory.empty((len(x), *grid.outputs[2 - x.ndim :], x.shape[-1]))
        winners = memory.empty(y.shape) if maximum and context.backward else None
        pooling.forward((grid, maximum), y, winners, x)

        def backward(dy: Array, need_dx: bool) -> Array:
            pooling.backward(grid, dx := memory.empty(x_shape), matching_dy(dy, y), winners)
            return channels_second(dx)

        return Result(channels_second(y), backward)

    return Node(run)


def global_pool(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    if len(shapes[0]) < 3:
        return None
    samples, channels, *size = shapes[0]
    images = samples, math.prod(size[:-1]), size[-1], channels

    def run(context: Context, x: Array) -> Result:
        pooling.global_forward(None, y := memory.empty((samples, channels)), channels_last(x).reshape(images))

        def backward(dy: Array, need_dx: bool) -> Array:
            pooling.global_backward(None, dx := memory.empty(images), matching_dy(dy, y))
            return channels_second(dx.reshape(samples, *size, channels))

        return Result(y, backward)

    return Node(run)
