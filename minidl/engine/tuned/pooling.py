"""Max and average pooling of ``(C, H, W, N)`` arrays, a few channels at a time."""

import math
from typing import TypeAlias

import numpy as np

from ...backend import Array
from .geometry import Axis, Grid
from .memory import empty
from .pieces import in_runs
from .windows import fold, unfold

# For each tap after the first, where it beat all the taps before it: along rows, then down columns.
Wins: TypeAlias = tuple[Array, Array]


def max_forward(x: Array, grid: Grid, keep: bool) -> tuple[Array, Wins]:
    """The maximum along each row of a window, then down those. So a tie goes to the first in row-major order."""
    (rows, cols) = grid
    channels, _, _, samples = x.shape
    y = empty((channels, *grid.output_size, samples), x)
    strip_shape = (channels, rows.reach(rows.outputs), cols.outputs, samples)
    across, down = room_for_wins(cols.kernel, strip_shape, x, keep), room_for_wins(rows.kernel, y.shape, x, keep)

    def work(run: slice) -> None:
        patch = grid.read_patch(x[run], grid.everything(samples), fill=-math.inf)
        if not keep:  # with no ties to settle, the axis with long runs can take the larger half of the work
            running_max(_taps(running_max(_taps(patch, rows, 1), down[:, run]), cols, 2), across[:, run], y[run])
            return
        # The taps along a row come in short runs, which are quicker to copy once than to compare twice.
        strips = running_max([np.ascontiguousarray(tap) for tap in _taps(patch, cols, 2)], across[:, run])
        running_max(_taps(strips, rows, 1), down[:, run], y[run])

    in_runs(work, channels, x.nbytes)
    return y, (across, down)


def max_backward(dy: Array, wins: Wins, grid: Grid) -> Array:
    (rows, cols), (across, down) = grid, wins
    channels, _, _, samples = dy.shape
    dx = empty((channels, rows.padded, cols.padded, samples), dy)
    height = rows.reach(rows.outputs)

    def work(run: slice) -> None:
        dstrips = empty((run.stop - run.start, height, cols.outputs, samples), dy)
        _route_along(dy[run], down[:, run], dstrips, rows, 1)
        _route_along(dstrips, across[:, run], dx[run, :height], cols, 2)

    in_runs(work, channels, dx.nbytes)
    if height < rows.padded:
        dx[:, height:] = 0
    # Padding comes first in a window of nothing but -inf. That gradient belongs to the first real pixel.
    if rows.before:
        dx[:, rows.before] += dx[:, : rows.before].sum(axis=1)
    if cols.before:
        dx[:, :, cols.before] += dx[:, :, : cols.before].sum(axis=2)
    return dx[:, rows.before : rows.before + rows.size, cols.before : cols.before + cols.size]


def _taps(x: Array, axis: Axis, dimension: int) -> list[Array]:
    return [x[(slice(None),) * dimension + (axis.tap(i, axis.outputs),)] for i in range(axis.kernel)]


def room_for_wins(taps: int, shape: tuple[int, ...], like: Array, keep: bool) -> Array:
    return empty((taps - 1 if keep else 0, *shape), like, bool)


def running_max(taps: list[Array], wins: Array, out: Array = None) -> Array:
    """The greatest of ``taps``. Fills ``wins`` unless it is empty."""
    best = taps[0]
    seen = np.isnan(best) if len(wins) and best.size and np.isnan(best.max()) else np.False_  # before `out` is written
    for i, tap in enumerate(taps[1:]):
        if len(wins):
            np.greater(tap, best, out=wins[i])
        best = np.maximum(best, tap, out=out)
    if len(wins) and best.size and np.isnan(best.max()):  # the first NaN wins
        for won, tap in zip(wins, taps[1:]):
            won |= np.isnan(tap) & ~seen
            seen = seen | np.isnan(tap)
    if out is not None and len(taps) == 1:
        out[...] = best
    return best if out is None else out


def route(dy: Array, wins: Array, out: list[Array]) -> None:
    """The gradient of ``running_max``: ``dy`` goes to the last tap that won, or to the first tap if none did."""
    for tap, won in reversed(list(zip(out[1:], wins))):
        np.multiply(dy, won, out=tap)
        dy = np.subtract(dy, tap, out=out[0])
    if len(out) == 1:
        out[0][...] = dy


def _route_along(dy: Array, wins: Array, out: Array, axis: Axis, dimension: int) -> None:
    taps = _taps(out, axis, dimension)
    if axis.stride == axis.kernel and out.shape[dimension] % axis.kernel == 0:  # each pixel is in just one window
        return route(dy, wins, taps)
    shares = list(empty((axis.kernel, *dy.shape), dy))
    route(dy, wins, shares)
    out[...] = 0
    for tap, share in zip(taps, shares):
        tap += share


def average_forward(x: Array, grid: Grid) -> Array:
    """The mean of each window. Padding counts as zeros."""
    channels, _, _, samples = x.shape
    y = empty((channels, *grid.output_size, samples), x)

    def work(run: slice) -> None:
        y[run] = unfold(grid.read_patch(x[run], grid.everything(samples)), grid).mean(axis=(1, 2))

    in_runs(work, channels, x.nbytes)
    return y


def average_backward(dy: Array, grid: Grid) -> Array:
    (rows, cols) = grid
    channels, _, _, samples = dy.shape
    dx = np.zeros((channels, rows.size, cols.size, samples), dy.dtype)

    def work(run: slice) -> None:
        share = dy[run, None, None] / (rows.kernel * cols.kernel)
        windows = np.broadcast_to(share, (len(share), rows.kernel, cols.kernel, *dy.shape[1:]))
        grid.add_patch(dx[run], grid.everything(samples), fold(windows, grid))

    in_runs(work, channels, dx.nbytes)
    return dx
