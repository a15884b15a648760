"""Convolution without a layer: ``conv2d``, ``im2col`` and ``col2im`` on ``(N, C, H, W)`` arrays."""

import math
from typing import Any

import numpy as np

from . import auto
from .backend import Array, array_module, device_of
from .ops import convolution, filtering, loops
from .ops.geometry import ConvShape, Size, Window
from .ops.memory import batch_first, batch_last
from .ops.windows import fold, unfold
from .validation import numeric, require_images, whole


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
    if method not in ("auto", "loops", "im2col", "fft"):
        raise ValueError(f'method must be "auto", "loops", "im2col" or "fft", got {method!r}')
    if layout not in ("NCHW", "NHWC"):
        raise ValueError(f'layout must be "NCHW" or "NHWC", got {layout!r}')
    x, weight, bias = _common_type(x=x, weight=weight, bias=bias)
    if x.ndim != 4 or weight.ndim != 4 or weight.size == 0:
        raise ValueError(f"expected 4-D x and weight in {layout} layout, got shapes {x.shape} and {weight.shape}")
    if layout == "NHWC":
        x, weight = x.transpose(0, 3, 1, 2), weight.transpose(0, 3, 1, 2)
    if len(weight) % whole("groups", groups):
        raise ValueError(f"groups must divide the {len(weight)} filters, got {groups}")
    if bias is not None and bias.shape != (len(weight),):
        raise ValueError(f"expected a bias of shape ({len(weight)},), got {bias.shape}")
    shape = ConvShape.of(x.shape, weight.shape, Window(weight.shape[2:], stride, padding, dilation), groups)
    for name, axis in zip(("rows", "columns"), shape.grid):
        if exact and (spare := axis.padded - axis.reach(axis.outputs)):
            raise ValueError(f"stride {axis.stride} leaves {spare} of the {axis.padded} padded {name} over")

    if method == "loops":
        y = loops.forward(x, weight, bias, shape)
    elif method == "auto" and filtering.suits(x, shape) and auto.is_tame(x):
        y = filtering.forward(x, weight, bias, shape.grid)
    else:
        y, _ = convolution.forward(x, weight, bias, shape, method, keep=False, guarded=method == "auto")
    return y.transpose(0, 2, 3, 1) if layout == "NHWC" else y


def im2col(x: Array, kernel_size: Size, *, stride: Size = 1, padding: Size | str = 0, dilation: Size = 1) -> Array:
    """Every window of ``x`` ``(N, C, H, W)`` as a row: ``(N*OH*OW, C*kh*kw)``."""
    x = numeric(x)
    require_images(x)
    grid = Window(kernel_size, stride, padding, dilation).over(*x.shape[2:])
    windows = unfold(grid.read_patch(batch_last(x), grid.everything(len(x))), grid)
    return windows.transpose(5, 3, 4, 0, 1, 2).copy().reshape(-1, math.prod(windows.shape[:3]))


def col2im(
    cols: Array,
    x_shape: tuple[int, ...],
    kernel_size: Size,
    *,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
) -> Array:
    """The adjoint of ``im2col``: add each row back onto its window, in an image of ``x_shape``."""
    (cols,) = _common_type(cols=cols)
    if len(x_shape) != 4:
        raise ValueError(f"x_shape must be (N, C, H, W), got {x_shape}")
    samples, channels, height, width = x_shape
    window = Window(kernel_size, stride, padding, dilation)
    grid = window.over(height, width)
    expected = (samples * math.prod(grid.output_size), channels * math.prod(window.kernel))
    if cols.shape != expected:
        raise ValueError(f"expected cols of shape {expected} for images of shape {tuple(x_shape)}, got {cols.shape}")
    windows = cols.reshape(samples, *grid.output_size, channels, *window.kernel).transpose(3, 4, 5, 1, 2, 0)
    x = array_module(cols).zeros((channels, height, width, samples), cols.dtype)
    grid.add_patch(x, grid.everything(samples), fold(windows, grid))
    return batch_first(x)


def _common_type(**named: Any) -> list[Array]:
    """The arrays in one float type that holds them all, so that integers never wrap. ``None`` passes through."""
    arrays = {name: numeric(array, name) for name, array in named.items() if array is not None or name != "bias"}
    if len({device_of(array) for array in arrays.values()}) > 1:
        where = ", ".join(f'{name} is on "{device_of(array)}"' for name, array in arrays.items())
        raise ValueError(f"{where}: move them to one device with to_device")
    dtype = np.result_type(np.float32, *(array.dtype for array in arrays.values()))
    return [arrays[name].astype(dtype, copy=False) if name in arrays else None for name in named]
