"""Normalised correlation of ``(C, H, W)`` images.

With the template centred and scaled to length 1, a window's score is ``Σ window * template / sqrt(spread)``, where
``spread = Σ window² - (Σ window)² / n``. The first sum is a Fourier correlation and the others are running sums. The
danger is that subtraction: in a bright, nearly flat window it cancels to rounding noise.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..backend import Array, array_module, fft_module, on_gpu
from .cost import fast_length
from .geometry import Window
from .pieces import piece_bytes, runs
from .threads import each
from .windows import unfold


class TemplateScorer:
    """Scores an image tile by tile: in float32, again in float64 where that was too coarse, and last by definition."""

    def __init__(self, template: Array):
        self.template, self.window = template, template.shape[1:]
        self.spectra: dict[Any, Array] = {}

    def scores(self, image: Array) -> Array:
        xp, (height, width) = array_module(image), self.window
        scores = xp.empty((image.shape[1] - height + 1, image.shape[2] - width + 1), np.float32)
        side = 4096 if on_gpu(image) else 320
        cuts = [runs(length, max(side, 3 * k // 2)) for length, k in zip(scores.shape, self.window)]
        longest = [max(run.stop - run.start for run in axis) for axis in cuts]
        self.size = tuple(fast_length(length + k - 1) for length, k in zip(longest, self.window))
        self._spectrum(np.float32)

        def work(tile: tuple[slice, ...]) -> None:
            rows, cols = tile
            scores[tile] = self._tile(image[:, rows.start : rows.stop + height - 1, cols.start : cols.stop + width - 1])

        each(image, work, list(itertools.product(*cuts)))
        return scores

    def _tile(self, pixels: Array) -> Array:
        xp, low, high = array_module(pixels), float(pixels.min()), float(pixels.max())
        if not (math.isfinite(low) and math.isfinite(high)):
            raise ValueError("the image holds NaN or infinity: all values must be finite")
        if low == high:
            return 0
        scores, doubtful = self._estimate(pixels, low, high, np.float32)
        if doubtful.any():
            flat = self._slide(pixels.max(axis=0), xp.maximum) == self._slide(pixels.min(axis=0), xp.minimum)
            if (doubtful & ~flat).any():
                scores, doubtful = self._estimate(pixels, low, high, np.float64)
                rows, cols = xp.nonzero(doubtful & ~flat)
                windows = unfold(pixels[..., None], Window(self.window).over(*pixels.shape[1:]))[..., 0]
                for run in runs(len(rows), piece_bytes(pixels) // (8 * self.template.size)):
                    picked = windows.transpose(3, 4, 0, 1, 2)[rows[run], cols[run]]
                    scores[rows[run], cols[run]] = exact_score(picked, self.template)
            scores *= ~flat
        return scores.clip(-1, 1)

    def _estimate(self, pixels: Array, low: float, high: float, dtype: Any) -> tuple[Array, Array]:
        """The scores, and where rounding in ``dtype`` could have moved them by more than about 1e-3."""
        xp, fft, count = array_module(pixels), fft_module(pixels), self.template.size
        centred = pixels.astype(np.result_type(pixels.dtype, dtype))
        centred -= float(pixels[:, ::8, ::8].mean(dtype=np.float64))
        centred /= high - low
        centred = centred.astype(dtype, copy=False)
        spectrum = fft.rfft2(centred, self.size)
        spectrum *= self._spectrum(dtype)
        sums = self._slide(_over_channels(centred), xp.add)
        centred *= centred
        squares = self._slide(_over_channels(centred), xp.add)
        products = fft.irfft2(_over_channels(spectrum), self.size)[: sums.shape[0], : sums.shape[1]]
        spread = squares - sums * sums * (1 / count)
        # A running sum errs in proportion to its own window, and the FFT in proportion to the whole tile.
        epsilon = float(np.finfo(dtype).eps)
        least = squares * (2e3 * epsilon) + float(squares.max()) * (1e4 * epsilon) ** 2
        return products / xp.sqrt(xp.maximum(spread, least)), spread <= least

    def _spectrum(self, dtype: Any) -> Array:
        if dtype not in self.spectra:
            unit = _unit_rows(self.template[None]).reshape(self.template.shape).astype(dtype)
            self.spectra[dtype] = fft_module(unit).rfft2(unit, self.size).conj()
        return self.spectra[dtype]

    def _slide(self, image: Array, combine: Callable[..., Array]) -> Array:
        """``combine`` over every window. Runs of 2, 4, 8... pixels are each made of two of the last, so it takes about
        log(k) passes an axis, and unlike a cumulative sum it never subtracts."""
        xp, (height, width) = array_module(image), image.shape
        flat = xp.ascontiguousarray(image).reshape(-1)  # one long run: a step down is a step of `width`
        for length, step in (self.window[0], width), (self.window[1], 1):
            outputs, total, start = len(flat) - (length - 1) * step, None, 0
            for bit in range(length.bit_length()):
                if bit:
                    flat = combine(flat[: -(step << bit - 1)], flat[step << bit - 1 :])
                if length >> bit & 1:
                    part = flat[start : start + outputs]
                    total, start = part if total is None else combine(total, part), start + (step << bit)
            flat = total
        shape = (height - self.window[0] + 1, width - self.window[1] + 1)
        return xp.lib.stride_tricks.as_strided(flat, shape, (width * flat.itemsize, flat.itemsize)).copy()


def exact_score(windows: Array, template: Array) -> Array:
    """The definition, in float64, for ``(M, C, h, w)`` windows."""
    return (_unit_rows(windows) * _unit_rows(template[None])).sum(axis=1).clip(-1, 1)


def overlap_scores(a: Array, b: Array) -> tuple[Array, Array, Array, Array]:
    """For every shift of ``a`` by up to three quarters of its size: rows, columns, pixels of overlap, and scores."""
    xp, fft, (channels, height, width) = array_module(a), fft_module(a), a.shape
    a, b = (_unit_rows(image[None]).reshape(image.shape) for image in (a, b))
    rows, cols = (xp.arange(-(3 * length // 4), 3 * length // 4 + 1) for length in (height, width))
    size = tuple(fast_length(length + 3 * length // 4) for length in (height, width))
    spectrum = sum(fft.rfft2(one, size).conj() * fft.rfft2(other, size) for one, other in zip(a, b))
    products = fft.irfft2(spectrum, size)[(rows % size[0])[:, None], cols % size[1]]
    overlap = (height - abs(rows))[:, None] * (width - abs(cols))
    sum_a, sum_b = _overlap_sums(a, rows, cols), _overlap_sums(b, -rows, -cols)
    products -= sum_a * sum_b / (channels * overlap)
    spread_a = _overlap_sums(a * a, rows, cols) - sum_a * sum_a / (channels * overlap)
    spread_b = _overlap_sums(b * b, -rows, -cols) - sum_b * sum_b / (channels * overlap)
    detailed = (spread_a > 1e-9) & (spread_b > 1e-9)  # of an image whose whole spread is 1
    return rows, cols, overlap, (products * detailed / xp.sqrt(xp.where(detailed, spread_a * spread_b, 1))).clip(-1, 1)


def _overlap_sums(image: Array, rows: Array, cols: Array) -> Array:
    """For each shift, the sum of the pixels that stay inside the frame."""
    xp, sums = array_module(image), image.sum(axis=0)
    for shifts in (rows, cols):
        running = xp.concatenate([xp.zeros_like(sums[:1]), sums.cumsum(axis=0)])
        sums = (running[len(sums) - shifts.clip(0, None)] - running[(-shifts).clip(0, None)]).T
    return sums


def _unit_rows(windows: Array) -> Array:
    """Each window as a float64 row of mean 0 and length 1, or all zeros if it is flat."""
    xp, rows = array_module(windows), windows.reshape(len(windows), -1).astype(np.float64)
    rows -= rows[:, :1].copy()  # exact for nearly equal values, unlike their mean
    rows /= xp.maximum(abs(rows).max(axis=1, keepdims=True), 1e-300)
    rows -= rows.mean(axis=1, keepdims=True)
    return rows / xp.maximum(xp.sqrt((rows * rows).sum(axis=1, keepdims=True)), 1e-300)


def _over_channels(x: Array) -> Array:
    return x[0] if len(x) == 1 else x.sum(axis=0)
