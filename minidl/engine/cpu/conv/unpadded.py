"""Depthwise convolution with a kernel so small that copying a padded patch would take as long as the sums.

It reads the image where it lies. The outputs along each edge use only the taps that fall inside.
"""

import itertools
from collections.abc import Iterator

from ....backend import Array
from ....layers.windows import Axis
from ...geometry import Box, ConvPlan, Grid
from ..kernels import stencils
from ..kernels.boxes import boxes
from ..kernels.elementwise import copy
from ..runtime.programs import SHARES, cut, in_parallel, scratch
from . import direct
from .epilogue import Gradient, Options, Output

prepared_shape, prepare = direct.prepared_shape, direct.prepare


def supports(plan: ConvPlan) -> bool:
    small = (axis.stride == axis.dilation == 1 and max(axis[3:]) < axis.kernel <= 3 for axis in plan.shape.grid.axes)
    return plan.method == "direct" and all(small) and not plan.pool


def _alike(axis: Axis, size: int, outputs: slice) -> Iterator[tuple[slice, slice, slice]]:
    """Runs of outputs that use the same taps: counted from the first, with those taps and their pixels."""

    def taps(output: int) -> tuple[int, int]:
        return max(axis.before - output, 0), min(size + axis.before - output, axis.kernel)

    for (first, end), group in itertools.groupby(range(outputs.start, outputs.stop), taps):
        run = list(group)
        pixels = slice(run[0] + first - axis.before, run[-1] + end - axis.before)
        yield slice(run[0] - outputs.start, run[-1] + 1 - outputs.start), slice(first, end), pixels


def _pieces(x: Array, grid: Grid, box: Box, maps: Array) -> Iterator[tuple[Array, Grid, tuple[slice, slice], Array]]:
    """Each one's pixels, its window, an index of its taps, and its part of ``maps``."""
    for (rows, down, top), (cols, across, left) in itertools.product(*map(_alike, grid.axes, grid.size, box[1:])):
        height, width = (Axis(run.stop - run.start, 1, 1, 0, 0) for run in (down, across))
        yield x[box.samples, top, left], grid._replace(rows=height, cols=width), (down, across), maps[:, rows, cols]


def _boxes(samples: int, grid: Grid, channels: int) -> list[Box]:
    """Each pixel passes only once, so a box need not fit the cache."""
    return boxes(samples, grid, lambda rows, cols: rows * cols * channels // 4, (7, grid.outputs[1]), least=4)


def _correlate(x: Array, taps: Array, grid: Grid, output: Output) -> None:
    for box in in_parallel(_boxes(len(x), grid, x.shape[3])):
        with output.reusing(box, x) as is_new:
            if is_new:
                for patch, window, used, maps in _pieces(x, grid, box, output.y[box]):
                    stencils.correlate(patch, taps[used], window, output.bias, out=maps)
                output.finish(output.y[box], box, has_bias=True)


def forward(plan: ConvPlan, output: Output, x: Array, kernels: Array) -> None:
    _correlate(x, kernels[:, :, 0, : x.shape[3]], plan.shape.grid, output)


def backward(
    plan: ConvPlan, gradient: Gradient, dx: Array | None, dweight: Array, x: Array, weight: Array, kernels: Array
) -> None:
    grid, channels = plan.shape.grid, x.shape[3]
    all_boxes = _boxes(len(x), grid, channels)
    shares = cut(len(all_boxes), SHARES)
    sums = scratch("dweight", (len(shares), *grid.kernel, 1, channels), shared=True, spaced_from=4)
    dy = scratch("dz", gradient.dy.shape, shared=True) if gradient.activated else gradient.dy
    for share, some in in_parallel(enumerate(shares)):
        copy(0.0, out=sums[share])
        for box in all_boxes[some]:
            dmaps, own = gradient.read(box, dy[box].shape, share), scratch("sums", sums.shape[1:])
            if gradient.activated and dx is not None:
                copy(dmaps, out=dy[box])
            copy(0.0, out=own)  # short sums round less
            for patch, window, used, maps in _pieces(x, grid, box, dmaps):
                stencils.add_tap_gradient(patch, maps, window, out=own[used])
            copy(own, out=sums[share], add=True)
    direct.add_to_gradient(sums, dweight)
    if dx is not None:  # the same sum, with the kernel turned round and the rest of its reach as padding
        rows, cols = (Axis(a.kernel, 1, 1, a.kernel - 1 - a.before, a.kernel - 1 - a.after) for a in grid.axes)
        back = plan.shape._replace(grid=Grid(rows, cols, grid.outputs, grid.size))
        output = Output(Options(plan._replace(shape=back)), dx, None, None, None, None)
        _correlate(dy, kernels[::-1, ::-1, 0, :channels], back.grid, output)
