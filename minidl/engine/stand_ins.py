"""The engine's layers. Each stands in for a plain layer during one pass, and uses that layer's tensors.

One may also do the work of the layers that follow it. It returns ``None`` for whatever it does not take, a mistake
included, and the plain layer then runs or complains.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backend import Array
from ..layers.activations import GELU, ReLU
from ..layers.affine import Affine
from ..layers.pooling import MaxPool
from ..layers.shapes import Flatten
from ..layers.tensors import checked_dy
from . import memory
from .arrays import add_gradients, channels_last, channels_second, transposed, values
from .geometry import grid_of
from .switch import native, suits

MOST_POOL_TAPS = 64  # a window's pixels are all held at once


class Done(NamedTuple):
    y: Array
    backward: Callable[[Array, bool], Array]  # from dy, and whether anyone needs dx
    layers: int = 1


class Purpose(NamedTuple):
    training: bool = True  # whether a backward pass may follow
    prepared: dict[Any, Any] | None = None  # weights in the kernels' form, if they cannot change between passes
    backward_first: bool = False  # whether backward is sure to come before the weights change
    may_decline: bool = False  # whether a small job runs plain

    def kept(self, weight: Array) -> Array:
        """For ``backward``, which must use the weights that ``forward`` did."""
        return weight.copy() if self.training and not self.backward_first else weight


def as_cache(done: Done, owner: Any) -> tuple[Array, Any]:
    """``(y, cache)``. The cache is a function that does the backward pass, and adds to its owner's gradients."""

    def cache(dy: Array, need_dx: bool) -> Array:
        return done.backward(dy, need_dx)

    vars(cache)["owner"] = owner
    return done.y, cache


def checked_cache(cache: Any, owner: Any) -> Callable[[Array, bool], Array]:
    if getattr(cache, "owner", None) is not owner:
        raise ValueError("the cache must come from this layer's own forward, and not from a copy or a plain twin")
    return cache


def is_next(following: Sequence[Any], kind: type, after: int = 0) -> bool:
    return len(following) > after and type(following[after]) is kind


def matching_dy(dy: Array, y: Array) -> Array:
    """Checked, and with the channels last as they are in ``y``."""
    return channels_last(checked_dy(dy, channels_second(y).shape, y))


def takes(layer: Any, x: Array, from_engine: bool) -> bool:
    """For a summary: whether the layer's stand-in takes float32 samples like ``x``."""
    if not all(suits(tensor.value) for tensor in layer.tensors().values()):
        return False
    if isinstance(layer, Flatten):  # which has work to do only if the channels lie last
        return from_engine and x.ndim > 2
    if not hasattr(layer, "window"):
        return True
    if hasattr(layer, "weight"):
        return x.ndim <= 4
    return (grid := grid_of(layer, x.shape)) is not None and grid.taps <= MOST_POOL_TAPS


def relu(layer: ReLU, x: Array, following: Sequence[Any], purpose: Purpose) -> Done:
    return add(x, None, relu=True)


def gelu(layer: GELU, x: Array, following: Sequence[Any], purpose: Purpose) -> Done:
    shape, (laid_out, back) = x.shape, _in_order_of(x)
    y = memory.empty((x := laid_out(x)).shape)
    native().gelu.forward(None, y, x)

    def backward(dy: Array, need_dx: bool) -> Array:
        dx = memory.empty(x.shape)
        native().gelu.backward(None, dx, laid_out(checked_dy(dy, shape, x)), x)
        return dx.transpose(back)

    return Done(y.transpose(back), backward)


def add(a: Array, b: Array | None, relu: bool) -> Done:
    """Its backward pass gives the gradient that both terms share."""
    shape, (laid_out, back) = a.shape, _in_order_of(a)
    y = memory.empty((a := laid_out(a)).shape)
    native().elementwise.add(relu, y, a, None if b is None else laid_out(b))

    def backward(dy: Array, need_dx: bool) -> Array:
        dx = dy = laid_out(checked_dy(dy, shape, y))
        if relu:
            dx = memory.empty(y.shape)
            native().elementwise.relu_backward(None, dx, dy, y)
        return dx.transpose(back)

    return Done(y.transpose(back), backward)


def _in_order_of(x: Array) -> tuple[Callable[[Array], Array], list[int]]:
    """A function that lays arrays out as ``x`` is in memory, and the axes that turn them back."""
    order = sorted(range(x.ndim), key=lambda axis: -x.strides[axis])
    return lambda array: np.ascontiguousarray(array.transpose(order)), sorted(range(x.ndim), key=order.__getitem__)


def flatten(layer: Any, x: Array, following: Sequence[Any], purpose: Purpose) -> Done | None:
    if x.ndim < 3 or x.flags.c_contiguous or x.strides[1] != 4 or layer.shape != (-1,):
        return None
    samples, channels, *size = x.shape
    y = transposed(channels_last(x).reshape(samples, -1, channels)).reshape(samples, -1)

    def backward(dy: Array, need_dx: bool) -> Array:
        dx = transposed(matching_dy(dy, y).reshape(samples, channels, -1))
        return channels_second(dx.reshape(samples, *size, channels))

    return Done(y, backward)


def affine(layer: Affine, x: Array, following: Sequence[Any], purpose: Purpose) -> Done | None:
    tensors = values((layer.weight, (layer.out_features, layer.in_features)), (layer.bias, (layer.out_features,)))
    if not tensors or x.shape[-1] != layer.in_features:
        return None
    weight, bias, relu = purpose.kept(tensors[0]), tensors[1], is_next(following, ReLU)
    x_shape, y_shape, x = x.shape, (*x.shape[:-1], len(weight)), np.ascontiguousarray(x).reshape(-1, x.shape[-1])
    y = memory.empty((len(x), len(weight)))
    native().affine.forward(relu, y, x, weight, bias)

    def backward(dy: Array, need_dx: bool) -> Array:
        dy = np.ascontiguousarray(checked_dy(dy, y_shape, y)).reshape(y.shape)
        dx, inputs = memory.empty(x.shape) if need_dx else None, (dy, y if relu else None, x, weight)
        pairs = (layer.weight, weight), (layer.bias, bias)
        add_gradients(lambda *grads: native().affine.backward(None, dx, *grads, *inputs), *pairs)
        return None if dx is None else dx.reshape(x_shape)

    return Done(y.reshape(y_shape), backward, 1 + relu)


def pool(layer: Any, x: Array, following: Sequence[Any], purpose: Purpose) -> Done | None:
    grid, maximum = grid_of(layer, x.shape), type(layer) is MaxPool
    if not grid or grid.taps > MOST_POOL_TAPS:
        return None
    x = channels_last(x)
    x_shape, y = x.shape, memory.empty((len(x), *grid.outputs[2 - x.ndim :], x.shape[-1]))
    winners = memory.empty(y.shape) if maximum and purpose.training else None
    native().pooling.forward((grid, maximum), y, winners, x)

    def backward(dy: Array, need_dx: bool) -> Array:
        dx = memory.empty(x_shape)
        native().pooling.backward(grid, dx, matching_dy(dy, y), winners)
        return channels_second(dx)

    return Done(channels_second(y), backward)


def global_pool(layer: Any, x: Array, following: Sequence[Any], purpose: Purpose) -> Done | None:
    if x.ndim not in (3, 4):
        return None
    x = channels_last(x)
    x_shape, y = x.shape, memory.empty((len(x), x.shape[-1]))
    native().pooling.global_forward(None, y, x)

    def backward(dy: Array, need_dx: bool) -> Array:
        dx = memory.empty(x_shape)
        native().pooling.global_backward(None, dx, matching_dy(dy, y))
        return channels_second(dx)

    return Done(y, backward)
