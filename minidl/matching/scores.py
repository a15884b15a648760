"""Normalised correlation of ``(C, H, W)`` images.

With each channel of the template centred, and the whole scaled to length 1, a window's score is
``Σ window * template / sqrt(spread)``, where ``spread`` adds up ``Σ window² - (Σ window)² / n`` over the channels. The
first sum is a Fourier correlation and the others are running sums. The danger is that subtraction: in a bright, nearly
flat window it cancels to rounding noise. A mask gives each pixel a weight in all of these sums.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..backend import Array, array_module, on_gpu, to_numpy
from ..devices import fft_module
from ..engine import match_scores, on_all_cores

EXACT_NUMBERS = 1 << 18  # scored by the definition at a time


class TemplateScorer:
    """Scores the tiles that the engine has not: in float32, again in float64 if need be, and last by definition."""

    def __init__(self, template: Array, mask: Array = None):
        self.template, self.window, self.mask = template, template.shape[1:], mask
        self.count = math.prod(self.window) if mask is None else float(mask.sum())
        self.first_type = np.float32 if mask is None else np.float64  # a mask's sums are transforms, and err more
        self.spectra: dict[Any, Array] = {}

    def scores(self, image: Array) -> Array:
        xp, (height, width) = array_module(image), self.window
        scores = match_scores(image, standardised(self.template[None])[0]) if self.mask is None else None
        if scores is None:
            scores = xp.full((image.shape[1] - height + 1, image.shape[2] - width + 1), np.nan, np.float32)
        elif not np.isnan(scores.max()):
            return scores
        side = 4096 if on_gpu(image) else 320
        cuts = [runs_of(length, max(side, 3 * k // 2)) for length, k in zip(scores.shape, self.window)]
        longest = [max(run.stop - run.start for run in axis) for axis in cuts]
        self.size = tuple(fast_length(length + k - 1) for length, k in zip(longest, self.window))
        self._spectrum(self.first_type)
        if self.mask is not None:
            self.mask_spectrum = fft_module(image).rfft2(self.mask, self.size).conj()

        def work(tile: tuple[slice, ...]) -> None:
            rows, cols = tile
            scores[tile] = self._tile(image[:, rows.start : rows.stop + height - 1, cols.start : cols.stop + width - 1])

        tiles = list(itertools.product(*cuts))
        if on_gpu(image):
            for tile in tiles:
                work(tile)
        else:
            on_all_cores(work, [tile for tile in tiles if np.isnan(scores[tile].max())])
        return scores

    def _tile(self, pixels: Array) -> Array:
        xp, low, high = array_module(pixels), float(pixels.min()), float(pixels.max())
        if not (math.isfinite(low) and math.isfinite(high)):
            raise ValueError("the image holds NaN or infinity: all values must be finite")
        if low == high:
            return 0
        scores, doubtful = self._estimate(pixels, low, high, self.first_type)
        if doubtful.any():
            flat = self._flat(pixels)
            if (doubtful & ~flat).any():
                if self.mask is None:
                    scores, doubtful = self._estimate(pixels, low, high, np.float64)
                rows, cols = xp.nonzero(doubtful & ~flat)
                shape, strides = (*scores.shape, *self.template.shape), (*pixels.strides[1:], *pixels.strides)
                windows = xp.lib.stride_tricks.as_strided(pixels, shape, strides)
                for run in runs_of(len(rows), max(EXACT_NUMBERS // self.template.size, 1)):
                    picked = windows[rows[run], cols[run]]
                    scores[rows[run], cols[run]] = exact_score(picked, self.template, self.mask)
            scores *= ~flat
        return scores.clip(-1, 1)

    def _estimate(self, pixels: Array, low: float, high: float, dtype: Any) -> tuple[Array, Array]:
        """The scores, and where rounding in ``dtype`` could have moved them by more than about 1e-3."""
        xp, fft = array_module(pixels), fft_module(pixels)
        centred = pixels.astype(np.result_type(pixels.dtype, dtype))
        centred -= pixels[:, ::8, ::8].mean(axis=(1, 2), dtype=np.float64).astype(centred.dtype)[:, None, None]
        centred /= high - low
        centred = centred.astype(dtype, copy=False)
        spectrum = fft.rfft2(centred, self.size)
        spectrum *= self._spectrum(dtype)
        squared_sums = functools.reduce(xp.add, (self._sums(channel) ** 2 for channel in centred))
        centred *= centred
        squares = self._sums(_over_channels(centred))
        products = fft.irfft2(_over_channels(spectrum), self.size)[: squares.shape[0], : squares.shape[1]]
        spread = squares - squared_sums * (1 / self.count)
        # A running sum errs in proportion to its own window, and an FFT in proportion to the whole tile.
        epsilon = float(np.finfo(dtype).eps)
        if self.mask is None:
            least = squares * (2e3 * epsilon) + float(squares.max()) * (1e4 * epsilon) ** 2
        else:
            least = float(centred.max()) * self.count * 1e4 * epsilon
        least += float(np.finfo(dtype).tiny)
        return products / xp.sqrt(xp.maximum(spread, least)), spread <= least

    def _spectrum(self, dtype: Any) -> Array:
        if dtype not in self.spectra:
            kernel = standardised(self.template[None], self.mask)[0]
            kernel = (kernel if self.mask is None else kernel * self.mask**0.5).astype(dtype)
            self.spectra[dtype] = fft_module(kernel).rfft2(kernel, self.size).conj()
        return self.spectra[dtype]

    def _sums(self, image: Array) -> Array:
        """Of every window of one channel."""
        if self.mask is None:
            return self._slide(image, array_module(image).add)
        fft, (height, width) = fft_module(image), self.window
        sums = fft.irfft2(fft.rfft2(image, self.size) * self.mask_spectrum, self.size)
        return sums[: image.shape[0] - height + 1, : image.shape[1] - width + 1]

    def _flat(self, pixels: Array) -> Array:
        """Exactly which windows are of one colour."""
        xp = array_module(pixels)
        if self.mask is None:
            flat = (self._slide(channel, xp.maximum) == self._slide(channel, xp.minimum) for channel in pixels)
            return functools.reduce(xp.logical_and, flat)
        # Each run of the mask along a row must hold no change of colour, and start with the first run's colour.
        changes = xp.zeros(pixels.shape[1:], np.int32)
        changes[:, 1:] = (pixels[:, :, 1:] != pixels[:, :, :-1]).any(axis=0).cumsum(axis=1)
        rows, cols = (size - k + 1 for size, k in zip(changes.shape, self.window))
        edges = np.argwhere(np.diff(to_numpy(self.mask) > 0, axis=1, prepend=False, append=False)).reshape(-1, 4)
        ends = [
            (np.s_[..., i : i + rows, a : a + cols], np.s_[i : i + rows, b - 1 : b - 1 + cols])
            for i, a, _, b in edges.tolist()
        ]
        flat = (
            (changes[start] == changes[end]) & (pixels[start] == pixels[ends[0][0]]).all(axis=0) for start, end in ends
        )
        return functools.reduce(xp.logical_and, flat)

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


def exact_score(windows: Array, template: Array, mask: Array = None) -> Array:
    """The definition, in float64, for ``(M, C, h, w)`` windows."""
    return (standardised(windows, mask) * standardised(template[None], mask)).sum(axis=(1, 2, 3)).clip(-1, 1)


def standardised(windows: Array, mask: Array = None) -> Array:
    """Each window in float64, with each channel's mean at 0 and a length of 1 in all; or zeros if it is flat."""
    xp, values = array_module(windows), windows.astype(np.float64)
    row, col = (0, 0) if mask is None else divmod(int(mask.argmax()), mask.shape[1])
    values -= values[:, :, row, col, None, None].copy()  # exact for nearly equal values, unlike their mean
    if mask is not None:
        values *= mask > 0
    each: Any = {"axis": (1, 2, 3), "keepdims": True}
    values /= xp.maximum(xp.maximum(values.max(**each), -values.min(**each)), 1e-300)
    if mask is None:
        values -= values.mean(axis=(2, 3), keepdims=True)
    else:
        values -= (values * mask).sum(axis=(2, 3), keepdims=True) / mask.sum()
        values *= mask**0.5
    values /= xp.maximum(xp.sqrt(xp.einsum("nchw,nchw->n", values, values)), 1e-300)[:, None, None, None]
    return values


def _over_channels(x: Array) -> Array:
    return x[0] if len(x) == 1 else x.sum(axis=0)


def runs_of(length: int, most: int) -> list[slice]:
    """``range(length)`` as near-equal slices of at most ``most``."""
    count = math.ceil(length / most)
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]


def fast_length(least: int) -> int:
    from scipy.fft import next_fast_len

    return next_fast_len(least, real=True)
