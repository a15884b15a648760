"""The cost model: which method, which transform and which tile is quickest for a shape.

A method's time is a weighted sum of things that can be counted. It depends on shapes alone, never on a clock, so a
seeded run repeats. ``benchmarks/autoconv.py`` fits the CPU's weights and measures how often the choice is right.
"""

import functools
import itertools
import math
from collections.abc import Iterator

from . import tiling
from .columns import windows_per_piece
from .fourier import KEPT_BYTES
from .geometry import Axis, ConvShape
from .pieces import PIECE_BYTES, runs
from .tiling import Plan
from .transforms import FFT, MatrixDFT, Transform

# Nanoseconds for one of each thing, forward and backward together.
CPU_WEIGHTS: dict[str, dict[str, float]] = {
    "im2col": {
        "copy": 1.05, "strided": 2.5, "short": 9.1, "stepped": 0.461, "group": 89.8, "input": 1.17, "output": 0.997,
        "weight": 2.97, "multiply": 0.0345, "call": 350000,
    },
    "MatrixDFT": {
        "transform": 0.0284, "ragged": 0.0251, "kernel": 0.0722, "spectrum": 0.81, "input": 2.74, "output": 0.72,
        "reread": 1.66, "multiply": 0.0783, "line": 91.7, "product": 89.7, "gemm": 957, "short": 26.6, "single": 1.9,
        "call": 102000, "tile": 198000, "band": 20700, "taps": 8.6,
    },
    "FFT": {
        "kernel": 0.914, "spectrum": 8.28, "input": 2.7, "output": 1.86, "reread": 1.16, "multiply": 0.151, "line": 125,
        "product": 9.8, "gemm": 774, "short": 6.61, "single": 1.21, "spill": 0.25, "call": 262000, "tile": 190000,
        "band": 130000, "taps": 17.5,
    },
}  # fmt: skip
TILE_BYTES = 1 << 24  # the half spectra of one tile
CPU_TILE_PIXELS = 120_000  # one channel of a larger tile leaves the cache; only a large kernel is worth that
LONGEST_MATRIX_DFT = 96


def choose(shape: ConvShape, method: str) -> Plan | None:
    """The Fourier plan for a method, or ``None`` for im2col."""
    if shape.samples == 0:
        return None
    return choose_plan(shape) if (choose_method(shape) if method == "auto" else method) == "fft" else None


@functools.lru_cache(maxsize=1024)
def choose_method(shape: ConvShape) -> str:
    """``"im2col"`` or ``"fft"``."""
    windows_a_pixel = math.prod(axis.kernel / axis.stride for axis in shape.grid)
    if windows_a_pixel < 2.5:  # windows that barely overlap leave a transform nothing to save
        return "im2col"
    return "fft" if estimate(shape, choose_plan(shape)) < estimate(shape, None) else "im2col"


@functools.lru_cache(maxsize=1024)
def choose_plan(shape: ConvShape) -> Plan:
    return min(plans(shape), key=lambda plan: estimate(shape, plan))


def estimate(shape: ConvShape, plan: Plan | None) -> float:
    """Nanoseconds by a Fourier plan, or by im2col if there is none."""
    weights = CPU_WEIGHTS[plan.kind.__name__ if plan else "im2col"]
    counted = fourier_counts(shape, plan) if plan else im2col_counts(shape)
    return sum(weight * counted[name] for name, weight in weights.items())


def im2col_counts(shape: ConvShape) -> dict[str, float]:
    rows, cols = shape.grid
    windows = shape.groups * rows.outputs * cols.outputs * shape.samples
    pieces = math.ceil(windows / windows_per_piece(shape, PIECE_BYTES // 4))
    run = min(shape.samples * (cols.outputs if cols.stride == 1 else 1), windows / pieces)  # copied in one go
    work = {
        "copy": windows * shape.window_size,
        "strided": windows * shape.window_size / (run if run > 1 else 4),  # NumPy steps over an axis of length 1
        "short": windows * shape.window_size / run * (1 < shape.samples < 8),
        "stepped": windows * shape.window_size * (cols.stride > 1),
        "group": shape.groups * (shape.groups > 1),
        "input": shape.groups * shape.channels * rows.padded * cols.padded * shape.samples,
        "output": windows * shape.filters,
        "weight": max(pieces, shape.groups) * shape.window_size * shape.filters,
        "multiply": windows * shape.window_size * shape.filters,
    }
    return _on_cores(work, pieces) | {"call": 1}


def fourier_counts(shape: ConvShape, plan: Plan) -> dict[str, float]:
    samples, groups, channels, filters, (rows, cols) = shape
    (height, width), down = plan.size, plan.half_height
    frequencies, pairs, maps = down * width, groups * filters * channels, groups * (filters + channels)
    positions = math.ceil(rows.outputs / rows.fit(height)) * math.ceil(cols.outputs / cols.fit(width))
    tiles, spectra = positions * len(runs(samples, plan.samples)), positions * samples * maps
    bands = len(tiling.bands(shape, plan, PIECE_BYTES // 4))
    kept = 4 * pairs * plan.spectrum_reals <= KEPT_BYTES
    kernels = pairs * (tiles + (1 if kept and tiles > 1 else 2 * tiles)) / 3  # dW is every tile's

    def one_transform(used_rows: int, used_cols: int) -> float:
        if plan.kind is MatrixDFT:
            return down * used_cols * (used_rows + 3 * width)
        return down * (used_cols * math.log2(height) + width * math.log2(width))

    work = {
        "transform": spectra * one_transform(height, width),
        "ragged": spectra * one_transform(height, width) * (plan.samples % 16 > 0),  # rows off the cache lines
        "kernel": kernels * one_transform(rows.kernel, cols.kernel),
        "spectrum": spectra * frequencies,
        "input": groups * channels * rows.size * cols.size * samples * (tiles > 1),
        "output": groups * filters * rows.outputs * cols.outputs * samples,
        "reread": tiles * pairs * frequencies,
        "multiply": positions * samples * pairs * frequencies,
        "line": tiles * maps * down * (plan.samples > 1),
        "product": tiles * groups * frequencies * (channels * filters * plan.samples > 1),
        "gemm": tiles * groups * frequencies * (min(channels, filters, plan.samples) > 1 and tiles * bands > 1),
        "short": spectra * frequencies / plan.samples * (plan.samples > 1),
        "single": tiles * pairs * frequencies * (plan.samples == 1 and channels * filters > 1),
        "spill": spectra * frequencies * math.log2(1 + 8 * frequencies * maps * plan.samples / PIECE_BYTES),
    }
    return _on_cores(work, tiles * (bands if maps > 2 else 1)) | {
        "call": 1,
        "tile": tiles,
        "band": tiles * bands,
        "taps": pairs * down * cols.kernel,
    }


def _on_cores(work: dict[str, float], pieces: int) -> dict[str, float]:
    """An odd piece out runs while the other core waits."""
    return {name: count * (1 + 0.6 * (pieces % 2) / pieces) for name, count in work.items()}


def plans(shape: ConvShape) -> Iterator[Plan]:
    """Every plan whose tile fits in memory. The smallest tile counts even if it does not."""
    rows, cols = shape.grid
    kinds: list[type[Transform]] = [MatrixDFT, FFT]
    for kind in kinds:
        heights, widths = (_tile_sizes(axis, kind) for axis in shape.grid)
        for height, width in itertools.product(heights, widths):
            column_bytes = 8 * kind.half_height(height) * shape.groups
            samples = TILE_BYTES // (column_bytes * width * (shape.channels + shape.filters))
            kernel_bytes = column_bytes * cols.kernel * shape.channels * shape.filters
            smallest = (height, width) == (heights[0], widths[0])
            cached = height * width <= max(CPU_TILE_PIXELS, 16 * rows.span * cols.span)
            if (samples and cached and kernel_bytes <= 2 * TILE_BYTES) or smallest:
                most = 1 << max(samples.bit_length() - 1, 0)  # a power of two cuts most batches into whole cache lines
                yield Plan(kind, (height, width), shape.samples if shape.samples <= samples else most)


def _tile_sizes(axis: Axis, kind: type[Transform]) -> list[int]:
    """Sizes that cut an axis into 1, 2, 3, 4, 6, 8... equal tiles, while a fifth of each tile is still output."""
    counts = [count for power in range(axis.outputs.bit_length()) for count in (1 << power, 3 << power)]
    reaches = {axis.reach(math.ceil(axis.outputs / count)) for count in counts}
    sizes = {size for size in reaches if size >= min(max(1.25 * axis.span, 6), max(reaches))}
    if kind is FFT:
        return sorted({fast_length(size) for size in sizes})
    return sorted(size for size in sizes if size <= LONGEST_MATRIX_DFT)


def fast_length(least: int) -> int:
    """The smallest even length from ``least`` up with no prime factor above 5. FFTs are quickest on these."""
    from scipy.fft import next_fast_len

    return 2 * next_fast_len(math.ceil(least / 2), real=True)
