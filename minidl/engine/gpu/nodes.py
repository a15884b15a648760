"""The GPU's nodes for products, pools and formulas."""

from collections.abc import Sequence
from typing import Any

from ...backend import Array
from ...layers.convolution import Conv
from ...layers.pieces import GPU_NUMBERS
from ...layers.tensors import Shape, checked_dy
from .. import outliers
from ..auto import METHODS
from ..geometry import MANY_WINDOWS, conv_shape, grid_of, windows_per_pixel
from ..nodes import Context, Epilogue, Node, Result, epilogue_of
from ..tracing import tracer
from . import methods
from .epilogue import add_bias_gradient, finish
from .kernels import as_images, values


def convolution(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    """``None`` also if the work must be cut into pieces, as the plain layers do."""
    asked = method = next(METHODS[kind] for kind in type(layer).__mro__ if kind in METHODS)
    if not (shape := conv_shape(layer, shapes[0])):
        return None
    if asked == "auto":
        many = windows_per_pixel(shape.grid.axes) >= MANY_WINDOWS
        method = "fft" if many and methods.workspace(shape, "direct") > methods.KEPT_NUMBERS else "direct"
    axes, filters = slice(2 - len(shapes[0]), None), layer.out_channels  # a signal has only the second
    epilogue = epilogue_of(following, lambda pool: grid_of(pool, (1, 1, *shape.grid.outputs[axes])))
    expected = (filters, shape.channels, *shape.grid.kernel[axes]), (filters,)

    def run(context: Context, x: Array) -> Result | None:
        tensors = values(x, *zip((layer.weight, layer.bias), expected))
        guarded = (asked, method) == ("auto", "fft") and not outliers.must_not_wait(x)
        if not tensors or (guarded and not outliers.has_no_outlier(x)):
            return None
        weight = context.kept(tensors[0])
        sums, method_back = getattr(methods, method)(shape, as_images(x), as_images(weight))
        y, epilogue_back = finish(sums if x.ndim == 4 else sums[:, :, 0], tensors[1], epilogue, context)

        def backward(dy: Array, need_dx: bool) -> Array:
            dsums = epilogue_back(checked_dy(dy, y.shape, y))
            if guarded and outliers.has_outlier_gradient(dsums):
                return Conv.backward(layer, dsums, (x, weight))
            add_bias_gradient(layer.bias, dsums)
            dweight, dx = method_back(as_images(dsums), need_dx)
            layer.weight.grad += dweight.reshape(weight.shape)
            return None if dx is None else dx.reshape(x.shape)

        return Result(y, backward)

    return Node(run, epilogue.layers, method) if methods.workspace(shape, method) <= GPU_NUMBERS else None


def affine(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    x_shape, epilogue = shapes[0], epilogue_of(following)
    y_shape, expected = (*x_shape[:-1], layer.out_features), ((layer.out_features, x_shape[-1]), (layer.out_features,))

    def run(context: Context, x: Array) -> Result | None:
        if not (tensors := values(x, *zip((layer.weight, layer.bias), expected))):
            return None
        weight, rows = context.kept(tensors[0]), x.reshape(-1, x_shape[-1])
        y, epilogue_back = finish(rows @ weight.T, tensors[1], epilogue, context)

        def backward(dy: Array, need_dx: bool) -> Array:
            dsums = epilogue_back(checked_dy(dy, y_shape, y).reshape(y.shape))
            add_bias_gradient(layer.bias, dsums)
            layer.weight.grad += dsums.T @ rows
            return (dsums @ weight).reshape(x_shape) if need_dx else None

        return Result(y.reshape(y_shape), backward)

    return Node(run, epilogue.layers) if len(x_shape) > 1 and x_shape[-1] == layer.in_features else None


def max_pool(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    grid = grid_of(layer, shapes[0])
    if not grid or max(grid.size) > 1 << 30:  # a place along one axis is a 32-bit number
        return None
    epilogue = epilogue_of(following)._replace(pool=grid)
    return _just(epilogue, shapes, epilogue.layers - 1)


def activation(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    return _just(Epilogue(tracer(layer)), shapes, 1)


def residual(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    epilogue = epilogue_of(following)
    return _just(epilogue, shapes, epilogue.layers)


def _just(epilogue: Epilogue, shapes: Sequence[Shape], layers: int) -> Node | None:
    """A node that is only an epilogue, of one input or of the sum of two."""

    def run(context: Context, x: Array, other: Array = None) -> Result:
        y, back = finish(x, other, epilogue, context)
        return Result(y, lambda dy, need_dx: [back(checked_dy(dy, y.shape, y))] * len(shapes))

    return Node(run, layers) if len(shapes[0]) > 1 and len(set(shapes)) == 1 else None
