"""Convolution as one matrix product: im2col forward, col2im backward."""

import math
from collections.abc import Callable

import numpy as np

from ...backend import Array
from .geometry import ConvShape, Region
from .memory import empty
from .outputs import Output
from .pieces import PIECE_BYTES, blocks
from .products import matmul
from .threads import each
from .windows import fold, unfold


def forward(x: Array, weight: Array, shape: ConvShape, y: Output) -> None:
    """``y = filters @ columns``, one piece of the output at a time."""
    filters = weight.reshape(shape.groups, shape.filters, -1)  # (G, F, C*kh*kw)
    columns_of = _column_maker(x, shape, y)

    def work(piece: Region) -> None:
        columns = columns_of(piece)
        y.write(_block(shape, piece), lambda out: matmul(filters[piece[0]], columns, _as_matrix(out, shape)))

    each(work, _pieces(x, shape, y.step))


def backward(dy: Output, x: Array, weight: Array, shape: ConvShape, need_dx: bool) -> tuple[Array, Array]:
    """``(dx, dweight)``. The columns are made again, since keeping them would cost ``kh * kw`` images."""
    columns_of = _column_maker(x, shape, dy)
    filters = weight.reshape(shape.groups, shape.filters, -1)
    dfilters = np.zeros(filters.shape, x.dtype)
    dx = np.zeros(x.shape, x.dtype) if need_dx else None

    def work(piece: Region) -> tuple[Array, Array]:
        doutput = _as_matrix(dy.read(_block(shape, piece)), shape)  # (G, F, windows)
        dfilter = matmul(doutput, columns_of(piece).swapaxes(1, 2))
        if not need_dx:
            return dfilter, None
        dcolumns = matmul(filters[piece[0]].swapaxes(1, 2), doutput)  # (G, C*kh*kw, windows)
        dwindows = dy.in_order(dcolumns.reshape(-1, *(run.stop - run.start for run in piece[1:])))
        return dfilter, fold(dwindows.reshape(-1, *weight.shape[2:], *dwindows.shape[1:]), shape.grid)

    def collect(piece: Region, result: tuple[Array, Array]) -> None:
        dfilters[piece[0]] += result[0]
        if dx is not None:
            shape.grid.add_patch(dx[shape.channels_of(piece[0])], piece[1:], result[1])

    each(work, _pieces(x, shape, dy.step), collect)
    return dx, dfilters.reshape(weight.shape)


def _column_maker(x: Array, shape: ConvShape, output: Output) -> Callable[[Region], Array]:
    """A function that copies a piece's windows into a matrix, ``(G, C*kh*kw, windows)``."""
    grid = shape.grid
    small = len(x) * grid.rows.padded * grid.cols.padded * shape.samples * x.itemsize <= PIECE_BYTES
    # A small batch is padded and put in order once; a large one, piece by piece.
    everything: Array = unfold(grid.read_patch(x, grid.everything(shape.samples)), grid) if small else None

    def columns_of(piece: Region) -> Array:
        channels, region = shape.channels_of(piece[0]), piece[1:]
        windows = everything[channels, :, :, *region] if small else unfold(grid.read_patch(x[channels], region), grid)
        columns = empty((len(windows) // shape.channels, shape.window_size, math.prod(windows.shape[3:])), x)
        windows = output.dealt(windows)
        columns.reshape(windows.shape)[...] = windows
        return columns

    return columns_of


def windows_per_piece(shape: ConvShape, numbers: int) -> int:
    """As many windows as fit in so many numbers; up to 8 times more if the product would be too thin to run well."""
    pixels = shape.channels * shape.grid.rows.stride * shape.grid.cols.stride  # that each window adds to a patch
    fit = numbers // (max(shape.window_size, pixels) + shape.filters)
    return max(fit, min(512, 8 * fit), 1)


def _pieces(x: Array, shape: ConvShape, step: tuple[int, int]) -> list[Region]:
    """Runs of groups, output rows, output columns and samples, with rows and columns in multiples of ``step``."""
    (height, width), (down, across) = shape.grid.output_size, step
    most = windows_per_piece(shape, PIECE_BYTES // x.itemsize) // (down * across)
    return [
        (groups, slice(rows.start * down, rows.stop * down), slice(cols.start * across, cols.stop * across), samples)
        for groups, rows, cols, samples in blocks((shape.groups, height // down, width // across, shape.samples), most)
    ]


def _block(shape: ConvShape, piece: Region) -> Region:
    return shape.filters_of(piece[0]), *piece[1:]


def _as_matrix(block: Array, shape: ConvShape) -> Array:
    """``(G, F, windows)``. For a block of a contiguous output it is a view, because pieces are contiguous."""
    return block.reshape(len(block) // shape.filters, shape.filters, -1)
