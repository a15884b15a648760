"""Where a convolution's pieces go. Pooling each while it is in the cache spares the net its largest array."""

from collections.abc import Callable, Sequence
from typing import Self

from ..backend import Array
from .geometry import Region
from .memory import empty
from .pooling import Wins, room_for_wins, route, running_max


class Output:
    """``y`` or ``dy``, ``(F, H, W, N)``, written or read a block at a time.

    A block's rows and columns come in multiples of ``step``, and its columns are dealt into ``step[1]`` piles: with
    two, the even columns and then the odd ones. That costs a convolution little, and gives pooling long runs.
    """

    step = (1, 1)

    def __init__(self, array: Array, bias: Array | None = None):
        self.array, self.bias = array, bias

    def write(self, block: Region, fill: Callable[[Array], object]) -> None:
        """Have ``fill`` write the block's pixels into an array, and add the bias."""
        fill(self.array[block])
        self._add_bias(block)

    def _add_bias(self, block: Region) -> None:
        if self.bias is not None:
            pixels = self.array[block]
            pixels += self.bias[block[0], None, None, None]

    def read(self, block: Region) -> Array:
        return self.array[block]

    def gradient(self, dy: Array) -> "Output":
        return Output(dy)

    def dealt(self, x: Array) -> Array:
        """View ``(..., W, N)`` in a block's order, as ``(..., piles, W / piles, N)``."""
        return x.reshape(*x.shape[:-2], -1, self.step[1], x.shape[-1]).swapaxes(-3, -2)

    def in_order(self, x: Array) -> Array:
        """Put the columns of ``(..., W, N)`` back from a block's order."""
        return x.reshape(*x.shape[:-2], self.step[1], -1, x.shape[-1]).swapaxes(-3, -2).reshape(x.shape)


class PooledOutput(Output):
    """Takes and gives whole blocks, but holds only the maximum of each ``step``-sized window, and which taps won."""

    def __init__(self, array: Array, bias: Array | None, step: tuple[int, int], wins: Wins):
        self.array, self.bias, self.step, self.wins = array, bias, step, wins

    @classmethod
    def empty(cls, shape: Sequence[int], like: Array, bias: Array | None, step: tuple[int, int], keep: bool) -> Self:
        (filters, height, width, samples), (down, across) = shape, step
        y = empty((filters, height // down, width // across, samples), like)
        return cls(
            y, bias, step, (room_for_wins(across, (down, *y.shape), y, keep), room_for_wins(down, y.shape, y, keep))
        )

    def write(self, block: Region, fill: Callable[[Array], object]) -> None:
        pooled, pixels, taps = self._scratch(block)
        fill(pixels)
        strips = running_max(list(taps), self.wins[0][:, :, *pooled], taps[0])
        running_max(list(strips), self.wins[1][:, *pooled], self.array[pooled])
        self._add_bias(pooled)

    def read(self, block: Region) -> Array:
        pooled, pixels, taps = self._scratch(block)
        route(self.array[pooled], self.wins[1][:, *pooled], list(taps[0]))
        route(taps[0], self.wins[0][:, :, *pooled], list(taps))
        return pixels

    def gradient(self, dy: Array) -> "Output":
        return PooledOutput(dy, None, self.step, self.wins)

    def _scratch(self, block: Region) -> tuple[Region, Array, Array]:
        """Where a block lies once pooled, room for its pixels, and a view of them by a tap's column and row."""
        (filters, rows, cols, samples), (down, across) = block, self.step
        rows, cols = slice(rows.start // down, rows.stop // down), slice(cols.start // across, cols.stop // across)
        pixels = empty([run.stop - run.start for run in block], self.array)
        windows = pixels.reshape(len(pixels), -1, down, across, cols.stop - cols.start, pixels.shape[3])
        return (filters, rows, cols, samples), pixels, windows.transpose(3, 2, 0, 1, 4, 5)
