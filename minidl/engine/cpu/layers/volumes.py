"""Convolutions and pools of volumes, ``(N, C, D, H, W)``, by those of images.

Each slice of a convolution's output is an image's convolution, whose channels are those of all the slices in its
window. A pool takes each slice by itself, and then runs along the depth.
"""

import copy
import itertools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from ....backend import Array
from ....layers.branches import Residual
from ....layers.pooling import MaxPool
from ....layers.tensors import Shape
from ....layers.windows import Axis
from ...geometry import Grid
from ...nodes import Context, Node, Result
from ..arrays import add_gradients, channels_last, channels_second, matching_dy, values
from ..kernels import elementwise
from ..runtime import memory
from ..runtime.programs import in_parallel, program
from .convolution import convolution as of_images
from .copies import Pairs, copy_pairs
from .pooling import pool as pool_of_images
from .pooling import pool_on


def _shaped(x: Array, *shape: int) -> Array:
    """The same pixels in another arrangement. The ``shape`` has no channels."""
    return channels_second(channels_last(x).reshape(*shape, x.shape[1]))


def _for_slices(layer: Any) -> Any:
    """A copy of a convolution or a pool, without its first axis."""
    flat, window = copy.copy(layer), layer.window
    padding = "same" if layer.padding == "same" else [side for side, _ in window.padding[1:]]
    vars(flat).update(kernel_size=window.kernel[1:], stride=window.stride[1:], dilation=window.dilation[1:])
    vars(flat).update(padding=padding)
    return flat


def convolution(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    if len(shapes[0]) != 5:
        return of_images(layer, shapes, following)
    window, (samples, channels, *size), flat = layer.window, shapes[0], _for_slices(layer)
    y_shape, depth = layer.output_shape(shapes[0], window), window.axes[0]
    slices, flat.in_channels = y_shape[2], depth.kernel * channels
    fused = list(itertools.takewhile(lambda each: not isinstance(each, MaxPool | Residual), following))
    pools = [each for each in following[len(fused) :][:1] if isinstance(each, MaxPool) and len(each.window.axes) == 3]
    flat_x_shape = samples * slices, flat.in_channels, *size[1:]
    if not (node := of_images(flat, [flat_x_shape], [*fused, *map(_for_slices, pools)])):
        return None
    weight_shape, how = layer.weight_shape(window), (depth, layer.groups)
    flat_shape = weight_shape[0], weight_shape[1] * depth.kernel, *weight_shape[3:]

    def run(context: Context, x: Array) -> Result | None:
        if not (tensors := values((layer.weight, weight_shape))):
            return None
        x, stacked = channels_last(x), memory.empty((samples, slices, *size[1:], flat.in_channels))
        copy_pairs((_stacked, how, False, True), stacked, x)
        weight = SimpleNamespace(value=memory.empty(flat_shape), grad=memory.empty(flat_shape))
        _move_weights(False, weight.value, tensors[0], weight.grad)
        own = SimpleNamespace(**vars(layer) | {"weight": weight})
        if not (result := node.run(context, channels_second(stacked.reshape(-1, *stacked.shape[2:])), layer=own)):
            return None
        outputs = result.y.shape[2:]
        y = _shaped(result.y, samples, slices, *outputs)

        def backward(dy: Array, need_dx: bool) -> Array:
            dy = channels_second(matching_dy(dy, channels_last(y)))
            dstacked = result.backward(_shaped(dy, -1, *outputs), need_dx)
            add_gradients(lambda grad: _move_weights(True, None, grad, weight.grad), (layer.weight, tensors[0]))
            if not need_dx:
                return None
            dstacked, dx = channels_last(dstacked).reshape(stacked.shape), memory.empty(x.shape)
            copy_pairs((_stacked, how, True, True), dstacked, dx)
            return channels_second(dx)

        return Result(y, backward)

    pooled = node.layers > 1 + len(fused)  # whether the epilogue has pooled each slice
    return node._replace(run=_then_along_depth(run, pools[0], y_shape) if pooled else run)


def _stacked(how: tuple[Axis, int], stacked: Array, x: Array) -> Pairs:
    """Within each group, the channels of a window's first slice come first."""
    (depth, groups), slices = how, stacked.shape[1]
    stacked, x = stacked.reshape(*stacked.shape[:4], groups, depth.kernel, -1), x.reshape(*x.shape[:4], groups, -1)
    for tap in range(depth.kernel):
        start = tap * depth.dilation - depth.before
        if real := [i for i in range(slices) if 0 <= start + i * depth.stride < x.shape[1]]:
            sources = x[:, start + real[0] * depth.stride :: depth.stride][:, : len(real)]
            yield stacked[:, real[0] : real[-1] + 1, ..., tap, :], sources


@program
def _move_weights(back: bool, flat: Array, volume: Array, flat_grad: Array) -> None:
    """From ``(F, C, kd, kh, kw)`` to ``(F, kd * C, kh, kw)``, or a gradient ``back``. Both zero the ``flat_grad``."""
    for some in in_parallel(elementwise.pieces(len(volume), volume.size)):
        turned = volume[some].swapaxes(1, 2)
        if back:
            elementwise.copy(flat_grad[some].reshape(turned.shape), out=turned, add=True)
        else:
            elementwise.copy(turned, out=flat[some].reshape(turned.shape))
        elementwise.copy(0.0, out=flat_grad[some])


def pool(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    if len(shapes[0]) != 5:
        return pool_of_images(layer, shapes, following)
    (samples, _, depth, *size), (_, *outputs) = shapes[0], layer.window.output_size(shapes[0])
    across: Any = pool_of_images(_for_slices(layer), [(1, 1, *size)], ())

    def run(context: Context, x: Array) -> Result:
        y, back = across.run(context, _shaped(x, -1, *size))
        return Result(
            _shaped(y, samples, depth, *outputs),
            lambda dy, need_dx: _shaped(back(_shaped(dy, -1, *outputs), True), samples, depth, *size),
        )

    return Node(_then_along_depth(run, layer, shapes[0]))


def _then_along_depth(first: Callable[..., Result | None], layer: Any, x_shape: Shape) -> Callable[..., Result | None]:
    """The rest of a pool, of which ``first`` does each slice."""
    (samples, _, depth, *_), (slices, *outputs) = x_shape, layer.window.output_size(x_shape)
    pixels = outputs[0] * outputs[1]
    grid = Grid(layer.window.axes[0], Axis(1, 1, 1, 0, 0), (depth, pixels), (slices, pixels))
    along: Any = pool_on(grid, type(layer) is MaxPool)

    def run(context: Context, x: Array) -> Result | None:
        if not (middle := first(context, x)):
            return None
        last, along_back = along.run(context, _shaped(middle.y, samples, depth, pixels))
        y, first_back = _shaped(last, samples, slices, *outputs), middle.backward

        def backward(dy: Array, need_dx: bool) -> Array:
            dy = channels_second(matching_dy(dy, channels_last(y)))
            dmiddle = along_back(_shaped(dy, samples, slices, pixels), True)
            return first_back(_shaped(dmiddle, samples, depth, *outputs), need_dx)

        return Result(y, backward)

    return run
