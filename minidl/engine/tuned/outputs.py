"""Where a convolution's pieces go. Pooling each while it is in the cache spares the net its largest array."""

import copy
import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from ...backend import Array
from .geometry import Region
from .memory import empty
from .pieces import elementwise
from .pooling import room_for_wins, route, running_max


class Pooling(NamedTuple):
    """A max pool whose windows lie edge to edge, and whether a ReLU goes with it. On finite numbers they commute."""

    size: tuple[int, int]
    relu: bool


class Output:
    """``y`` or ``dy``, ``(F, H, W, N)``, written or read a block at a time.

    A block's rows and columns come in multiples of ``step``, and its columns are dealt into ``step[1]`` piles: with
    two, the even columns and then the odd ones. That costs a convolution little, and gives pooling long runs.
    """

    step = (1, 1)

    def __init__(self, shape: tuple[int, ...], like: Array, bias: Array | None):
        self.array, self.bias = empty(shape, like), bias

    def write(self, block: Region, fill: Callable[[Array], object]) -> None:
        """Have ``fill`` put the block's pixels into an array, and add the bias."""
        fill(self.array[block])
        self._add_bias(block)

    def gradient(self, dy: Array) -> Self:
        """An output to ``read`` the blocks' gradients from. Its ``array`` is the gradient where the bias was added."""
        twin = copy.copy(self)
        twin.array = dy
        return twin

    def read(self, block: Region) -> Array:
        return self.array[block]

    def dealt(self, x: Array) -> Array:
        """View ``(..., W, N)`` in a block's order, as ``(..., piles, W / piles, N)``."""
        return x.reshape(*x.shape[:-2], -1, self.step[1], x.shape[-1]).swapaxes(-3, -2)

    def in_order(self, x: Array) -> Array:
        """Put the columns of ``(..., W, N)`` back from a block's order."""
        return x.reshape(*x.shape[:-2], self.step[1], -1, x.shape[-1]).swapaxes(-3, -2).reshape(x.shape)

    def _add_bias(self, block: Region) -> None:
        if self.bias is not None:
            pixels = self.array[block]
            pixels += self.bias[block[0], None, None, None]


class PooledOutput(Output):
    """Takes and gives whole blocks, but holds only the maximum of each ``step``-sized window, and which taps won."""

    def __init__(self, shape: tuple[int, ...], like: Array, bias: Array | None, pooling: Pooling, keep: bool):
        (filters, height, width, samples), (down, across) = shape, pooling.size
        super().__init__((filters, height // down, width // across, samples), like, bias)
        self.step, self.relu = pooling
        self.wins_across = room_for_wins(across, (down, *self.array.shape), like, keep)
        self.wins_down = room_for_wins(down, self.array.shape, like, keep)

    def write(self, block: Region, fill: Callable[[Array], object]) -> None:
        pooled, pixels, taps = self._scratch(block)
        fill(pixels)
        strips = running_max(list(taps), self.wins_across[:, :, *pooled], taps[0])
        y = running_max(list(strips), self.wins_down[:, *pooled], self.array[pooled])
        self._add_bias(pooled)  # it is the same for all taps, so it can wait until only one is left
        if self.relu:
            y.clip(0, math.inf, out=y)

    def gradient(self, dy: Array) -> Self:
        multiply = np.multiply
        return super().gradient(
            elementwise(lambda y, dy, out: multiply(dy, y > 0, out=out), self.array, dy) if self.relu else dy
        )

    def read(self, block: Region) -> Array:
        pooled, pixels, taps = self._scratch(block)
        route(self.array[pooled], self.wins_down[:, *pooled], list(taps[0]))
        route(taps[0], self.wins_across[:, :, *pooled], list(taps))
        return pixels

    def _scratch(self, block: Region) -> tuple[Region, Array, Array]:
        """Where a block lies once pooled, room for its pixels, and a view of them by a tap's column and row."""
        (filters, rows, cols, samples), (down, across) = block, self.step
        rows, cols = slice(rows.start // down, rows.stop // down), slice(cols.start // across, cols.stop // across)
        pixels = empty([run.stop - run.start for run in block], self.array)
        windows = pixels.reshape(len(pixels), -1, down, across, cols.stop - cols.start, pixels.shape[3])
        return (filters, rows, cols, samples), pixels, windows.transpose(3, 2, 0, 1, 4, 5)
