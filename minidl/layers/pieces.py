"""Cutting a convolution into *pieces*, so that none needs much memory.

A piece is some samples, some channels and filters of one group, and a box of outputs. Its *patch* is the padded pixels
that those outputs depend on. So it is a small convolution with no padding and no groups.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..backend import Array, on_gpu
from .windows import Axis, Padding, Window, pad, unpad

CPU_NUMBERS, GPU_NUMBERS = 1 << 22, 1 << 27  # about the largest workspace that one piece may need


class Part(NamedTuple):
    """Where a piece lies in one of a convolution's arrays."""

    slices: tuple[slice, ...]
    padding: Padding = ()

    def of(self, array: Array) -> Array:
        return pad(array[self.slices], self.padding)

    def add(self, array: Array, values: Array) -> None:
        """Pieces can share outputs and pixels, so their results are added up."""
        array[self.slices] += unpad(values, self.padding)


def pieces(x: Array, weight: Array, window: Window, workspace: Callable[..., int]) -> Iterator[tuple[Part, Part, Part]]:
    """Each one's part of ``x``, of the weight and of the output. ``workspace`` counts the numbers that one needs."""
    groups = x.shape[1] // weight.shape[1]
    channels, filters = weight.shape[1], len(weight) // groups
    sizes = [len(x), channels, filters, *window.output_size(x.shape)]

    def numbers(piece: list[int]) -> int:
        pixels = math.prod(map(Axis.reach, window.axes, piece[3:]))
        return workspace(*piece[:3], math.prod(window.kernel), pixels, math.prod(piece[3:]))

    steps = [max(size, 1) for size in sizes]
    while numbers(steps) > (GPU_NUMBERS if on_gpu(x) else CPU_NUMBERS):
        halved = min(([*steps[:i], (step + 1) // 2, *steps[i + 1 :]] for i, step in enumerate(steps)), key=numbers)
        if numbers(halved) > 0.8 * numbers(steps):  # what is left is mostly one kernel, which cannot be cut
            break
        steps = halved
    cuts = [[slice(i, min(i + step, size)) for i in range(0, size, step)] for size, step in zip(sizes, steps)]

    for group, samples, c, f, *box in itertools.product(range(groups), *cuts):  # c and f count within a group
        its_channels = slice(group * channels + c.start, group * channels + c.stop)
        its_filters = slice(group * filters + f.start, group * filters + f.stop)
        pixels, padding = zip(*map(locate, window.axes, x.shape[2:], box))
        inputs, outputs = (samples, its_channels, *pixels), (samples, its_filters, *box)
        yield Part(inputs, padding), Part((its_filters, c)), Part(outputs)


def locate(axis: Axis, size: int, outputs: slice) -> tuple[slice, tuple[int, int]]:
    """Which of ``size`` real pixels those outputs depend on, and on how much padding before and after them."""
    start, length = outputs.start * axis.stride - axis.before, axis.reach(outputs.stop - outputs.start)
    before = min(max(-start, 0), length)
    after = min(max(start + length - size, 0), length)
    first = max(start, 0)
    return slice(first, first + length - before - after), (before, after)
