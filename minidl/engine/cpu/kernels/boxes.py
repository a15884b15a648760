"""Cut an image's outputs into boxes that fit the cache, and move their patches in and out.

A *box* is some samples, rows and columns of the output. Its *patch* is the padded pixels that it depends on.
"""

import collections
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ....backend import Array
from ....layers.windows import Axis
from ...geometry import Box, Grid
from ..runtime.programs import SHARES, cut, in_parallel, reusing, scratch, strided
from .elementwise import copy, flat_pieces

CACHE = 48 * 1024  # the numbers that a box should work on: three eighths of a small second-level cache


def boxes(
    samples: int, grid: Grid, numbers: Callable[[int, int], int], unit: Sequence[int] = (1, 1), least: int = 1
) -> list[Box]:
    """``numbers(rows, cols)`` is what one sample of a box needs. A box starts at multiples of ``unit``.

    There are at ``least`` so many, if the outputs can be cut that small.
    """
    counts, units = [1, 1], [math.ceil(outputs / step) for outputs, step in zip(grid.outputs, unit)]

    def size(counts: list[int]) -> list[int]:
        return [math.ceil(total / count) * step for total, count, step in zip(units, counts, unit)]

    while (now := numbers(*size(counts))) > CACHE or samples * math.prod(counts) < least:
        rows, cols = size(counts)
        halves = [[min(2 * counts[0], units[0]), counts[1]], [counts[0], min(2 * counts[1], units[1])]]
        halves = [half for half in (halves[::-1] if cols > 16 * rows else halves) if half != counts]
        if samples * math.prod(counts) >= least:  # a patch that is mostly overlap, as under dilation, gains nothing
            halves = [half for half in halves if numbers(*size(half)) < 0.75 * now]
        if not halves:
            break
        counts = halves[0]
    together = max(CACHE // now, 1) if counts == [1, 1] else 1
    groups = max(math.ceil(samples / together), least)
    groups += -groups % SHARES if groups > SHARES else groups % 2 * (groups > 1)  # so that threads get equal shares
    return list(itertools.starmap(Box, itertools.product(cut(samples, groups), *map(cut, grid.outputs, counts, unit))))


def reusing_box(
    grid: Grid, box: Box, images: Iterable[Array], *others: Array, key: Any = None
) -> AbstractContextManager[bool]:
    """``reusing``, for work on the box's patch of some ``images``, and on the ``others``."""
    pixels, inside = grid.locate(box)
    patches = (None if image is None else image[pixels] for image in images)
    return reusing((key, box.shape, inside.rows.start, inside.cols.start), *patches, *others)


def parts(index: tuple[Any, ...], *arrays: Array | None) -> list[Array]:
    return [None if array is None else array[index] for array in arrays]


def as_images(*arrays: Array | None, axis: int = 1) -> list[Array]:
    """A signal is an image of one row, and a vector one of one pixel."""
    return [None if array is None else np.expand_dims(array, (axis, axis + 1)[: 4 - array.ndim]) for array in arrays]


def read_patch(
    x: Array,
    grid: Grid,
    box: Box,
    *,
    fill: float = 0.0,
    width: int | None = None,
    copied: bool = False,
    shared: bool = False,
) -> Array:
    """A view of ``x`` if that will do, unless it must be ``copied``. ``width`` leaves room for more channels."""
    pixels, inside = grid.locate(box)
    real, shape = x[pixels], (*grid.patch_shape(box), width or x.shape[3])
    if real.shape == shape and not copied:
        return real
    patch = scratch("patch", shape, shared=shared, spaced_from=2 if copied else None)
    fill_round(patch, inside._replace(samples=slice(0, len(real))), fill)
    if real.size:
        copy(real, out=patch[inside][: len(real), ..., : x.shape[3]])
    return patch


def fill_round(patch: Array, inside: Box, fill: float = 0.0) -> None:
    """Fill at least what is not ``inside``."""
    samples, rows, cols = inside
    if 2 * math.prod(inside.shape) < math.prod(patch.shape[:3]) or samples.stop < len(patch):
        return copy(fill, out=patch)
    for edge in (
        patch[:, : rows.start],
        patch[:, rows.stop :],
        patch[:, rows, : cols.start],
        patch[:, rows, cols.stop :],
    ):
        if edge.size:
            copy(fill, out=edge)


def windows(patch: Array, grid: Grid) -> Array:
    """A view, ``(N, OH, OW, kh, kw, C)``."""
    (samples, height, width, channels), (sample, down, across, channel) = patch.shape, patch.strides
    rows, cols = grid.axes
    steps = down * rows.stride, across * cols.stride, down * rows.dilation, across * cols.dilation
    shape = samples, rows.fit(height), cols.fit(width), rows.kernel, cols.kernel, channels
    return strided(patch, shape, (sample, *steps, channel))


def apart(all_boxes: list[Box], grid: Grid, dx: Array | None) -> Iterator[tuple[int, Box]]:
    """Loop over boxes that will ``add_patch`` to ``dx``, so that no two whose patches overlap ever run at once.

    Each comes with the number of its share, and no two boxes of one share run at once either.
    """
    if dx is None:
        rounds = [[[box] for box in all_boxes]]
    elif len(by_samples(all_boxes)) >= SHARES:
        rounds = [by_samples(all_boxes)]
    else:  # in rounds, as the squares of one colour on a chessboard
        colours = [_colours(grid.axes[i], [box[1 + i] for box in all_boxes]) for i in range(2)]
        by_colour = collections.defaultdict(list)
        for box in all_boxes:
            by_colour[colours[0][box.rows.start], colours[1][box.cols.start]].append([box])
        rounds = list(by_colour.values())
    for groups in rounds:
        for share, some in in_parallel(enumerate(cut(len(groups), SHARES))):
            for box in itertools.chain(*groups[some]):
                yield share, box


def by_samples(all_boxes: list[Box]) -> list[list[Box]]:
    return [list(group) for _, group in itertools.groupby(all_boxes, lambda box: box.samples.start)]


def _colours(axis: Axis, runs: list[slice]) -> dict[int, int]:
    starts = sorted({run.start for run in runs})
    shortest = min((after - before for before, after in itertools.pairwise(starts)), default=1)
    count = 1 + math.ceil(max(axis.span - axis.stride, 0) / (shortest * axis.stride))
    return {start: i % count for i, start in enumerate(starts)}


def clear_for(all_boxes: list[Box], grid: Grid, dx: Array | None) -> None:
    """Make ``dx`` ready for ``add_patch``. A box that is alone on its pixels sets them, and needs no zeros."""
    if dx is not None and not all(_owns_its_samples(grid, box) for box in all_boxes):
        for (piece,) in in_parallel(flat_pieces(dx)):
            copy(0.0, out=piece)


def _owns_its_samples(grid: Grid, box: Box) -> bool:
    return box.shape[1:] == grid.outputs and grid.locate(box)[0].shape[1:] == grid.size


def add_patch(dpatch: Array, grid: Grid, box: Box, dx: Array) -> None:
    pixels, inside = grid.locate(box)
    if dx[pixels].size:
        copy(dpatch[inside][..., : dx.shape[3]], out=dx[pixels], add=not _owns_its_samples(grid, box))
