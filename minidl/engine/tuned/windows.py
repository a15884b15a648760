"""im2col and col2im themselves: from an image to its windows, and back."""

import numpy as np

from ...backend import Array
from .geometry import Axis, Grid


def unfold(patch: Array, grid: Grid) -> Array:
    """im2col as a view: every window of a ``(C, H, W, N)`` patch, indexed ``(C, kh, kw, OH, OW, N)``."""
    rows, cols = grid
    channels, height, width, samples = patch.shape
    channel, row, col, sample = patch.strides
    return np.lib.stride_tricks.as_strided(
        patch,
        shape=(channels, rows.kernel, cols.kernel, rows.fit(height), cols.fit(width), samples),
        strides=(channel, row * rows.dilation, col * cols.dilation, row * rows.stride, col * cols.stride, sample),
    )


def fold(windows: Array, grid: Grid) -> Array:
    """col2im, the adjoint of ``unfold``: add each element of each window back onto its pixel.

    Folding one axis at a time takes ``kh + kw`` additions of arrays instead of ``kh * kw``.
    """
    (rows, cols) = grid
    channels, kh, _, oh, ow, samples = windows.shape
    strips = np.empty((channels, kh, oh, cols.reach(ow), samples), windows.dtype)
    _add_taps(windows.transpose(2, 4, 0, 1, 3, 5), strips.transpose(3, 0, 1, 2, 4), cols)
    if oh == 1 and rows.dilation == 1:  # one row of windows: the strips are the patch's rows already
        return strips[:, :, 0]
    patch = np.empty((channels, rows.reach(oh), cols.reach(ow), samples), windows.dtype)
    _add_taps(strips.transpose(1, 2, 0, 3, 4), patch.swapaxes(0, 1), rows)
    return patch


def _add_taps(taps: Array, pixels: Array, axis: Axis) -> None:
    """Fill ``pixels`` with the sum of ``taps`` ``(tap, window, ...)``, each in its place along the first axis."""
    count = taps.shape[1]
    pixels[count if axis.stride == 1 else 0 :] = 0
    pixels[axis.tap(0, count)] = taps[0]
    for i in range(1, axis.kernel):
        pixels[axis.tap(i, count)] += taps[i]
