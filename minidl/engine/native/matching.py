"""From a template's correlation to its scores: divide by each window's spread, which running sums in float64 give."""

import functools
import math
from typing import Any

import numpy as np

from ...backend import Array
from .elementwise import copy
from .llvm import Doubles, Floats, helper, kernel
from .programs import SHARES, cut, in_parallel, program, record, scratch


def _band(arguments: Any) -> None:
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
    return kernel(_band, [[arguments]], wide)


@program
def normalise(wide: bool, scores: Array, image: Array, least: Array) -> None:
    """A window of one colour scores 0, and any other whose spread is at most ``least`` scores NaN.

    If the image is ``wide``, it is a view of float64 pixels.
    """
    (channels, rows), width = image.shape[:2], image.shape[2] // (1 + wide)
    height, length = rows - len(scores) + 1, width - scores.shape[1] + 1
    for band in in_parallel(cut(len(scores), 2 * min(len(scores) // (8 * height) + 1, SHARES))):
        work = scratch("columns", (channels + 3, 2 * width))  # of float64
        copy(0.0, out=work)
        sizes = channels, rows * width, width, band.stop - band.start, height, length
        record(_kernel(wide), *sizes, image[:, band.start :], scores[band], least, work, *work[channels:])
