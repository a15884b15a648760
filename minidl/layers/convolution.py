"""Convolution as one matrix product. im2col makes each window a row of a matrix, and col2im is its backward pass."""

import math
from collections.abc import Sequence

from ..backend import Array, array_module
from .conv_base import ConvBase
from .windows import Window


class Conv(ConvBase):
    """``y[n, f, i, j] = bias[f] + Σ weight[f, c, u, v] * x[n, c, i + u, j + v]``, by im2col and col2im."""

    def correlate(self, x: Array, weight: Array, window: Window) -> Array:
        cols = im2col(x, window)  # (N*OH*OW, C*kh*kw)
        maps = weight.reshape(len(weight), -1) @ cols.T  # (F, N*OH*OW)
        return maps.reshape(len(weight), len(x), *window.fit(x.shape)).swapaxes(0, 1)

    def correlate_backward(self, dy: Array, x: Array, weight: Array, window: Window) -> tuple[Array, Array]:
        dmaps = dy.swapaxes(0, 1).reshape(len(weight), -1)  # (F, N*OH*OW)
        dweight = dmaps @ im2col(x, window)
        dcols = (weight.reshape(len(weight), -1).T @ dmaps).T
        return col2im(dcols, x.shape, window), dweight.reshape(weight.shape)

    def workspace(self, samples: int, channels: int, filters: int, taps: int, pixels: int, outputs: int) -> int:
        """The patch, the columns, the maps and the filters, each with its gradient."""
        return 2 * (samples * (channels * pixels + outputs * (channels * taps + filters)) + filters * channels * taps)


def im2col(x: Array, window: Window) -> Array:
    """Every window of a padded ``x`` ``(N, C, H, W)`` as a row: ``(N*OH*OW, C*kh*kw)``."""
    outputs = window.fit(x.shape)
    # A view in which a step along a kernel's axis moves by the dilation, and a step along an output's by the stride.
    sample, channel, *pixel = x.strides
    tap_steps = [step * axis.dilation for step, axis in zip(pixel, window.axes)]
    output_steps = [step * axis.stride for step, axis in zip(pixel, window.axes)]
    windows = array_module(x).lib.stride_tricks.as_strided(
        x, (x.shape[1], *window.kernel, len(x), *outputs), (channel, *tap_steps, sample, *output_steps)
    )  # (C, kh, kw, N, OH, OW)
    return windows.copy().reshape(x.shape[1] * math.prod(window.kernel), len(x) * math.prod(outputs)).T


def col2im(cols: Array, x_shape: Sequence[int], window: Window) -> Array:
    """The adjoint of ``im2col``: add each row back onto its window, in an image of ``x_shape``."""
    (samples, channels, *size), outputs = x_shape, window.fit(x_shape)
    shares = cols.T.reshape(channels, math.prod(window.kernel), samples, *outputs)
    x = array_module(cols).zeros((channels, samples, *size), cols.dtype)
    for number, tap in enumerate(window.taps(outputs)):
        x[tap] += shares[:, number]
    return x.swapaxes(0, 1)
