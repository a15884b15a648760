"""Direct convolution, or *implicit GEMM*: im2col's three matrix products, on views of the windows and not a copy."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ....backend import Array
from ....layers.tensors import Shape
from ...geometry import Box, ConvPlan, Grid
from ..kernels.boxes import CACHE, add_patch, apart, boxes, clear_for, read_patch, windows
from ..kernels.elementwise import copy, pieces
from ..kernels.matrices import WIDE, multiply, stack, transpose
from ..runtime.llvm import LANES
from ..runtime.programs import SHARES, cut, in_parallel, scratch, spaced, whole_vectors
from .epilogue import Gradient, Output, box_unit

TASK = 1 << 16  # the fewest multiplications that are worth a task
FEW_OUTPUTS = 256
MOST_CHANNELS = 64  # that count towards a box's size: with more, each number is used too often for that to matter


def prepared_shape(plan: ConvPlan) -> Shape:
    _, groups, channels, filters, grid, _ = plan.shape
    return (0,) if _skips_preparing(plan) else (*grid.kernel, channels, spaced(groups * filters))


def _skips_preparing(plan: ConvPlan) -> bool:
    """Whether there are many weights and few outputs, so that preparing the weights takes as long as using them."""
    samples, _, channels, _, grid, _ = plan.shape
    few = samples * math.prod(grid.outputs) <= FEW_OUTPUTS and channels * grid.taps * WIDE <= 4 * CACHE
    return few and len(_filter_runs(plan)) > 1


def prepare(plan: ConvPlan, kernels: Array, weight: Array) -> None:
    """From ``(F, C, kh, kw)`` to ``(kh, kw, C, F)``, since a vector holds neighbouring filters."""
    for channels in in_parallel(pieces(weight.shape[1], weight.size, LANES)):
        out = kernels[:, :, channels, : len(weight)].transpose(2, 0, 1, 3)
        transpose(stack(weight[:, channels], 1, 3), out=stack(out, 3))


def _tasks_worth_having(plan: ConvPlan) -> int:
    samples, groups, channels, filters, grid, _ = plan.shape
    return min(max(samples * math.prod(grid.outputs) * grid.taps * groups * channels * filters // TASK, 1), SHARES)


def _filter_runs(plan: ConvPlan) -> list[slice]:
    """Many weights for few outputs are shared out by filters, so that each is read once."""
    _, groups, channels, filters, grid, _ = plan.shape
    if groups > 1 or grid.taps * channels * filters <= CACHE // 2:
        return cut(groups * filters, 1)
    return cut(filters, SHARES, WIDE)


def _boxes(plan: ConvPlan, filters: int, least: int) -> list[Box]:
    samples, groups, channels, _, grid, _ = plan.shape
    inputs = min(groups * channels, MOST_CHANNELS)
    return boxes(samples, grid, lambda h, w: grid.pixels(h, w) * inputs + h * w * filters, box_unit(plan), least)


def _width(plan: ConvPlan, filters: slice) -> int:
    """Where there is room for them, a product takes in spare lanes, which saves storing parts of vectors."""
    count = filters.stop - filters.start
    return whole_vectors(count) if plan.shape.groups == 1 else count


def _by_group(array: Array, groups: int) -> Array:
    """``(..., groups * n)`` as ``(groups, ..., n)``."""
    return array.reshape(*array.shape[:-1], groups, -1).transpose(-2, *range(array.ndim - 1), -1)


def forward(plan: ConvPlan, output: Output, x: Array, kernels: Array) -> None:
    if _skips_preparing(plan):
        return _forward_unprepared(plan, output, x, kernels)
    groups, grid, runs = plan.shape.groups, plan.shape.grid, _filter_runs(plan)
    all_boxes = _boxes(plan, runs[0].stop, _tasks_worth_having(plan) // len(runs))
    for filters, box in in_parallel(itertools.product(runs, all_boxes)):
        weights = kernels[..., filters.start : filters.start + _width(plan, filters)]
        with output.reusing(box, x, weights, filters=filters) as is_new:
            if is_new:
                cols = _by_group(windows(read_patch(x, grid, box), grid), groups)  # (G, N, OH, OW, kh, kw, C)
                maps = output.buffer(box, (*box.shape, weights.shape[3]), filters)
                multiply(stack(cols, 3, 3), stack(_by_group(weights, groups), 3), out=stack(_by_group(maps, groups), 3))
                output.finish(maps, box, filters)


def _forward_unprepared(plan: ConvPlan, output: Output, x: Array, weight: Array) -> None:
    """Each task prepares a few filters in its cache, and uses them at once."""
    grid = plan.shape.grid
    box = Box(slice(0, len(x)), *(slice(0, size) for size in grid.outputs))
    for _ in in_parallel([box]):
        cols = windows(read_patch(x, grid, box, shared=True), grid)
    for filters in in_parallel(cut(len(weight), len(weight), WIDE)):
        kernels = scratch("kernels", (*grid.kernel, weight.shape[1], _width(plan, filters)))
        used = kernels[..., : filters.stop - filters.start].transpose(2, 0, 1, 3)
        transpose(stack(weight[filters], 1, 3), out=stack(used, 3))
        maps = output.buffer(box, (*box.shape, kernels.shape[3]), filters)
        multiply(stack(cols, 3, 3), stack(kernels, 3), out=stack(maps, 3))
        output.finish(maps, box, filters)


def backward(
    plan: ConvPlan, gradient: Gradient, dx: Array | None, dweight: Array, x: Array, weight: Array, kernels: Array
) -> None:
    """With few weights, one visit to each box makes both gradients. With many, each has its own boxes."""
    (_, _, channels, _, grid, _), runs = plan.shape, _filter_runs(plan)
    all_boxes = _boxes(plan, runs[0].stop, _tasks_worth_having(plan) // len(runs))
    together, turned = len(runs) == 1 and dx is not None, None if dx is None else _turned(plan, weight)
    sums = scratch("dweight", (SHARES // len(runs), *grid.kernel, channels, len(weight)), shared=True, spaced_from=4)
    started = set()
    if dweight is not None:
        visits = (
            ((runs[0], *each) for each in _visits(grid, all_boxes, dx)) if together else _in_shares(runs, all_boxes)
        )
        for filters, share, box in visits:
            add = (share, filters.start) in started
            started.add((share, filters.start))
            with gradient.reusing(box, share, x, dx if together else None, sums[share], (add, filters.start)) as is_new:
                if is_new:
                    dmaps = gradient.read(box, (*box.shape, filters.stop - filters.start), share, filters)
                    _add_weight_gradient(plan, box, dmaps, x, sums[share, ..., filters], add)
                    if together:
                        _add_input_gradient(plan, box, dmaps, turned, dx)
        add_to_gradient(sums[: len(started) // len(runs)], dweight)
    if dx is not None and not (together and dweight is not None):
        all_boxes = _boxes(plan, min(len(weight), MOST_CHANNELS), _tasks_worth_having(plan) // 2)
        for _, box in _visits(grid, all_boxes, dx):
            _add_input_gradient(plan, box, gradient.read(box, (*box.shape, len(weight))), turned, dx)


def _add_weight_gradient(plan: ConvPlan, box: Box, dmaps: Array, x: Array, sums: Array, add: bool) -> None:
    groups, grid = plan.shape.groups, plan.shape.grid
    cols = _by_group(windows(read_patch(x, grid, box), grid), groups).transpose(0, 4, 5, 6, 1, 2, 3)
    multiply(stack(cols, 3, 3), stack(_by_group(dmaps, groups), 3), out=stack(_by_group(sums, groups), 3), add=add)


def _in_shares(runs: list[slice], all_boxes: list[Box]) -> Iterator[tuple[slice, int, Box]]:
    shares = enumerate(cut(len(all_boxes), SHARES // len(runs)))
    for filters, (share, some) in in_parallel(itertools.product(runs, shares)):
        yield from ((filters, share, box) for box in all_boxes[some])


def add_to_gradient(sums: Array, dweight: Array) -> None:
    """``sums`` is ``(shares, kh, kw, C, F)``."""
    for channels in in_parallel(pieces(dweight.shape[1], sums.size, LANES)):
        total = sums[0, :, :, channels]
        if len(sums) > 1:
            copy(sums[1:, :, :, channels], out=total, add=True)
        transpose(stack(total.transpose(2, 0, 1, 3), 3), out=stack(dweight[:, channels], 1, 3), add=True)


def _turned(plan: ConvPlan, weight: Array) -> Array:
    """The weight as ``(G, kh, kw, F, C)``."""
    _, groups, channels, filters, grid, _ = plan.shape
    if grid.taps == 1:
        return weight.reshape(groups, 1, 1, filters, channels)
    kernels = scratch("kernels", (len(weight), *grid.kernel, channels), shared=True, spaced_from=1)
    for some in in_parallel(pieces(len(weight), weight.size)):
        transpose(stack(weight[some], 1, 2), out=stack(kernels[some], 2))
    return kernels.reshape(groups, filters, *kernels.shape[1:]).transpose(0, 2, 3, 1, 4)


def _is_bare(grid: Grid) -> bool:
    """Whether each pixel is under exactly one tap of one window, so that ``dx`` is a product with nothing to add."""
    return grid.is_tiled and grid.rows.dilation == grid.cols.dilation == 1


def _visits(grid: Grid, all_boxes: list[Box], dx: Array) -> Iterator[tuple[int, Box]]:
    if _is_bare(grid):
        return apart(all_boxes, grid, None)
    clear_for(all_boxes, grid, dx)
    return apart(all_boxes, grid, dx)


def _add_input_gradient(plan: ConvPlan, box: Box, dmaps: Array, kernels: Array, dx: Array) -> None:
    """col2im needs no copy either: the product is added straight onto the windows."""
    groups, grid, bare = plan.shape.groups, plan.shape.grid, _is_bare(plan.shape.grid)
    dpatch = read_patch(dx, grid, box) if bare else scratch("patch", (*grid.patch_shape(box), dx.shape[3]))
    if not bare:
        copy(0.0, out=dpatch)
    dcols = _by_group(windows(dpatch, grid), groups).transpose(0, 4, 5, 1, 2, 3, 6)  # (G, kh, kw, N, OH, OW, C)
    dmaps = _by_group(dmaps, groups)[:, None, None]
    if whole_rows := groups == grid.cols.dilation == 1:  # a row of taps lies side by side, with all its channels
        weights, out = stack(kernels.swapaxes(2, 3), 1, 2), stack(dcols.transpose(0, 1, 3, 4, 5, 2, 6), 3, 2)
    else:
        weights, out = stack(kernels), stack(dcols, 3)
    repeats = (groups, grid.rows.kernel, 1 if whole_rows else grid.cols.kernel, *dmaps.shape[3:])
    multiply(stack(np.broadcast_to(dmaps, repeats), 3), weights, out=out, add=not bare)
    if not bare:
        add_patch(dpatch, grid, box, dx)
