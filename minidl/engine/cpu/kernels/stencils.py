"""Direct convolution in which no channels mix, so that there is no matrix product. Patches are ``(N, H, W, lanes)``.

Several output rows are summed at once in registers, and share each pixel that is loaded.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from ....backend import Array
from ....layers.windows import Axis
from ...geometry import Box, Grid
from ..runtime.llvm import Value, Vector, repeat
from ..runtime.programs import cut, scratch
from .boxes import fill_round, windows
from .elementwise import copy
from .sweeps import Block, Columns, sweep

MOST_ROWS, MOST_TAPS = 8, 8  # down a column: about as many sums and taps as there are registers


def _collectives(rows: int, taps: int, stride: int, dilation: int) -> list[tuple[int, int, int]]:
    """Down one column: each product's pixel, output and tap, in the order that keeps the fewest numbers in use."""
    return sorted((i * stride + u * dilation, i, u) for i in range(rows) for u in range(taps))


@sweep
def _sums(pixels: Any, taps: Any, bias: Vector, *, rows: int, stride: int, dilation: int) -> Any:
    (width, pixels_in), (_, taps_in) = pixels, taps

    def add_column(v: Value, sums: list[Vector]) -> list[Vector]:
        column, factors = pixels_in(v), taps_in(v)
        for row, i, u in _collectives(rows, len(factors), stride, dilation):
            sums[i] += column[row] * factors[u]
        return sums

    return repeat(width, add_column, [bias] * rows)


@sweep
def _tap_sums(pixels: Array, dy: Array, *, taps: int, stride: int, dilation: int) -> list[Any]:
    sums: list[Any] = [0] * taps
    for row, i, u in _collectives(len(dy), taps, stride, dilation):
        sums[u] += pixels[row, 0] * dy[i, 0]
    return sums


def rows_at_once(rows: int) -> int:
    return math.ceil(rows / math.ceil(rows / MOST_ROWS))


def _runs(patch: Array, grid: Grid, maps: Array) -> Iterator[tuple[Array, Array, slice]]:
    """For some rows of the kernel and some runs of output rows: the pixels, the maps, and those kernel rows.

    The pixels are ``(height, kw, N, runs, OW, lanes)``, and the maps ``(rows, 1, N, runs, OW, lanes)``.
    """
    height, rows = maps.shape[1], grid.rows
    run = rows_at_once(height)
    for part in cut(rows.kernel, math.ceil(rows.kernel / MOST_TAPS)):
        for top, end in itertools.pairwise((0, height - height % run, height)):
            if count := min(run, end - top):
                reach = rows._replace(kernel=part.stop - part.start).reach(count)
                below = patch[:, top * rows.stride + part.start * rows.dilation :]
                view = windows(below, grid._replace(rows=Axis(reach, count * rows.stride, 1, 0, 0)))
                outputs = maps[:, top:end].reshape(len(maps), -1, count, 1, *maps.shape[2:])
                pixels = view[:, : outputs.shape[1], : maps.shape[2]]
                yield pixels.transpose(3, 4, 0, 1, 2, 5), outputs.transpose(2, 3, 0, 1, 4, 5), part


def correlate(patch: Array, taps: Array, grid: Grid, bias: Any = None, *, out: Array, add: bool = False) -> None:
    """``taps`` is ``(kh, kw, lanes)``. With up to ``MOST_TAPS`` rows it can take a ``bias``."""
    steps, bias = {"stride": grid.rows.stride, "dilation": grid.rows.dilation}, 0.0 if bias is None else bias
    for pixels, maps, part in _runs(patch, grid, out):
        later = add or part.start > 0
        _sums(Columns(pixels), Columns(taps[part]), bias, out=Block(maps), add=later, rows=len(maps), **steps)


def add_tap_gradient(patch: Array, dmaps: Array, grid: Grid, *, out: Array) -> None:
    """``out`` is ``(kh, kw, OW or 1, lanes)``. The kernel's columns are swept like the samples."""
    steps = {"stride": grid.rows.stride, "dilation": grid.rows.dilation}
    for pixels, maps, part in _runs(patch, grid, dmaps):
        pixels, sums = pixels[:, None].transpose(0, 1, 3, 4, 2, 5, 6), out[part, None]
        _tap_sums(Block(pixels), Block(maps[:, :, :, :, None]), out=Block(sums), add=True, taps=len(sums), **steps)


def correlate_back(dmaps: Array, taps: Array, grid: Grid, box: Box, *, out: Array, add: bool = False) -> None:
    """The gradient of the patch's real pixels: the same sum with the kernel turned round, over a framed ``dmaps``."""
    inside = grid.locate(box)[1]
    back = grid._replace(rows=grid.rows._replace(stride=1), cols=grid.cols._replace(stride=1))
    framed = scratch("framed", (len(out), *map(Axis.reach, back.axes, out.shape[1:3]), out.shape[3]), spaced_from=2)
    rows, cols = (slice(a.span - 1, a.span - 1 + n * a.stride, a.stride) for a, n in zip(grid.axes, box.shape[1:]))
    if grid.rows.stride == grid.cols.stride == 1:
        fill_round(framed, Box(slice(0, len(framed)), rows, cols))
    else:
        copy(0.0, out=framed)
    copy(dmaps, out=framed[:, rows, cols])
    if all(inside.shape):
        correlate(framed[:, inside.rows.start :, inside.cols.start :], taps[::-1, ::-1], back, out=out[inside], add=add)
