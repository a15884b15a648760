"""A convolution run the other way: ``Conv``'s backward pass as a forward one."""

import math
from collections.abc import Sequence
from typing import Any

from ..backend import Array, array_module
from ..validation import Size, require_int, require_sizes
from .base import Layer
from .convolution import Conv, col2im, im2col, matrix_numbers
from .tensors import Parameter, Shape, checked_dy, checked_inputs, initial
from .windows import Window, pad, unpad


class ConvTranspose(Layer):
    """Each input pixel adds its kernel to the output, ``stride`` apart. ``weight`` is ``(C, F/groups, kh, kw)``."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        *,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
    ):
        self.in_channels = require_int("in_channels", in_channels)
        self.out_channels = require_int("out_channels", out_channels)
        self.kernel_size, self.stride, self.padding, self.output_padding = kernel_size, stride, padding, output_padding
        self.dilation, self.groups = dilation, groups
        options: dict[str, Any] = {"stride": stride, "padding": padding, "dilation": dilation}
        self.weight = Conv(out_channels, in_channels, kernel_size, groups=groups, bias=False, **options).weight
        fan_in = math.prod(self.weight.value.shape[1:])
        self.bias = Parameter(initial((self.out_channels,), fan_in=fan_in)) if bias else None
        if any(spare >= step for spare, step in zip(self._spare(), self.window.stride)):
            raise ValueError(f"output_padding must be less than the stride {stride}, got {output_padding}")

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Array, Array]]:
        x, weight, bias = checked_inputs(x, self.weight, self.bias)
        y = array_module(x).zeros(self.output_shape(x.shape), x.dtype)
        for piece in self.mirror().pieces(y, matrix_numbers):  # whose inputs are in y, and whose outputs are in x
            maps = x[piece.outputs].swapaxes(0, 1)
            cols = (weight[piece.kernels].reshape(len(maps), -1).T @ maps.reshape(len(maps), -1)).T
            shape = (*y[piece.inputs].shape[:2], *(axis.reach(n) for axis, n in zip(self.window.axes, maps.shape[2:])))
            patch = col2im(cols, shape, self.kernel_size, stride=self.stride, dilation=self.dilation)
            y[piece.inputs] += unpad(patch, piece.padding)
        if bias is not None:
            y += bias.reshape(-1, *[1] * (y.ndim - 2))
        return y, (x, weight, y)

    def backward(self, dy: Array, cache: tuple[Array, Array, Array]) -> Array:
        x, weight, y = cache
        dy, dx = checked_dy(dy, y.shape, y), array_module(x).zeros(x.shape, x.dtype)
        for piece in self.mirror().pieces(dy, matrix_numbers):
            patch = pad(dy[piece.inputs], piece.padding)
            cols = im2col(patch, self.kernel_size, stride=self.stride, dilation=self.dilation)
            maps, dmaps, filters = (
                x[piece.outputs].swapaxes(0, 1),
                dx[piece.outputs].swapaxes(0, 1),
                weight[piece.kernels],
            )
            self.weight.grad[piece.kernels] += (maps.reshape(len(maps), -1) @ cols).reshape(filters.shape)
            dmaps += (filters.reshape(len(maps), -1) @ cols.T).reshape(maps.shape)
        if self.bias:
            self.bias.grad += dy.sum(axis=(0, *range(2, dy.ndim)), dtype="float64")
        return dx

    @property
    def window(self) -> Window:
        return Window(self.kernel_size, self.stride, self.padding, self.dilation)

    def mirror(self) -> Conv:
        """The ``Conv`` that goes from this layer's output to its input, with the same weight."""
        conv = object.__new__(Conv)
        vars(conv).update(vars(self), in_channels=self.out_channels, out_channels=self.in_channels, bias=None)
        return conv

    def output_shape(self, x_shape: Sequence[int]) -> Shape:
        if len(x_shape) != 2 + len(self.window.axes):
            raise self.window.wrong_rank(x_shape)
        axes = zip(self.window.axes, x_shape[2:], self._spare())
        size = [axis.reach(length) - axis.before - axis.after + spare for axis, length, spare in axes]
        if x_shape[1] != self.in_channels or min(*size, *x_shape[2:]) < 1:
            raise ValueError(
                f"expected {self.in_channels} channel(s) and more pixels than padding, got shape {x_shape}"
            )
        self.mirror().output_shape(shape := (x_shape[0], self.out_channels, *size))  # which checks the weight
        return shape

    def _spare(self) -> tuple[int, ...]:
        return require_sizes("output_padding", self.output_padding, len(self.window.axes), least=0)
