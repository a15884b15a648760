"""Where a sliding window falls, along any number of axes after the samples and the channels.

A *tap* is one position in the kernel. A *window* is the pixels that the kernel covers to make one output.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from .. import errors
from ..backend import Array, array_module
from ..validation import Size, require_sizes

Padding: TypeAlias = Sequence[tuple[int, int]]  # for each axis, the pixels before and after


class Axis(NamedTuple):
    """A kernel that slides along one axis, with padding ``before`` and ``after`` the image."""

    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        """The pixels from a window's first tap to its last."""
        return self.dilation * (self.kernel - 1) + 1

    def fit(self, pixels: int) -> int:
        """How many windows fit in so many pixels."""
        return (pixels - self.span) // self.stride + 1

    def reach(self, windows: int) -> int:
        """How many pixels so many windows cover."""
        return (windows - 1) * self.stride + self.span


class Window:
    """The checked options of a sliding window. One number for ``kernel_size`` means a square."""

    def __init__(self, kernel_size: Size, stride: Size = 1, padding: Size | str = 0, dilation: Size = 1):
        rank = len(kernel_size) if isinstance(kernel_size, tuple | list) and kernel_size else 2
        self.kernel = require_sizes("kernel_size", kernel_size, rank)
        self.stride = require_sizes("stride", stride, rank)
        self.dilation = require_sizes("dilation", dilation, rank)
        if padding == "same" and max(self.stride) == 1:
            totals = [d * (k - 1) for k, d in zip(self.kernel, self.dilation)]
            self.padding = [(total // 2, total - total // 2) for total in totals]
        else:
            self.padding = [(pixels, pixels) for pixels in _each_side(padding, stride, rank)]
        self.axes = list(map(Axis, self.kernel, self.stride, self.dilation, *zip(*self.padding)))

    def output_size(self, x_shape: Sequence[int]) -> list[int]:
        """How many windows fit along each axis of a batch of that shape, once it is padded."""
        outputs = [axis.fit(axis.before + size + axis.after) for axis, size in zip(self.axes, x_shape[2:])]
        if len(x_shape) != 2 + len(self.axes) or min(outputs) < 1:
            raise errors.wrong_size(self, x_shape)
        return outputs

    def fit(self, padded_shape: Sequence[int]) -> list[int]:
        """The same, for a batch that is padded already."""
        return list(map(Axis.fit, self.axes, padded_shape[2:]))

    def taps(self, outputs: Sequence[int]) -> list[tuple[Any, ...]]:
        """For each tap in row-major order, an index of the pixels that it meets in a padded image: one a window."""
        along = [
            [slice(start, start + count * axis.stride, axis.stride) for start in range(0, axis.span, axis.dilation)]
            for axis, count in zip(self.axes, outputs)
        ]
        return list(itertools.product([...], *along))


def _each_side(padding: Any, stride: Size, rank: int) -> Sequence[int]:
    paired = isinstance(padding, tuple | list) and (len(padding) == 2 * rank or {tuple, list} & {*map(type, padding)})
    if paired or (isinstance(padding, str) and padding != "valid"):
        raise errors.wrong_padding(padding, stride)
    return require_sizes("padding", 0 if padding == "valid" else padding, rank, least=0)


def pad(x: Array, padding: Padding, fill: float = 0) -> Array:
    if not any(map(any, padding)):
        return x
    sizes = [before + size + after for size, (before, after) in zip(x.shape[2:], padding)]
    padded = array_module(x).full((*x.shape[:2], *sizes), fill, x.dtype)
    unpad(padded, padding)[...] = x
    return padded


def unpad(x: Array, padding: Padding) -> Array:
    """A view without the padding. It is the backward pass of ``pad``."""
    return x[..., *(slice(before, size - after) for size, (before, after) in zip(x.shape[2:], padding))]
