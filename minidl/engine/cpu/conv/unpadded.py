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
    small = (axis.dilation == 1 and max(axis.stride - 1, *axis[3:]) < axis.kernel <= 5 for axis in plan.shape.grid.axes)
    return plan.method == "direct" and all(small) and not plan.pool


def _alike(axis: Axis, size: int, outputs: slice) -> Iterator[tuple[slice, slice, slice]]:
    """Runs of outputs that use the same taps: counted from the first, with those taps and their pixels."""

    def taps(output: int) -> tuple[int, int]:
        start = output * axis.stride - axis.before
        return max(-start, 0), max(min(size - start, axis.kernel), 0)

    for (first, end), group in itertools.groupby(range(outputs.start, outputs.stop), taps):
        run = list(group)
        pixels = slice(run[0] * axis.stride + first - axis.before, run[-1] * axis.stride + end - axis.before)
        yield slice(run[0] - outputs.start, run[-1] + 1 - outputs.start), slice(first, end), pixels


def _pieces(x: Array, grid: Grid, box: Box, maps: Array) -> Iterator[tuple[Array, Grid, tuple[slice, slice], Array]]:
    """Each one's pixels, its window, an index of its taps, and its part of ``maps``."""
    for (rows, down, top), (cols, across, left) in itertools.product(*map(_alike, grid.axes, grid.size, box[1:])):
        height, width = (Axis(run.stop - run.start, a.stride, 1, 0, 0) for run, a in zip((down, across), grid.axes))
        yield x[box.samples, top, left], grid._replace(rows=height, cols=width), (down, across), maps[:, rows, cols]


def _boxes(samples: int, grid: Grid, channels: int) -> list[Box]:
    """Each pixel passes only once, so a box need not fit the cache."""
    return boxes(samples, grid, lambda rows, cols: rows * cols * channels // 4, (7, grid.outputs[1]), least=4)


def _correlate(x: Array, taps: Array, grid: Grid, output: Output) -> None:
    for box in in_parallel(_boxes(len(x), grid, x.shape[3])):
        with output.reusing(box, x, taps) as is_new:
            if is_new:
                for patch, window, used, maps in _pieces(x, grid, box, output.y[box]):
                    if patch.size:
                        stencils.correlate(patch, taps[used], window, output.bias, out=maps)
                    else:  # the gradient of pixels that a stride has left over
                        copy(0.0, out=maps)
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
    if dx is not None:
        for (rows, down, top), (cols, across, left) in itertools.product(*map(_phases, grid.axes, grid.size)):
            pixels = dx[:, top, left]
            back = plan.shape._replace(grid=Grid(rows, cols, grid.outputs, pixels.shape[1:3]))
            output = Output(Options(plan._replace(shape=back)), pixels, None, None, None, None)
            _correlate(dy, kernels[down, across, 0, :channels][::-1, ::-1], back.grid, output)


def _phases(axis: Axis, size: int) -> Iterator[tuple[Axis, slice, slice]]:
    """The pixels that lie a stride apart all meet the same taps. Their gradient is a sum of ``dy`` at a stride of 1.

    Gives the window of that sum, which has those taps turned round; the taps; and the pixels.
    """
    for first in range(min(axis.stride, size)):
        ahead, tap = divmod(first + axis.before, axis.stride)
        count = len(range(tap, axis.kernel, axis.stride))
        yield (
            Axis(count, 1, 1, count - 1 - ahead, count),
            slice(tap, None, axis.stride),
            slice(first, None, axis.stride),
        )
