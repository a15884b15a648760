"""Direct convolution in which no channels mix, so that there is no matrix product. Patches are ``(N, H, W, lanes)``.

Several output rows are summed at once in registers, and share each pixel that is loaded.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...backend import Array
from ...layers.windows import Axis
from ..geometry import Box, Grid
from .boxes import fill_round, windows
from .elementwise import copy
from .llvm import Vector, where
from .programs import cut, scratch
from .sweeps import Block, sweep

MOST_ROWS, MOST_TAPS = 8, 7  # along a side. With one pixel, that many sums and taps fill sixteen registers.


def _meetings(rows: int, taps: tuple[int, ...], stride: int, dilation: int) -> list[tuple[int, int, int, int]]:
    """Each tap's column, pixel row, output row and tap row, in the order that keeps the fewest numbers in use."""
    return sorted((v, i * stride + u * dilation, i, u) for i in range(rows) for u, v in np.ndindex(taps))


@sweep
def _sums(pixels: Array, taps: Array, bias: Vector, floor: Vector, *, rows: int, stride: int, dilation: int) -> Any:
    sums = [bias] * rows
    for v, row, i, u in _meetings(rows, taps.shape, stride, dilation):
        sums[i] += pixels[row, v] * taps[u, v]
    return [where(floor, ">", total, floor, total) for total in sums]


@sweep
def _tap_sums(pixels: Array, dy: Array, *, taps: tuple[int, int], stride: int, dilation: int) -> Array:
    sums = np.zeros(taps, object)
    for v, row, i, u in _meetings(len(dy), taps, stride, dilation):
        sums[u, v] += pixels[row, v] * dy[i, 0]
    return sums


def rows_at_once(rows: int) -> int:
    return math.ceil(rows / math.ceil(rows / MOST_ROWS))


def _blocks(
    patch: Array, grid: Grid, maps: Array, most: tuple[int, int]
) -> Iterator[tuple[Block, Block, tuple[slice, ...]]]:
    """For a part of the kernel and some runs of rows: the pixels, the maps, and that part."""
    height, (rows, cols) = maps.shape[1], grid.axes
    run = rows_at_once(height)
    parts = (cut(size, math.ceil(size / limit)) for size, limit in zip(grid.kernel, most))
    for down, across in itertools.product(*parts):
        for top, end in (0, height - height % run), (height - height % run, height):
            if count := min(run, end - top):
                part = rows._replace(kernel=down.stop - down.start)
                tall = Axis(part.reach(count), count * rows.stride, 1, 0, 0)
                corner = patch[:, top * rows.stride + down.start * rows.dilation :, across.start * cols.dilation :]
                view = windows(corner, grid._replace(rows=tall, cols=cols._replace(kernel=across.stop - across.start)))
                outputs = maps[:, top:end].reshape(len(maps), -1, count, 1, *maps.shape[2:])
                pixels = view[:, : outputs.shape[1], : maps.shape[2]].transpose(3, 4, 0, 1, 2, 5)
                yield Block(pixels, fixed=True), Block(outputs.transpose(2, 3, 0, 1, 4, 5)), (down, across)


def is_one_part(grid: Grid) -> bool:
    return max(grid.kernel) <= MOST_TAPS


def correlate(patch: Array, taps: Array, grid: Grid, ending: Any = None, *, out: Array, add: bool = False) -> None:
    """``taps`` is ``(kh, kw, lanes)``. A kernel of one part can take an ``ending``: a bias, and a floor for the sums."""
    ending = ending or (0.0, -math.inf)
    steps = {"stride": grid.rows.stride, "dilation": grid.rows.dilation}
    for pixels, outputs, part in _blocks(patch, grid, out, (MOST_TAPS, MOST_TAPS)):
        later = add or any(run.start for run in part)
        _sums(pixels, Block(taps[part]), *ending, out=outputs, add=later, rows=len(outputs.array), **steps)


def add_tap_gradient(patch: Array, dmaps: Array, grid: Grid, *, out: Array) -> None:
    """``out`` is ``(kh, kw, ...)``, and is summed over the axes of ``dmaps`` that it lacks."""
    steps = {"stride": grid.rows.stride, "dilation": grid.rows.dilation}
    for pixels, outputs, part in _blocks(patch, grid, dmaps, (MOST_TAPS, 3 if grid.taps <= 9 else 1)):
        _tap_sums(pixels, outputs, out=Block(out[part]), add=True, taps=out[part].shape[:2], **steps)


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
