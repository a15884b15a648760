"""What all convolutions share: the options, the bias, and the loop over pieces."""

import math
from collections.abc import Callable, Iterator, Sequence

from .. import errors
from ..backend import Array, array_module
from ..validation import Size, require_int
from .base import Layer
from .initial import initial
from .pieces import Part, pieces
from .tensors import Parameter, Shape, checked_dy, checked_inputs
from .windows import Window


class ConvBase(Layer):
    """A subclass gives the maths for one piece, which has no padding and no groups."""

    correlate: Callable[..., Array]  # (x, weight, window) to y
    correlate_backward: Callable[..., tuple[Array, Array]]  # (dy, x, weight, window) to (dx, dweight)
    workspace: Callable[..., int]  # (samples, channels, filters, taps, pixels, outputs) to the numbers that they need

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        *,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
    ):
        self.in_channels = require_int("in_channels", in_channels)
        self.out_channels = require_int("out_channels", out_channels)
        self.groups = require_int("groups", groups)
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"groups must divide both {in_channels} and {out_channels} channels, got {groups}")
        self.kernel_size, self.stride, self.padding, self.dilation = kernel_size, stride, padding, dilation
        shape = self.weight_shape(self.window)
        self.weight = Parameter(initial(shape, fan_in=math.prod(shape[1:])))
        self.bias = Parameter(initial((self.out_channels,), fan_in=math.prod(shape[1:]))) if bias else None

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Array]]:
        (x, weight, bias), window = checked_inputs(x, self.weight, self.bias), self.window
        y = array_module(x).empty(self.output_shape(x.shape, window), x.dtype)
        y[...] = 0 if bias is None else bias.reshape(-1, *[1] * len(window.axes))
        for inputs, kernels, outputs in self.pieces(x, y, window):
            outputs.add(y, self.correlate(inputs.of(x), kernels.of(weight), window))
        return y, (x, weight)

    def backward(self, dy: Array, cache: tuple[Array, Array]) -> Array:
        (x, weight), window = cache, self.window
        dy, dx = checked_dy(dy, self.output_shape(x.shape, window), x), array_module(x).zeros(x.shape, x.dtype)
        for inputs, kernels, outputs in self.pieces(x, dy, window):
            dinputs, dkernels = self.correlate_backward(outputs.of(dy), inputs.of(x), kernels.of(weight), window)
            inputs.add(dx, dinputs)
            kernels.add(self.weight.grad, dkernels)
        if self.bias:
            self.bias.grad += dy.sum(axis=(0, *range(2, dy.ndim)), dtype="float64")
        return dx

    @property
    def window(self) -> Window:
        return Window(self.kernel_size, self.stride, self.padding, self.dilation)

    def pieces(self, x: Array, y: Array, window: Window) -> Iterator[tuple[Part, Part, Part]]:
        return pieces(x, self.weight.value, window, self.workspace)

    def weight_shape(self, window: Window) -> Shape:
        return self.out_channels, self.in_channels // self.groups, *window.kernel

    def output_size(self, x_shape: Sequence[int], window: Window) -> list[int]:
        return window.output_size(x_shape)

    def output_shape(self, x_shape: Sequence[int], window: Window) -> Shape:
        size, expected = self.output_size(x_shape, window), self.weight_shape(window)
        if x_shape[1] != self.in_channels:
            raise errors.wrong_channels(x_shape, self.in_channels)
        if self.weight.value.shape != expected:
            raise ValueError(f"this layer's weight must have shape {expected}, got {self.weight.value.shape}")
        return x_shape[0], self.out_channels, *size
