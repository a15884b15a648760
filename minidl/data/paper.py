"""Take out what is on a page but is not ink: strips along its edges, and ruled lines."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..backend import Array

STEEPEST = 0.25  # the slope of a ruled line in a crooked photo


def bare_page(grey: Array) -> Array:
    """If what is left reaches the frame, the image was cropped tight, and one or two lines may have been strokes."""
    page = _without_lines(_without_strips(grey), few=True)
    contrast = np.abs(page - np.median(page, axis=1, keepdims=True))
    marks = contrast >= contrast.max() / 2
    sides = sum(side.any() for side in (marks[:4], marks[-4:], marks[:, :4], marks[:, -4:]))
    return _without_lines(grey if sides > 1 else _without_strips(grey), few=False) if sides else page


def _without_strips(grey: Array) -> Array:
    """Crop off the outer rows and columns that are unlike the paper from end to end, as a scanner's edge is."""
    for _ in range(4):
        grey, depth = np.rot90(grey), grey.shape[1] // 6
        unlike = (np.abs(grey[:depth] - np.median(grey[depth : 2 * depth + 1], axis=0)) > 0.15).mean(axis=1) > 0.85
        if unlike[:2].any() and not unlike[-1]:
            grey = grey[2 + unlike[1:].argmin() :]
    return grey


def _without_lines(grey: Array, few: bool) -> Array:
    for sign in (1, 1, -1, -1):  # dark lines across and down, then light ones
        grey = (sign * _without_dark_rows(sign * grey, few)).T
    return grey


def _without_dark_rows(grey: Array, few: bool) -> Array:
    """Find thin lines by trying every slope, and fill them in from above and below. Strokes that cross them stay."""
    from scipy import ndimage

    height, width = grey.shape
    filled = ndimage.grey_closing(grey, (max(height, width) // 60 * 2 + 3, 1), mode="nearest")
    depth, along = filled - grey, np.linspace(0, width - 1, 48).astype(int)
    near = ndimage.maximum_filter1d(depth[:, along], 3, axis=0)
    # Each pixel votes 1 for a line through it, or -2 against. Beyond the frame, a line may go on.
    ballots = np.pad(np.where(near > max(0.04, 2 * np.median(near)), 1, -2).astype(np.int8), [(width, width), (0, 0)])
    drops = np.rint(
        np.linspace(-STEEPEST, STEEPEST, width // 8 * 2 + 1)[:, None] * (np.arange(width) - width / 2)
    ).astype(int)
    votes = sliding_window_view(ballots, height, axis=0)[width + drops[:, along], np.arange(48)]  # (slope, along, row)
    lines = (votes.sum(axis=1) > 0) & ((votes > 0).sum(axis=1) > 20)
    if ndimage.label(lines.any(axis=0))[1] < 4:  # a few could be strokes, unless they run out of both sides
        lines &= few & (votes[:, :2].max(axis=1) >= 0) & (votes[:, -2:].max(axis=1) >= 0)
    if not lines.any():
        return grey
    (slope, middle), ruled = np.nonzero(lines), np.zeros(grey.shape, bool)
    rows = (middle[:, None] + drops[slope]).clip(0, height - 1)
    ruled[rows, np.arange(width)] = True
    darkest = np.quantile(near[rows[:, along], np.arange(48)], 0.7, axis=1).max()
    return np.where(ruled & (depth < 1.3 * darkest), filled, grey)  # ink that lies along a line may be darker
