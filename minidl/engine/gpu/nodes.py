"""The GPU's nodes for products, pools and formulas."""

import functools
from collections.abc import Sequence
from typing import Any

from ...backend import Array
from ...layers.convolution import Conv
from ...layers.pieces import GPU_NUMBERS
from ...layers.tensors import Shape, checked_dy
from .. import outliers
from ..auto import METHODS
from ..geometry import MANY_WINDOWS, windows_per_pixel
from ..nodes import Context, Epilogue, Node, Result, epilogue_of
from ..tracing import tracer
from . import methods
from .epilogue import add_bias_gradient, finish
from .kernels import Windows, elementwise, empty, values, windows_of

_MEAN = """
double total = 0;
for (int tap = 0; tap < TAPS; tap++) {
    ptrdiff_t place[2 + RANK] = {here[0], here[1]};
    if (window.PLACE(&here[2], tap, x.shape() + 2, place + 2)) total += x[place];
}
y = total / TAPS;
"""
_mean = elementwise("mean", "raw float32 x", "float32 y", _MEAN.replace("PLACE", "pixel"))
_unmean = elementwise("unmean", "raw float32 x", "float32 y", _MEAN.replace("PLACE", "output"))


def convolution(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    """``None`` also if the work must be cut into pieces, as the plain layers do."""
    window, y_shape = layer.window, layer.output_shape(shapes[0], layer.window)
    asked = method = next((METHODS[kind] for kind in type(layer).__mro__ if kind in METHODS), "transposed")
    how, expected = (Windows(tuple(window.axes), y_shape[2:]), layer.groups), (layer.weight_shape(window), y_shape[1:2])
    workspace = functools.partial(methods.workspace, shapes[0], expected[0], *how)
    if asked == "auto":
        many = windows_per_pixel(window.axes) >= MANY_WINDOWS
        method = "fft" if many and workspace("direct") > methods.KEPT_NUMBERS else "direct"
    if workspace(method) > GPU_NUMBERS or len(window.axes) > 3:  # which is as many as cuFFT takes
        return None
    epilogue = epilogue_of(following, lambda pool: windows_of(pool, y_shape))

    def run(context: Context, x: Array) -> Result | None:
        tensors = values(x, *zip((layer.weight, layer.bias), expected))
        guarded = (asked, method) == ("auto", "fft") and not outliers.must_not_wait(x)
        if not tensors or (guarded and not outliers.has_no_outlier(x)):
            return None
        weight = context.kept(tensors[0])
        sums, method_back = getattr(methods, method)(x, weight, *how)
        y, epilogue_back = finish(sums, tensors[1], epilogue, context)

        def backward(dy: Array, need_dx: bool) -> Array:
            dsums = epilogue_back(checked_dy(dy, y.shape, y))
            if guarded and outliers.has_outlier_gradient(dsums):
                return Conv.backward(layer, dsums, (x, weight))
            add_bias_gradient(layer.bias, dsums)
            dweight, dx = method_back(dsums, need_dx)
            layer.weight.grad += dweight.reshape(weight.shape)
            return dx

        return Result(y, backward)

    return Node(run, epilogue.layers, method if method != "transposed" else "")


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
    epilogue = epilogue_of(following)._replace(pool=windows_of(layer, shapes[0]))
    return _just(epilogue, shapes, epilogue.layers - 1)


def avg_pool(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node:
    axes, outputs = windows_of(layer, shapes[0])

    def run(context: Context, x: Array) -> Result:
        y = _mean(x, empty((*x.shape[:2], *outputs)), axes=axes)
        return Result(y, lambda dy, need_dx: _unmean(checked_dy(dy, y.shape, y), empty(shapes[0]), axes=axes))

    return Node(run)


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
