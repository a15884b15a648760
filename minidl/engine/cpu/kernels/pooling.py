"""Max and average pooling, on ``(N, H, W, C)`` arrays."""

import math
from typing import Any

import numpy as np

from ....backend import Array
from ...geometry import Box, Grid
from ..runtime.llvm import Vector, vector, where
from ..runtime.programs import constant, cut, in_parallel, program, scratch
from .boxes import add_patch, apart, as_images, boxes, clear_for, parts, read_patch, reusing_box, windows
from .elementwise import PIECE, SHORT_SUM, add_exactly, copy, pieces
from .sweeps import Block, sweep

MOST_TAPS = 64  # in a window whose pixels are all held in registers. A larger one is a loop.


@sweep
def _maximum(window: Array, *first_real: Vector, wins: bool) -> Any:
    """The greatest pixel; and the tap of the first one that great, or of the first NaN, but never of padding."""
    best, winner = vector(-math.inf), vector(sum(first_real))
    for tap, pixel in enumerate(window.flat):
        rival = where(best, "==", best, pixel, -math.inf)  # nothing beats a NaN
        if tap or first_real:
            winner = where(best, ">=", rival, winner, where(best, "==", best, tap, winner))
        best = where(best, ">=", pixel, best, where(best, "==", best, pixel, best)) if tap else pixel
    return (best, winner) if wins else best


@sweep
def _running_maximum(pixel: Vector, tap: Vector, best: Vector, winner: Vector) -> tuple[Vector, Vector]:
    wins = where(best, ">=", pixel, 0, where(best, "==", best, 1, 0))
    return where(wins, "!=", 0, pixel, best), where(wins, "!=", 0, tap, winner)


@sweep
def _of_winner(window: Array, winner: Vector) -> Vector:
    value = window.flat[0]
    for tap, pixel in enumerate(window.flat[1:], 1):
        value = where(winner, "==", tap, pixel, value)
    return value


@sweep
def _if_winner(dy: Vector, winner: Vector, tap: Vector) -> Vector:
    return dy * where(winner, "==", tap, 1, 0)


@sweep
def _to_winner(dy: Vector, winner: Vector, *, taps: int) -> list[Vector]:
    return [dy * where(winner, "==", tap, 1, 0) for tap in range(taps)]


@sweep
def _mean(window: Array) -> Vector:
    return window.sum() / window.size


@sweep
def _to_all(dy: Vector, *, taps: int) -> list[Vector]:
    return [dy / taps] * taps


@sweep
def _share(x: Vector, count: Vector) -> Vector:
    return x / count


def _taps_first(patch: Array, grid: Grid) -> Block:
    return Block(windows(patch, grid).transpose(3, 4, 0, 1, 2, 5))


def take_maxima(patch: Array, grid: Grid, y: Array, winners: Array | None, *first_real: Array) -> None:
    outputs = [y] if winners is None else [y, winners]
    _maximum(_taps_first(patch, grid), *first_real, out=outputs, wins=winners is not None)


def take_winners(patch: Array, grid: Grid, winners: Array, y: Array) -> None:
    _of_winner(_taps_first(patch, grid), winners, out=y)


def _tap_numbers(grid: Grid) -> Array:
    return constant(np.arange(grid.taps).reshape(*grid.kernel, 1))


def _pool_large(pixels: Array, grid: Grid, maximum: bool, y: Array, winners: Array | None, *first_real: Array) -> None:
    """``pixels`` are the windows. A mean has no winners, and their place holds its rounding error."""
    other = scratch("winners", y.shape) if winners is None else winners
    copy(-math.inf if maximum else 0.0, out=y)
    copy(0.0, out=other)
    for taps in first_real if maximum else ():
        copy(taps, out=other, add=True)
    totals = [array[:, :, :, None, None] for array in (y, other)]
    if maximum:
        _running_maximum(pixels, _tap_numbers(grid), *totals, out=totals)
    else:
        add_exactly(pixels, *totals)
        _share(y, float(grid.taps), out=y)


def give_to_winners(dy: Array, winners: Array, grid: Grid, dpatch: Array, add: bool = False) -> None:
    _to_winner(dy, winners, out=_taps_first(dpatch, grid), add=add, taps=grid.taps)


def _boxes(grid: Grid, x: Array) -> list[Box]:
    return boxes(len(x), grid, lambda rows, cols: grid.pixels(rows, cols) * x.shape[3])


@program
def forward(options: tuple[Grid, bool], y: Array, winners: Array | None, x: Array) -> None:
    (grid, maximum), (y, winners, x) = options, as_images(y, winners, x)
    first_down, first_across = (
        constant(np.maximum(axis.before - axis.stride * np.arange(outputs), 0) * step)
        for axis, outputs, step in zip(grid.axes, grid.outputs, (grid.cols.kernel, 1))
    )

    def pool(box: Box, first_real: list[Array]) -> None:
        patch = read_patch(x, grid, box, fill=-math.inf if maximum else 0.0)
        outputs = y[box], None if winners is None else winners[box]
        if grid.taps > MOST_TAPS:
            _pool_large(windows(patch, grid), grid, maximum, *outputs, *first_real)
        elif maximum:
            take_maxima(patch, grid, *outputs, *first_real)
        else:
            _mean(_taps_first(patch, grid), out=y[box])

    for box in in_parallel(_boxes(grid, x)):
        first_real = [first_down[box.rows, None, None], first_across[box.cols, None]] if grid.padded else []
        with reusing_box(grid, box, [x], *parts(box, y, winners), key=(box.rows.start, box.cols.start)) as is_new:
            if is_new:
                pool(box, first_real)


@program
def backward(grid: Grid, dx: Array, dy: Array, winners: Array | None) -> None:
    dx, dy, winners = as_images(dx, dy, winners)

    def spread(box: Box, dpatch: Array, add: bool) -> None:
        if grid.taps > MOST_TAPS and winners is None:
            _share(dy[box][:, :, :, None, None], float(grid.taps), out=windows(dpatch, grid), add=add)
        elif grid.taps > MOST_TAPS:
            given = (array[box][:, :, :, None, None] for array in (dy, winners))
            _if_winner(*given, _tap_numbers(grid), out=windows(dpatch, grid), add=add)
        elif winners is None:
            _to_all(dy[box], out=_taps_first(dpatch, grid), add=add, taps=grid.taps)
        else:
            give_to_winners(dy[box], winners[box], grid, dpatch, add)

    if not grid.is_tiled:
        clear_for(_boxes(grid, dx), grid, dx)
    for _, box in apart(_boxes(grid, dx), grid, None if grid.is_tiled else dx):
        with reusing_box(grid, box, [dx], *parts(box, dy, winners)) as is_new:
            if is_new and grid.is_tiled:
                spread(box, read_patch(dx, grid, box), add=False)
            elif is_new:
                copy(0.0, out=(dpatch := scratch("patch", (*grid.patch_shape(box), dx.shape[3]))))
                spread(box, dpatch, add=True)
                add_patch(dpatch, grid, box, dx)


@program
def global_forward(_: None, y: Array, x: Array) -> None:
    for samples in in_parallel(pieces(len(x), x.size)):
        for some in cut(samples.stop - samples.start, math.ceil(x[samples, 0].size / PIECE)):
            terms, means = x[samples][some], y[samples][some][:, None, None]
            if 1 < x.shape[1] <= SHORT_SUM:  # down the columns first, which is quicker
                images, terms = terms, scratch("columns", terms[:, :1].shape)
                copy(0.0, out=terms)
                copy(images, out=terms, add=True)
            copy(0.0, out=(sums := scratch("sums", (2, *means.shape))))
            add_exactly(terms, *sums)
            _share(sums[0], float(x.shape[1] * x.shape[2]), out=means)


@program
def global_backward(_: None, dx: Array, dy: Array) -> None:
    for samples in in_parallel(pieces(len(dx), dx.size)):
        _share(dy[samples, None, None], float(dx.shape[1] * dx.shape[2]), out=dx[samples])
