"""Which method and tile the engine uses for a convolution. It counts operations, and never looks at a clock."""

import functools
import itertools
import math
from collections.abc import Iterator

from ..layers.windows import Axis
from .geometry import ConvShape, Plan

# Costs, in multiply-adds of one vector within a matrix product.
LANES = 8  # whatever the processor has, so that all machines choose alike
PRODUCT_START = 6  # to begin and store one sum
WINOGRAD_PIXEL = 7  # to transform one pixel of a tile
FOURIER_PIXEL = 24
FETCH = 16  # to bring a kernel's spectrum from beyond the cache

MOST_SPECTRA = 16 << 20  # numbers, for the kernels and for a box
SIZES = sorted(odd << power for odd in (1, 3) for power in range(20))  # of a tile's side


@functools.lru_cache(512)
def choose(shape: ConvShape, method: str) -> Plan | None:
    """The cheapest plan for ``"direct"``, ``"fft"`` or ``"auto"``, or ``None`` if each would take too much memory."""
    return min((plan for plan in plans(shape) if method in ("auto", plan.method)), key=cost, default=None)


def plans(shape: ConvShape) -> Iterator[Plan]:
    yield Plan(shape, "direct")
    grid = shape.grid
    tiled = [Plan(shape, "winograd", (6, 6))] if all(axis[:3] == (3, 1, 1) for axis in grid.axes) else []
    widths = (size for size in _sizes(grid.cols, grid.outputs[1], least=2) if size != 3)
    tiled += [Plan(shape, "fft", tile) for tile in itertools.product(_sizes(grid.rows, grid.outputs[0]), widths)]
    numbers = max(shape.channels, LANES) * shape.groups * max(shape.filters, 1)
    yield from (plan for plan in tiled if _points(plan) * max(numbers, LANES * LANES) <= MOST_SPECTRA)


def _sizes(axis: Axis, outputs: int, least: int = 1) -> Iterator[int]:
    """From the smallest that holds a window, to the smallest that holds all or wastes little on the overlap."""
    for size in SIZES:
        if size >= max(axis.span, least):
            yield size
            if size >= min(axis.reach(outputs), max(8 * axis.span, 32)) and size != 3:
                return


def _points(plan: Plan) -> int:
    return math.prod(plan.tile) * 3 // 2 if plan.method == "fft" else math.prod(plan.tile)


def cost(plan: Plan) -> float:
    samples, groups, channels, filters, grid = plan.shape
    vectors = groups * math.ceil(filters / LANES)
    if plan.method == "direct":
        return samples * math.prod(grid.outputs) * vectors * (grid.taps * channels + PRODUCT_START)
    counts = (math.ceil(outputs / axis.fit(size)) for axis, outputs, size in zip(grid.axes, grid.outputs, plan.tile))
    tiles = samples * math.prod(counts)
    transform = math.prod(plan.tile) * (FOURIER_PIXEL if plan.method == "fft" else WINOGRAD_PIXEL)
    each_tile = transform * (math.ceil(groups * channels / LANES) + math.ceil(groups * filters / LANES))
    mixing = _points(plan) * vectors * (channels + PRODUCT_START)
    kernels = channels * math.ceil(groups * filters / LANES) * (transform + _points(plan) * FETCH)
    return tiles * (each_tile + mixing) + kernels
