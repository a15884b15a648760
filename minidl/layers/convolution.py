"""Convolution as one matrix product. im2col makes each window a row of a matrix, and col2im is its backward pass."""

import math
from collections.abc import Sequence

from ..backend import Array, array_module, on_its_device
from ..validation import Size, as_numbers
from .conv_base import ConvBase
from .windows import Window, pad, unpad


class Conv(ConvBase):
    """``y[n, f, i, j] = bias[f] + Σ weight[f, c, u, v] * x[n, c, i + u, j + v]``, by im2col and col2im."""

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Array]]:
        x, weight, y = self._start_forward(x)
        for piece in self.pieces(x, matrix_numbers):
            patch = pad(x[piece.inputs], piece.padding)
            cols = im2col(patch, self.kernel_size, stride=self.stride, dilation=self.dilation)
            filters = weight[piece.kernels].reshape(-1, cols.shape[1])  # (F, C*kh*kw), and cols is (N*OH*OW, C*kh*kw)
            maps = y[piece.outputs].swapaxes(0, 1)  # a view, (F, N, OH, OW)
            maps += (filters @ cols.T).reshape(maps.shape)
        return y, (x, weight)

    def backward(self, dy: Array, cache: tuple[Array, Array]) -> Array:
        x, weight = cache
        dy, dx = self._start_backward(dy, x)
        for piece in self.pieces(x, matrix_numbers):
            patch = pad(x[piece.inputs], piece.padding)
            cols = im2col(patch, self.kernel_size, stride=self.stride, dilation=self.dilation)
            filters = weight[piece.kernels].reshape(-1, cols.shape[1])
            dmaps = dy[piece.outputs].swapaxes(0, 1).reshape(len(filters), -1)  # (F, N*OH*OW)
            self.weight.grad[piece.kernels] += (dmaps @ cols).reshape(weight[piece.kernels].shape)
            dcols = (filters.T @ dmaps).T
            dpatch = col2im(dcols, patch.shape, self.kernel_size, stride=self.stride, dilation=self.dilation)
            dx[piece.inputs] += unpad(dpatch, piece.padding)
        return dx


@on_its_device
def im2col(x: Array, kernel_size: Size, *, stride: Size = 1, padding: Size | str = 0, dilation: Size = 1) -> Array:
    """Every window of ``x`` ``(N, C, H, W)`` as a row: ``(N*OH*OW, C*kh*kw)``."""
    x, window = as_numbers(x), Window(kernel_size, stride, padding, dilation)
    outputs = window.output_size(x.shape)
    padded = pad(x, window.padding)
    # A view in which a step along a kernel's axis moves by the dilation, and a step along an output's by the stride.
    sample, channel, *pixel = padded.strides
    tap_steps = [step * axis.dilation for step, axis in zip(pixel, window.axes)]
    output_steps = [step * axis.stride for step, axis in zip(pixel, window.axes)]
    windows = array_module(x).lib.stride_tricks.as_strided(
        padded, (x.shape[1], *window.kernel, len(x), *outputs), (channel, *tap_steps, sample, *output_steps)
    )  # (C, kh, kw, N, OH, OW)
    return windows.copy().reshape(x.shape[1] * math.prod(window.kernel), len(x) * math.prod(outputs)).T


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
    xp, outputs, (samples, channels, *size) = array_module(cols), window.output_size(x_shape), x_shape
    taps = window.taps(outputs)
    expected = (samples * math.prod(outputs), channels * len(taps))
    if cols.shape != expected:
        raise ValueError(f"expected cols of shape {expected} for images of shape {tuple(x_shape)}, got {cols.shape}")
    shares = cols.T.reshape(channels, len(taps), samples, *outputs)
    padded = pad(xp.zeros((channels, samples, *size), xp.promote_types(cols.dtype, "float32")), window.padding)
    for number, tap in enumerate(taps):
        padded[tap] += shares[:, number]
    return unpad(padded, window.padding).swapaxes(0, 1)


def matrix_numbers(samples: int, channels: int, filters: int, taps: int, pixels: int, outputs: int) -> int:
    """The patch, the columns, the maps and the filters, each with its gradient."""
    return 2 * (samples * (channels * pixels + outputs * (channels * taps + filters)) + filters * channels * taps)
