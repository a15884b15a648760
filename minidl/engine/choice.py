"""Which method and tile the engine uses for a convolution. It counts operations, and never looks at a clock."""

import functools
import itertools
import math
from collections.abc import Iterator

from ..layers.windows import Axis
from .geometry import ConvShape, Plan, tile_counts, tiles_in_lanes

# Costs, in multiply-adds of one vector within a matrix product.
LANES = 8  # whatever the processor has, so that all machines choose alike
PRODUCT_START = 6  # to begin and store one sum
WINOGRAD_PIXEL = 7  # to transform one pixel of a tile
FOURIER_LEVEL = 3
STENCIL_TAP = 1.2
FETCH = 16  # to bring a kernel's spectrum from beyond the cache

MOST_PLANE_PAIRS = 16  # of a channel and a filter
MOST_SPECTRA = 16 << 20  # numbers, for the kernels and for a box
SIZES = sorted(odd << power for odd in (1, 3) for power in range(20))  # of a tile's side


@functools.lru_cache(512)
def choose(shape: ConvShape, method: str) -> Plan | None:
    """The cheapest plan for ``"direct"``, ``"fft"`` or ``"auto"``, or ``None`` if each would take too much memory."""
    return min((plan for plan in plans(shape) if method in ("auto", plan.method)), key=cost, default=None)


def plans(shape: ConvShape) -> Iterator[Plan]:
    _, groups, channels, filters, grid = shape
    kinds = ["channels" if channels == filters == 1 < groups else "filters"]
    if channels * filters <= MOST_PLANE_PAIRS and groups < LANES:
        kinds.append("pixels")
    widths = [size for size in _sizes(grid.cols, grid.outputs[1], least=2) if size != 3]
    for lanes in kinds:
        yield Plan(shape, "direct", lanes)
        tiled = [Plan(shape, "fft", lanes, tile) for tile in itertools.product(_sizes(grid.rows, grid.outputs[0]), widths)]
        if lanes == "filters" and all(axis[:3] == (3, 1, 1) for axis in grid.axes):
            tiled.append(Plan(shape, "winograd", lanes, (6, 6)))
        yield from (plan for plan in tiled if _spectra(plan) <= MOST_SPECTRA)


def _spectra(plan: Plan) -> int:
    """The numbers in the kernels' spectra or their gradients, or in one box for each of eight threads."""
    _, groups, channels, filters, _ = plan.shape
    if plan.lanes == "filters":
        return _points(plan) * max(channels, 8) * max(groups * filters, LANES)
    return math.prod(plan.tile) * max(groups * channels * filters * (8 * LANES if plan.lanes == "pixels" else 1), 8 * LANES)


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
    outputs = samples * math.prod(grid.outputs)
    if plan.lanes == "filters":
        vectors = groups * math.ceil(filters / LANES)
        inputs, maps = math.ceil(groups * channels / LANES), math.ceil(groups * filters / LANES)
    elif plan.lanes == "channels":
        vectors = inputs = maps = math.ceil(groups / LANES)
    else:
        vectors, inputs, maps = groups * filters, groups * channels, groups * filters
        outputs = outputs // grid.outputs[1] * math.ceil(grid.outputs[1] / (LANES if grid.cols.stride == 1 else 1))
    if plan.method == "direct":
        return outputs * vectors * (grid.taps * channels * (1 if plan.lanes == "filters" else STENCIL_TAP) + PRODUCT_START)
    tiles = tiles_in_lanes(plan, LANES)[1] if plan.lanes == "pixels" else math.prod(tile_counts(plan))
    pixels = math.prod(plan.tile)
    transform = pixels * (FOURIER_LEVEL * math.log2(pixels) if plan.method == "fft" else WINOGRAD_PIXEL)
    if plan.lanes == "filters":
        mixing, kernels = _points(plan) * vectors * (channels + PRODUCT_START), channels * maps
    else:
        mixing = pixels * vectors * channels * PRODUCT_START
        kernels = maps if plan.lanes == "channels" else math.ceil(vectors * channels / LANES)
    return tiles * (transform * (inputs + maps) + mixing) + kernels * (transform + _points(plan) * FETCH)
