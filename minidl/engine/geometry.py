"""The shapes that the engine plans by. All can be keys of a cache."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from ..layers.mode import is_training
from ..layers.pieces import locate
from ..layers.windows import Axis

MANY_WINDOWS = 49  # that a pixel lies in, from which FFTs win where nothing is counted: plain, or on a GPU


def windows_per_pixel(axes: Iterable[Axis]) -> float:
    return math.prod(axis.kernel / axis.stride for axis in axes)


class Box(NamedTuple):
    """An index into an ``(N, H, W, C)`` array."""

    samples: slice
    rows: slice
    cols: slice

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(run.stop - run.start for run in self)


class Grid(NamedTuple):
    """A window that slides over images of a ``size``."""

    rows: Axis
    cols: Axis
    size: tuple[int, ...]
    outputs: tuple[int, ...]

    @property
    def axes(self) -> tuple[Axis, Axis]:
        return self.rows, self.cols

    @property
    def kernel(self) -> tuple[int, ...]:
        return self.rows.kernel, self.cols.kernel

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def padded(self) -> bool:
        return any(axis.before or axis.after for axis in self.axes)

    @property
    def is_tiled(self) -> bool:
        """Whether each pixel is in exactly one window."""
        exact = (axis.stride == axis.kernel and size % axis.kernel == 0 for axis, size in zip(self.axes, self.size))
        return all(exact) and not self.padded

    def pixels(self, rows: int, cols: int) -> int:
        """In the patch of so many outputs."""
        return self.rows.reach(rows) * self.cols.reach(cols)

    def patch_shape(self, box: Box) -> tuple[int, int, int]:
        samples, rows, cols = box.shape
        return samples, self.rows.reach(rows), self.cols.reach(cols)

    def locate(self, box: Box) -> tuple[Box, Box]:
        """Where the real pixels of a box's patch are: in the image, and in the patch."""
        (rows, (top, _)), (cols, (left, _)) = map(locate, self.axes, self.size, box[1:])
        samples, height, width = (pixels := Box(box.samples, rows, cols)).shape
        return pixels, Box(slice(0, samples), slice(top, top + height), slice(left, left + width))


_grids: dict[Any, Grid | None] = {}


def grid_of(layer: Any, x_shape: tuple[int, ...]) -> Grid | None:
    """That of a convolution or a pool on images, or on signals as images of one row. It is kept, to save time."""
    options = layer.kernel_size, layer.stride, layer.padding, getattr(layer, "dilation", None)
    key = repr(options), x_shape[2:]  # as text, since an option may be a list
    if (grid := _grids.get(key)) is None:
        try:
            window = layer.window
            outputs = window.output_size(x_shape)
        except (ValueError, TypeError):
            return None
        if len(outputs) > 2:
            return None
        rows, cols = [Axis(1, 1, 1, 0, 0), *window.axes][-2:]
        grid = Grid(rows, cols, (1, *x_shape[2:])[-2:], (1, *outputs)[-2:])
        if len(_grids) > 1000:
            _grids.clear()
        _grids[key] = grid
    return grid


class ConvShape(NamedTuple):
    samples: int
    groups: int
    channels: int  # in one group
    filters: int  # in one group
    grid: Grid
    training: bool = True  # in eval mode, only the forward pass counts towards a choice


def conv_shape(layer: Any, x_shape: tuple[int, ...]) -> ConvShape | None:
    grid, groups = grid_of(layer, x_shape), layer.groups
    if not grid or x_shape[1] != layer.in_channels or layer.in_channels % groups or layer.out_channels % groups:
        return None
    return ConvShape(x_shape[0], groups, x_shape[1] // groups, layer.out_channels // groups, grid, is_training())


class ConvPlan(NamedTuple):
    """How the CPU computes a convolution."""

    shape: ConvShape
    method: str  # "direct", "winograd" or "fft"
    lanes: str  # what a vector holds: "filters", "channels" that do not mix, or "pixels" of one plane
    tile: tuple[int, ...] = ()  # the pixels that are transformed at a time
    pool: Grid | None = None  # a MaxPool whose windows cover the output exactly once


def tile_counts(plan: ConvPlan) -> tuple[int, ...]:
    """The samples, and each one's tiles down and across."""
    grid = plan.shape.grid
    along = (math.ceil(outputs / axis.fit(size)) for axis, outputs, size in zip(grid.axes, grid.outputs, plan.tile))
    return plan.shape.samples, *along


def tiles_in_lanes(plan: ConvPlan, lanes: int) -> tuple[tuple[int, ...], int]:
    """The counts of a box with a tile for each lane that leaves the fewest idle; and how many such boxes it takes."""
    factors, (samples, rows, cols) = [1 << power for power in range(lanes.bit_length())], tile_counts(plan)
    shapes = ((n, down, lanes // (n * down)) for n in factors for down in factors if n * down <= lanes)
    boxes, shape = min(
        (-(-samples // n * (-rows // down) * (-cols // across)), (n, down, across)) for n, down, across in shapes
    )
    return shape, boxes
