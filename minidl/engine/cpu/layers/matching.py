"""From a template's correlation to its scores: divide by each window's spread, which running sums in float64 give."""

import functools
import math
from typing import Any

import numpy as np

from ....backend import Array
from ....layers.windows import Axis
from ...geometry import ConvShape, Grid
from ..conv import choice, passes
from ..conv.epilogue import Options
from ..kernels.elementwise import copy, peak_of
from ..runtime import memory
from ..runtime.llvm import Doubles, Floats, helper, kernel
from ..runtime.programs import SHARES, cut, in_parallel, program, record, scratch

ROUNDING = 2e3 * 2.0**-23  # a window's root spread must be this share of the largest number, for a score good to 1e-3


def match_scores(image: Array, template: Array) -> Array | None:
    size, window = image.shape[1:], template.shape[1:]
    outputs = tuple(length - k + 1 for length, k in zip(size, window))
    grid = Grid(Axis(window[0], 1, 1, 0, 0), Axis(window[1], 1, 1, 0, 0), size, outputs)
    shape = ConvShape(1, 1, len(image), 1, grid, training=False)
    if len(image) > choice.MOST_PLANE_PAIRS or not (plan := choice.choose(shape, "auto", "pixels")):
        return None
    exact = np.ascontiguousarray(image, np.result_type(image, np.float32))
    x = exact if exact.dtype == np.float32 else exact.clip(-1e10, 1e10).astype(np.float32)  # which cannot overflow
    if exact.itemsize > 8 or not 1e-9 < (peak := peak_of(x)) < 1e9:
        return None

    scores, weight = memory.empty(outputs), np.ascontiguousarray(template[None], np.float32)
    prepared = memory.empty(passes.prepared_shape(plan))
    passes.forward(Options(plan), weight, prepared, scores[None, None], None, None, x[None], None, None, None)
    # A transform errs in proportion to all that is in it, and the running sums lose a little when they subtract.
    least = (ROUNDING * max(peak, peak_of(scores))) ** 2 + 1e-11 * template.size * peak**2
    _normalise(exact is not x, scores, exact.view(np.float32), np.array([least], np.float32))
    return scores


def _scores(arguments: Any) -> None:
    channels, plane, width, rows, height, length, image, scores, least, sums, squares, changed, spread = arguments[0]
    outputs, share = width - length + 1, 1 / (height * length)
    for row in range(rows + height - 1):
        # Each column's sums over the window's rows, and the last row in which its colour changed.
        for channel in range(channels):
            new, column = channel * plane + row * width, channel * width
            above, old, leaves = new - width * (row > 0), new - height * width * (row >= height), 1.0 * (row >= height)
            for j in range(width):
                pixel, gone = 1.0 * image[new + j], leaves * image[old + j]
                sums[column + j] += pixel - gone
                squares[j] += (pixel - gone) * (pixel + gone)
                changed[j] = row if pixel != image[above + j] else changed[j]
        top = row - height + 1
        if top < 0:
            continue
        _slide(spread, squares, 0, width, length, 0.0)
        for channel in range(channels):
            _slide(spread, sums, channel * width, width, length, share)
        doubts, first, limit = 0, top * outputs, least[0]
        for j in range(outputs):
            score = min(max(scores[first + j] / math.sqrt(np.float32(spread[j])), -1), 1)
            scores[first + j] = score if spread[j] > limit else math.nan
            doubts += spread[j] <= limit
        run = 0  # of columns that are all of one colour
        for j in range(width if doubts else 0):
            for channel in range(channels):
                at = channel * plane + row * width + j
                run = 0 if run and image[at] != image[at - 1] else run
            run = run + 1 if changed[j] <= top else 0
            if run >= length:
                scores[first + j - length + 1] = 0


@helper
def _slide(spread: Doubles, columns: Doubles, start: int, width: int, length: int, share: float) -> None:
    """Set ``spread`` to each window's sum; or with a ``share``, take that share of the sum's square off it."""
    total = 0.0
    for j in range(length - 1):
        total += columns[start + j]
    gone = 0.0
    for j in range(width - length + 1):
        total += columns[start + j + length - 1] - gone
        gone = columns[start + j]
        spread[j] = spread[j] - share * total * total if share else total


@functools.cache
def _kernel(wide: bool) -> Any:
    arguments = (int,) * 6 + (Doubles if wide else Floats, Floats, Floats) + (Doubles,) * 4
    return kernel(_scores, [[arguments]], wide)


@program
def _normalise(wide: bool, scores: Array, image: Array, least: Array) -> None:
    """A window of one colour scores 0, and any other whose spread is at most ``least`` scores NaN.

    If the image is ``wide``, it is a view of float64 pixels.
    """
    (channels, rows), width = image.shape[:2], image.shape[2] // (1 + wide)
    height, length = rows - len(scores) + 1, width - scores.shape[1] + 1
    for piece in in_parallel(cut(len(scores), 2 * min(len(scores) // (8 * height) + 1, SHARES))):
        work = scratch("columns", (channels + 3, 2 * width))  # of float64
        copy(0.0, out=work)
        sizes = channels, rows * width, width, piece.stop - piece.start, height, length
        record(_kernel(wide), *sizes, image[:, piece.start :], scores[piece], least, work, *work[channels:])
