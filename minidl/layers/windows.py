"""Where a sliding window falls, along any number of axes after the samples and the channels.

A *tap* is one position in the kernel. A *window* is the pixels that the kernel covers to make one output.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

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

    def locate(self, size: int, outputs: slice) -> tuple[slice, tuple[int, int]]:
        """Which of ``size`` real pixels those outputs depend on, and on how much padding before and after them."""
        start, length = outputs.start * self.stride - self.before, self.reach(outputs.stop - outputs.start)
        before = min(max(-start, 0), length)
        after = min(max(start + length - size, 0), length)
        first = max(start, 0)
        return slice(first, first + length - before - after), (before, after)


class Window:
    """The checked options of a sliding window. One number for ``kernel_size`` means a square."""

    def __init__(self, kernel_size: Size, stride: Size = 1, padding: Size | str = 0, dilation: Size = 1):
        rank = len(kernel_size) if isinstance(kernel_size, tuple | list) and kernel_size else 2
        self.kernel = require_sizes("kernel_size", kernel_size, rank)
        self.stride = require_sizes("stride", stride, rank)
        self.dilation = require_sizes("dilation", dilation, rank)
        if padding == "same":
            if max(self.stride) > 1:
                raise ValueError(f'padding "same" needs stride 1, got stride {stride}')
            totals = [d * (k - 1) for k, d in zip(self.kernel, self.dilation)]
            self.padding = [(total // 2, total - total // 2) for total in totals]
        elif isinstance(padding, str) and padding != "valid":
            raise ValueError(f'padding must be a whole number, (h, w), "same" or "valid", got {padding!r}')
        elif isinstance(padding, tuple | list) and (
            len(padding) == 2 * rank or tuple in map(type, padding) or list in map(type, padding)
        ):
            raise ValueError(
                f"padding is the same on both sides of an axis, got {padding!r}: for different sides, put a Pad layer "
                "first, with one (before, after) for each axis"
            )
        else:
            self.padding = [(p, p) for p in require_sizes("padding", 0 if padding == "valid" else padding, rank, 0)]
        self.axes = list(map(Axis, self.kernel, self.stride, self.dilation, *zip(*self.padding)))

    def wrong_rank(self, x_shape: Sequence[int]) -> ValueError:
        axes = "H, W" if len(self.axes) == 2 else "L" if len(self.axes) == 1 else f"and {len(self.axes)} more axes"
        hint = f"; for signals (N, C, L), write kernel_size=({self.kernel[-1]},)" if len(x_shape) == 3 else ""
        return ValueError(f"expected input of shape (N, C, {axes}), got shape {tuple(x_shape)}{hint}")

    def output_size(self, x_shape: Sequence[int]) -> list[int]:
        """How many windows fit along each axis of a batch of that shape."""
        if len(x_shape) != 2 + len(self.axes):
            raise self.wrong_rank(x_shape)
        outputs = [axis.fit(axis.before + size + axis.after) for axis, size in zip(self.axes, x_shape[2:])]
        if min(outputs) < 1:
            kernel, size = ("x".join(map(str, sizes)) for sizes in (self.kernel, x_shape[2:]))
            raise ValueError(
                f"the {kernel} kernel is larger than the {size} input, "
                f"with dilation {self.dilation} and padding {self.padding}"
            )
        return outputs

    def taps(self, outputs: Sequence[int]) -> list[tuple[Any, ...]]:
        """For each tap in row-major order, an index of the pixels that it meets in a padded image: one a window."""
        along = [
            [slice(start, start + count * axis.stride, axis.stride) for start in range(0, axis.span, axis.dilation)]
            for axis, count in zip(self.axes, outputs)
        ]
        return list(itertools.product([...], *along))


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
