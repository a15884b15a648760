"""What both methods of convolution share: the options, the bias, and the cutting up of the work.

A *piece* is some samples, some channels and filters of one group, and a box of outputs. Its *patch* is the padded
pixels that those outputs depend on. So a method never sees padding or groups, and never needs much memory. Pieces can
share outputs and pixels, so their results are added up.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..backend import Array, array_module, on_gpu
from ..validation import Size, require_int
from .base import Layer
from .tensors import Parameter, checked_dy, checked_inputs, initial
from .windows import Axis, Padding, Window

CPU_NUMBERS, GPU_NUMBERS = 1 << 22, 1 << 27  # about the most scratch numbers that one piece may need


class Piece(NamedTuple):
    inputs: tuple[slice, ...]  # an index into x
    padding: Padding  # which makes those inputs into the patch
    kernels: tuple[slice, slice]  # into the weight
    outputs: tuple[slice, ...]  # into y


class ConvBase(Layer):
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
        one_filter = (self.in_channels // self.groups, *self.window.kernel)
        self.weight = Parameter(initial((self.out_channels, *one_filter), fan_in=math.prod(one_filter)))
        self.bias = Parameter(initial((self.out_channels,), fan_in=math.prod(one_filter))) if bias else None

    @property
    def window(self) -> Window:
        return Window(self.kernel_size, self.stride, self.padding, self.dilation)

    def output_shape(self, x_shape: Sequence[int]) -> tuple[int, ...]:
        size = self.window.output_size(x_shape)
        if x_shape[1] != self.in_channels:
            hint = "; for channels-last images use x.transpose(0, 3, 1, 2)" if x_shape[-1] == self.in_channels else ""
            raise ValueError(f"expected {self.in_channels} input channel(s), got {x_shape[1]} in shape {x_shape}{hint}")
        expected = (self.out_channels, self.in_channels // self.groups, *self.window.kernel)
        if self.weight.value.shape != expected:
            raise ValueError(f"this layer's weight must have shape {expected}, got {self.weight.value.shape}")
        return x_shape[0], self.out_channels, *size

    def _start_forward(self, x: Array) -> tuple[Array, Array, Array]:
        """The checked input, the weight, and an output that holds only the bias so far."""
        x, weight, bias = checked_inputs(x, self.weight, self.bias)
        y = array_module(x).empty(self.output_shape(x.shape), x.dtype)
        y[...] = 0 if bias is None else bias.reshape(-1, *[1] * (y.ndim - 2))
        return x, weight, y

    def _start_backward(self, dy: Array, x: Array) -> tuple[Array, Array]:
        """Add the bias's gradient. Returns the checked ``dy``, and zeros for ``dx``."""
        dy = checked_dy(dy, self.output_shape(x.shape), x)
        if self.bias:
            self.bias.grad += dy.sum(axis=(0, *range(2, dy.ndim)), dtype="float64")
        return dy, array_module(x).zeros(x.shape, x.dtype)

    def pieces(self, x: Array, scratch: Callable[..., int]) -> Iterator[Piece]:
        """``scratch(samples, channels, filters, taps, pixels, outputs)`` is how many numbers a method needs for one."""
        window, (channels, filters) = self.window, (self.in_channels // self.groups, self.out_channels // self.groups)
        sizes = [len(x), channels, filters, *window.output_size(x.shape)]

        def numbers(piece: list[int]) -> int:
            pixels = math.prod(map(Axis.reach, window.axes, piece[3:]))
            return scratch(*piece[:3], math.prod(window.kernel), pixels, math.prod(piece[3:]))

        steps = [max(size, 1) for size in sizes]
        while numbers(steps) > (GPU_NUMBERS if on_gpu(x) else CPU_NUMBERS):
            halved = min(([*steps[:i], (step + 1) // 2, *steps[i + 1 :]] for i, step in enumerate(steps)), key=numbers)
            if numbers(halved) > 0.8 * numbers(steps):  # what is left is mostly one kernel, which cannot be cut
                break
            steps = halved
        cuts = [[slice(i, min(i + step, size)) for i in range(0, size, step)] for size, step in zip(sizes, steps)]

        for group, samples, c, f, *box in itertools.product(range(self.groups), *cuts):  # c and f count within a group
            its_channels = slice(group * channels + c.start, group * channels + c.stop)
            its_filters = slice(group * filters + f.start, group * filters + f.stop)
            pixels, padding = zip(*map(Axis.locate, window.axes, x.shape[2:], box))
            yield Piece((samples, its_channels, *pixels), padding, (its_filters, c), (samples, its_filters, *box))
