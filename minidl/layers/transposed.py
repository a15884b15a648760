"""A convolution run the other way: ``Conv``'s backward pass as a forward one."""

from collections.abc import Iterator, Sequence

from .. import errors
from ..backend import Array
from ..validation import Size, require_sizes
from .conv_base import ConvBase
from .convolution import Conv, col2im, im2col
from .pieces import Part
from .tensors import Shape
from .windows import Axis, Window


class ConvTranspose(ConvBase):
    """Each input pixel adds its kernel to the output, ``stride`` apart. ``weight`` is ``(C, F/groups, kh, kw)``."""

    workspace = Conv.workspace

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
        sizes = in_channels, out_channels, kernel_size
        super().__init__(*sizes, stride=stride, padding=padding, dilation=dilation, groups=groups, bias=bias)
        self.output_padding, window = output_padding, self.window
        if any(spare >= step for spare, step in zip(self._spare(window), window.stride)):
            raise ValueError(f"output_padding must be less than the stride {stride}, got {output_padding}")

    def correlate(self, x: Array, weight: Array, window: Window) -> Array:
        maps = x.swapaxes(0, 1).reshape(len(weight), -1)  # (C, N*H*W)
        cols = (weight.reshape(len(weight), -1).T @ maps).T  # (N*H*W, F*kh*kw)
        return col2im(cols, (len(x), weight.shape[1], *map(Axis.reach, window.axes, x.shape[2:])), window)

    def correlate_backward(self, dy: Array, x: Array, weight: Array, window: Window) -> tuple[Array, Array]:
        cols, maps = im2col(dy, window), x.swapaxes(0, 1)
        dweight = maps.reshape(len(weight), -1) @ cols
        dmaps = weight.reshape(len(weight), -1) @ cols.T
        return dmaps.reshape(maps.shape).swapaxes(0, 1), dweight.reshape(weight.shape)

    def pieces(self, x: Array, y: Array, window: Window) -> Iterator[tuple[Part, Part, Part]]:
        """Those of the convolution that goes from ``y`` to ``x``."""
        return (piece[::-1] for piece in super().pieces(y, x, window))

    def weight_shape(self, window: Window) -> Shape:
        return self.in_channels, self.out_channels // self.groups, *window.kernel

    def output_size(self, x_shape: Sequence[int], window: Window) -> list[int]:
        if len(x_shape) != 2 + len(window.axes):
            raise errors.wrong_size(window, x_shape)
        axes = zip(window.axes, x_shape[2:], self._spare(window))
        size = [axis.reach(length) - axis.before - axis.after + spare for axis, length, spare in axes]
        if min(*size, *x_shape[2:]) < 1:
            raise ValueError(f"expected more pixels than padding, got shape {x_shape}")
        return size

    def _spare(self, window: Window) -> tuple[int, ...]:
        return require_sizes("output_padding", self.output_padding, len(window.axes), least=0)
