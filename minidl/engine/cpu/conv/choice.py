"""Which method and tile the engine uses for a convolution. It counts operations, and never looks at a clock."""

import functools
import itertools
import math
from collections.abc import Iterator

from ....layers.windows import Axis
from ...geometry import ConvPlan, ConvShape, tile_counts, tiles_in_lanes

LANES = 8  # whatever the processor has, so that all machines choose alike

# Costs, in multiply-adds of one vector within a matrix product.
START = 8  # to begin one sum and store it
STENCIL_TAP = 1.4  # a multiply-add outside a matrix product
MOVE = 14  # to copy a vector of pixels in or out
WINOGRAD_PIXEL = 2  # to transform one pixel of a tile
FOURIER_PASS = 6  # the same, for one pass of an FFT
FETCH = 30  # to bring a vector of spectra from beyond the cache
CHECK = 4e5  # to look for outliers in one pass, before a transform
RADIX = 12.5  # a pass of up to 12 costs the same, and one of 16 as much as two
CACHED_PIXELS = 10_000  # in a tile that stays in the cache

PLAIN_FFT = 6  # the plain FFTConv takes about so many times as long as the best plan, whether or not that fits
LEAST_PLANE_TILE = 32
MOST_PLANE_PAIRS = 16  # of a channel and a filter
MOST_SPECTRA = 24 << 20  # numbers
SIZES = sorted(odd << power for odd in (1, 3) for power in range(20))  # of a tile's side


@functools.lru_cache(512)
def choose(shape: ConvShape, method: str, lanes: str = "") -> ConvPlan | None:
    """The cheapest plan for ``"direct"``, ``"fft"`` or ``"auto"``; or ``None`` if the plain FFT should be quicker."""
    allowed = [plan for plan in _all_plans(shape) if method in ("auto", plan.method) and lanes in ("", plan.lanes)]
    best, check = min(allowed, key=cost), CHECK * (1 + shape.training) * (method == "auto")
    fitting = min(filter(_fits, allowed), key=lambda plan: cost(plan) + check * (plan.method != "direct"), default=None)
    return fitting if fitting and cost(fitting) < PLAIN_FFT * cost(best) + check else None


def plans(shape: ConvShape) -> list[ConvPlan]:
    return list(filter(_fits, _all_plans(shape)))


def _all_plans(shape: ConvShape) -> Iterator[ConvPlan]:
    _, groups, channels, filters, grid, _ = shape
    kinds = ["channels" if channels == filters == 1 < groups else "filters"]
    if channels * filters <= MOST_PLANE_PAIRS and groups < LANES:
        kinds.append("pixels")
    for lanes in kinds:
        yield ConvPlan(shape, "direct", lanes)
        if lanes == "filters" and all(axis[:3] == (3, 1, 1) for axis in grid.axes):
            yield ConvPlan(shape, "winograd", lanes, (6, 6))
        height, width = (min(LEAST_PLANE_TILE, size) if lanes == "pixels" else 1 for size in grid.size)
        sides = map(_sizes, grid.axes, grid.outputs, (height, max(width, 4)))
        yield from (ConvPlan(shape, "fft", lanes, tile) for tile in itertools.product(*sides))


def _fits(plan: ConvPlan) -> bool:
    """Whether there is room for the kernels' spectra, and for the boxes or sums of eight threads."""
    _, groups, channels, filters, _, _ = plan.shape
    pairs = groups * channels * filters
    most = {"filters": max(channels, 8) * max(groups * filters, LANES), "pixels": 8 * LANES * pairs}
    return _points(plan) * most.get(plan.lanes, max(pairs, 8 * LANES)) <= MOST_SPECTRA or plan.method == "direct"


def _sizes(axis: Axis, outputs: int, least: int) -> Iterator[int]:
    """From the smallest that holds a window, to the smallest that holds all or wastes little on the overlap."""
    for size in SIZES:
        if size >= max(axis.span, least):
            yield size
            if size >= min(axis.reach(outputs), max(8 * axis.span, 32)):
                return


def _points(plan: ConvPlan) -> int:
    return math.prod(plan.tile) * 3 // 2 if plan.method == "fft" else math.prod(plan.tile)


def cost(plan: ConvPlan) -> float:
    """Of a forward pass, and in training of the backward pass too."""
    return _direct_cost(plan) if plan.method == "direct" else _tiled_cost(plan)


def _vectors(count: int) -> int:
    return math.ceil(count / LANES)


def _product(rows: int, depth: int, columns: int) -> float:
    return rows * _vectors(columns) * (depth + START)


def _direct_cost(plan: ConvPlan) -> float:
    samples, groups, channels, filters, grid, _ = plan.shape
    (height, width), taps = grid.outputs, grid.taps
    outputs, pixels = samples * height * width, samples * grid.pixels(height, width)
    if plan.lanes == "filters":
        run = grid.cols.kernel if groups == grid.cols.dilation == 1 else 1  # of taps that lie side by side
        dx = _product(outputs * taps // run, filters, run * channels)
        y = _product(outputs, taps * channels, filters)
        products = groups * (2 * y + dx if plan.shape.training else y)
        return products + MOVE * (pixels * _vectors(groups * channels) + outputs * _vectors(groups * filters))
    if plan.lanes == "channels":
        there, back = outputs * _vectors(groups), samples * math.prod(grid.size) * _vectors(groups)
    else:  # a stride along the rows leaves one lane in use
        there = groups * channels * filters * samples * height * (_vectors(width) if grid.cols.stride == 1 else width)
        back = groups * channels * filters * samples * grid.size[0] * _vectors(grid.size[1])
    ragged = 1 + (plan.lanes == "channels" and groups < LANES)
    if not plan.shape.training:
        return ragged * there * (taps + MOVE)
    return ragged * ((2 * there + back) * (taps * STENCIL_TAP + MOVE) + back * MOVE * (grid.rows.stride > 1))


def _tiled_cost(plan: ConvPlan) -> float:
    _, groups, channels, filters, _, _ = plan.shape
    pixels, points, tiles = math.prod(plan.tile), _points(plan), math.prod(tile_counts(plan))
    passes = sum(math.ceil(math.log(size, RADIX)) for size in (plan.tile[0], plan.tile[1] // 2))
    passes += 2 * (plan.lanes == "filters")  # for the three parts, and the copy beside them
    transform = WINOGRAD_PIXEL if plan.method == "winograd" else FOURIER_PASS * passes
    transform = pixels * (transform + MOVE + FETCH * (pixels > CACHED_PIXELS))
    if plan.lanes == "filters":
        inputs, maps = _vectors(groups * channels), _vectors(groups * filters)
        products = _product(tiles, channels, filters)
        if plan.shape.training:
            products += _product(channels, tiles, filters) + _product(tiles, filters, channels)
        mixing, kernels = points * groups * products, channels * maps
        mixing += FETCH * points * (kernels + tiles * (inputs + maps) * (points * kernels > CACHED_PIXELS / 2))
    elif plan.lanes == "channels":
        inputs = maps = kernels = _vectors(groups)
        mixing = tiles * kernels * pixels * MOVE
    else:
        tiles, inputs, maps = tiles_in_lanes(plan, LANES)[1], groups * channels, groups * filters
        kernels = inputs * filters
        mixing = (tiles + 8 * plan.shape.training) * kernels * pixels * MOVE
        tiles += 1  # so large a task leaves threads idle at the end
    if not plan.shape.training:
        return mixing / (1 if plan.lanes == "filters" else 3) + transform * (tiles * (inputs + maps) + kernels)
    return mixing + transform * (tiles * (3 * inputs + 2 * maps) + 2 * kernels)
