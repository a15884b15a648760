"""Convolution without a layer: ``conv2d`` by any method, ``im2col`` and ``col2im``."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import engine
from .backend import Array, array_module
from .devices import device_of, on_its_device
from .layers import Conv, FFTConv, convolution
from .layers.initial import rebuilding
from .layers.windows import Window, pad, unpad
from .validation import Size, as_numbers, require_int

METHODS: dict[str, type[Conv]] = {"auto": engine.AutoConv, "loops": Conv, "im2col": Conv, "fft": FFTConv}


@on_its_device
def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
    method: str = "auto",
    layout: str = "NCHW",
    exact: bool = False,
) -> Array:
    """Cross-correlate ``x`` ``(N, C, H, W)`` with ``weight`` ``(F, C/groups, kh, kw)``.

    ``method`` is ``"auto"``, ``"loops"``, ``"im2col"`` or ``"fft"``. With ``layout="NHWC"``, channels come last in
    ``x``, ``weight`` and the result. ``exact`` refuses a stride that leaves pixels over.
    """
    if method not in METHODS:
        raise ValueError(f'method must be "auto", "loops", "im2col" or "fft", got {method!r}')
    if layout not in ("NCHW", "NHWC"):
        raise ValueError(f'layout must be "NCHW" or "NHWC", got {layout!r}')
    (x, weight, bias), whole = _common_type(x=x, weight=weight, bias=bias)
    if x.ndim != 4 or weight.ndim != 4 or weight.size == 0:
        hint = "; for a grey image: conv2d(image[None, None], kernel[None, None])[0, 0]" * (2 in (x.ndim, weight.ndim))
        raise ValueError(f"expected 4-D x and weight in {layout} layout, got shapes {x.shape} and {weight.shape}{hint}")
    if layout == "NHWC":
        x, weight = x.transpose(0, 3, 1, 2), weight.transpose(0, 3, 1, 2)
    if len(weight) % require_int("groups", groups):
        raise ValueError(f"groups must divide the {len(weight)} filters, got {groups}")
    if bias is not None and bias.shape != (len(weight),):
        raise ValueError(f"expected a bias of shape ({len(weight)},), got {bias.shape}")
    options: dict[str, Any] = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    if whole and method == "auto" and not _rounds_right(x, weight):
        method = "im2col"
    layer = _layer(METHODS[method], weight, None if whole else bias, options)
    if exact:
        _require_exact(layer, x.shape)
    y = _by_loops(layer, x) if method == "loops" else layer(x)
    if whole:  # a transform leaves rounding errors, and zeros with a minus sign
        y = array_module(y).rint(y) + (0 if bias is None else bias[:, None, None])
    return y.transpose(0, 2, 3, 1) if layout == "NHWC" else y


@on_its_device
def im2col(x: Array, kernel_size: Size, *, stride: Size = 1, padding: Size | str = 0, dilation: Size = 1) -> Array:
    """Every window of ``x`` ``(N, C, H, W)`` as a row: ``(N*OH*OW, C*kh*kw)``."""
    x, window = as_numbers(x), Window(kernel_size, stride, padding, dilation)
    window.output_size(x.shape)  # which checks it
    return convolution.im2col(pad(x, window.padding), window)


@on_its_device
def col2im(
    cols: Array,
    x_shape: Sequence[int],
    kernel_size: Size,
    *,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
) -> Array:
    """The adjoint of ``im2col``: add each row back onto its window, in an image of ``x_shape``."""
    cols, window = as_numbers(cols, "cols"), Window(kernel_size, stride, padding, dilation)
    outputs = window.output_size(x_shape)
    expected = (x_shape[0] * math.prod(outputs), x_shape[1] * math.prod(window.kernel))
    if cols.shape != expected:
        raise ValueError(f"expected cols of shape {expected} for images of shape {tuple(x_shape)}, got {cols.shape}")
    padded = (*x_shape[:2], *(size + sum(sides) for size, sides in zip(x_shape[2:], window.padding)))
    floats = cols.astype(np.promote_types(cols.dtype, np.float32), copy=False)
    return unpad(convolution.col2im(floats, padded, window), window.padding)


def _rounds_right(x: Array, weight: Array) -> bool:
    """Whether an FFT's error is far below a half. It is a few roundings of the product of the two norms."""
    return float((x * x).sum() * (weight * weight).sum()) ** 0.5 * np.finfo(np.float64).eps < 1e-2


def _require_exact(layer: Conv, x_shape: tuple[int, ...]) -> None:
    axes = zip(("rows", "columns"), layer.window.axes, x_shape[2:], layer.output_shape(x_shape, layer.window)[2:])
    for name, axis, size, outputs in axes:
        padded = axis.before + size + axis.after
        if spare := padded - axis.reach(outputs):
            raise ValueError(f"stride {axis.stride} leaves {spare} of the {padded} padded {name} over")


def _by_loops(layer: Conv, x: Array) -> Array:
    """The definition: slide each filter over each sample, one window at a time."""
    (rows, cols), weight = layer.window.axes, layer.weight.value
    y = array_module(x).empty(layer.output_shape(x.shape, layer.window), x.dtype)
    x, channels = pad(x, layer.window.padding), weight.shape[1]
    for f, kernel in enumerate(weight):
        group = f * layer.groups // len(weight)
        for n, image in enumerate(x[:, group * channels : (group + 1) * channels]):
            for i in range(y.shape[2]):
                for j in range(y.shape[3]):
                    corner = image[:, i * rows.stride :, j * cols.stride :]
                    y[n, f, i, j] = (corner[:, : rows.span : rows.dilation, : cols.span : cols.dilation] * kernel).sum()
    return y + layer.bias.value[:, None, None] if layer.bias else y


def _layer(kind: type[Conv], weight: Array, bias: Array | None, options: dict[str, Any]) -> Any:
    """A layer with these weights, made without drawing random numbers."""
    sizes = weight.shape[1] * options["groups"], len(weight), weight.shape[2:]
    layer = rebuilding([weight.shape, weight.shape[:1]], lambda: kind(*sizes, bias=bias is not None, **options))
    layer.weight.value = weight
    if layer.bias:
        layer.bias.value = bias
    return layer


def _common_type(**named: Any) -> tuple[list[Array], bool]:
    """The arrays in one float type, and whether ``x`` and the weight are both whole numbers, which makes it float64."""
    arrays = {name: as_numbers(array, name) for name, array in named.items() if array is not None or name != "bias"}
    if len({device_of(array) for array in arrays.values()}) > 1:
        where = ", ".join(f'{name} is on "{device_of(array)}"' for name, array in arrays.items())
        raise ValueError(f"{where}: move them to one device with to_device")
    whole = "f" not in (arrays["x"].dtype.kind, arrays["weight"].dtype.kind)
    types = [array.dtype for name, array in arrays.items() if name == "x" or array.dtype.kind == "f"]
    dtype = np.float64 if whole else np.result_type(np.float32, *types)
    return [arrays[name].astype(dtype, copy=False) if name in arrays else None for name in named], whole
