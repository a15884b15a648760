"""The GPU's stand-ins for layers. Like the CPU's, each returns ``None`` for whatever it does not take."""

from collections.abc import Sequence
from typing import Any

from ...backend import Array
from ...layers.activations import ReLU
from ...layers.affine import Affine
from ...layers.convolution import Conv
from ...layers.mode import is_training
from ...layers.pieces import GPU_NUMBERS
from ...layers.pooling import MaxPool
from ...layers.tensors import Shape, checked_dy
from .. import wild
from ..choice import MANY_WINDOWS, windows_per_pixel
from ..geometry import ConvShape, conv_shape, grid_of
from ..stand_ins import Done, Purpose, is_next
from . import methods
from .endings import add_bias_gradient, finish
from .kernels import as_images, values


def method_for(layer: Any, x_shape: Shape, method: str) -> str | None:
    """``"direct"`` or ``"fft"``; or ``None`` if the work must be cut into pieces, as the plain layers do."""
    return (shape := conv_shape(layer, x_shape)) and _choose(shape, method)


def _choose(shape: ConvShape, method: str) -> str | None:
    if method == "auto":
        many = windows_per_pixel(shape.grid.axes) >= MANY_WINDOWS
        method = "fft" if many and methods.scratch_numbers(shape, "direct") > methods.KEPT_NUMBERS else "direct"
    return method if methods.scratch_numbers(shape, method) <= GPU_NUMBERS else None


def convolution(asked: str, layer: Any, x: Array, following: Sequence[Any], purpose: Purpose) -> Done | None:
    if not (shape := conv_shape(layer, x.shape)) or not (method := _choose(shape, asked)):
        return None
    axes, filters = slice(2 - x.ndim, None), layer.out_channels  # a signal has only the second
    tensors = values(x, (layer.weight, (filters, shape.channels, *shape.grid.kernel[axes])), (layer.bias, (filters,)))
    guarded = (asked, method) == ("auto", "fft") and not wild.must_not_wait(x, is_training())
    if not tensors or (guarded and not wild.is_tame(x)):
        return None
    weight, bias, sums_shape = purpose.kept(tensors[0]), tensors[1], (len(x), filters, *shape.grid.outputs[axes])
    relu = is_next(following, ReLU)
    pool = grid_of(following[relu], sums_shape) if is_next(following, MaxPool, relu) else None
    relu = relu or (pool is not None and is_next(following, ReLU, 1))
    sums, method_back = getattr(methods, method)(shape, as_images(x), as_images(weight))
    y, ending_back = finish(sums if x.ndim == 4 else sums[:, :, 0], bias, pool, relu)

    def backward(dy: Array, need_dx: bool) -> Array:
        dsums = ending_back(checked_dy(dy, y.shape, y))
        if guarded and wild.is_wild_gradient(dsums):
            return Conv.backward(layer, dsums, (x, weight))
        add_bias_gradient(layer.bias, dsums)
        dweight, dx = method_back(as_images(dsums), need_dx)
        layer.weight.grad += dweight.reshape(weight.shape)
        return None if dx is None else dx.reshape(x.shape)

    return Done(y, backward, 1 + bool(pool) + relu)


def max_pool(layer: MaxPool, x: Array, following: Sequence[Any], purpose: Purpose) -> Done | None:
    if not (grid := grid_of(layer, x.shape)) or max(grid.size) > 1 << 30:  # a place along one axis is a 32-bit number
        return None
    y, back = finish(x, None, grid, relu := is_next(following, ReLU))
    return Done(y, lambda dy, need_dx: back(checked_dy(dy, y.shape, y)), 1 + relu)


def affine(layer: Affine, x: Array, following: Sequence[Any], purpose: Purpose) -> Done | None:
    tensors = values(x, (layer.weight, (layer.out_features, layer.in_features)), (layer.bias, (layer.out_features,)))
    if not tensors or x.shape[-1] != layer.in_features:
        return None
    weight, bias = purpose.kept(tensors[0]), tensors[1]
    rows, y_shape = x.reshape(-1, layer.in_features), (*x.shape[:-1], layer.out_features)
    y, ending_back = finish(rows @ weight.T, bias, None, relu := is_next(following, ReLU))

    def backward(dy: Array, need_dx: bool) -> Array:
        dsums = ending_back(checked_dy(dy, y_shape, y).reshape(y.shape))
        add_bias_gradient(layer.bias, dsums)
        layer.weight.grad += dsums.T @ rows
        return (dsums @ weight).reshape(x.shape) if need_dx else None

    return Done(y.reshape(y_shape), backward, 1 + relu)
