"""The correlation coefficient of two images where they overlap, for every shift.

The sums of products are a Fourier correlation, and the other sums are differences of running sums. Both go a strip at a
time, which keeps them in the cache and needs no array of the padded size.
"""

import math
from collections.abc import Callable

import numpy as np

from ..backend import Array, array_module, on_gpu
from ..devices import fft_module
from ..engine import on_all_cores
from .scores import fast_length, runs_of, standardised

STRIP = 1 << 16  # numbers


def overlap_scores(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """For shifts of ``a`` by up to three quarters of its size: rows, columns and scores, or -2 for under a quarter."""
    xp, fft, (height, width) = array_module(a), fft_module(a), a.shape[1:]
    rows, cols = (xp.arange(-(3 * length // 4), 3 * length // 4 + 1) for length in (height, width))
    size = [fast_length(length + 3 * length // 4) for length in (height, width)]
    a, b = (standardised(image[None])[0] for image in (a, b))
    spectra = _row_spectra(a, b, rows % size[0], size)
    scores = spectra.view(np.float64)[:, : len(cols)]  # each row takes the place of its spectrum
    squares_a, squares_b = (_add_downwards(xp.einsum("chw,chw->hw", image, image)) for image in (a, b))
    for channel in (*a, *b):
        _add_downwards(channel)

    def score(strip: slice) -> None:
        down, products = rows[strip], fft.irfft(spectra[strip], size[1])[:, cols % size[1]]
        overlap = (height - abs(down))[:, None] * (width - abs(cols)).astype(np.float64)
        spread_a, spread_b = _overlap_sums(squares_a, down), _overlap_sums(squares_b, -down)[:, ::-1]
        for one, other in zip(a, b):
            sum_a, sum_b = _overlap_sums(one, down), _overlap_sums(other, -down)[:, ::-1]
            products -= sum_a * sum_b / overlap
            spread_a -= sum_a * sum_a / overlap
            spread_b -= sum_b * sum_b / overlap
        detailed = (spread_a > 1e-9) & (spread_b > 1e-9)  # of an image whose whole spread is 1
        products /= xp.sqrt(xp.where(detailed, spread_a * spread_b, math.inf))
        scores[strip] = xp.where(4 * overlap >= height * width, products.clip(-1, 1), -2)

    _in_strips(score, len(rows), size[1], a)
    return rows, cols, scores


def _row_spectra(a: Array, b: Array, rows: Array, size: list[int]) -> Array:
    """Those rows of the circular correlation, still transformed along their length."""
    xp, fft, frequencies = array_module(a), fft_module(a), size[1] // 2 + 1
    spectra = xp.zeros((len(rows), frequencies), np.complex128)
    halfway = xp.empty((2, a.shape[1], frequencies), np.complex128)
    for pair in zip(a, b):

        def across(strip: slice, pair: tuple[Array, ...] = pair) -> None:
            for out, image in zip(halfway, pair):
                out[strip] = fft.rfft(image[strip], size[1])

        def down(strip: slice) -> None:
            one, other = fft.fft(halfway[:, :, strip], size[0], axis=1)
            spectra[:, strip] += fft.ifft(one.conj() * other, axis=0)[rows]

        _in_strips(across, a.shape[1], size[1], a)
        _in_strips(down, frequencies, size[0], a)
    return spectra


def _add_downwards(image: Array) -> Array:
    return image.cumsum(axis=0, out=image)


def _overlap_sums(running: Array, rows: Array) -> Array:
    """For those shifts down and every shift across, the sum of the pixels that stay inside the frame."""
    xp, (height, width) = array_module(running), running.shape
    sums = running[height - 1 - rows.clip(0, None)] - running[(-1 - rows).clip(0, None)] * (rows < 0)[:, None]
    sums, most = sums.cumsum(axis=1), 3 * width // 4
    return xp.concatenate([sums[:, -1:] - sums[:, :most][:, ::-1], sums[:, ::-1][:, : most + 1]], axis=1)


def _in_strips(work: Callable[[slice], None], lines: int, length: int, like: Array) -> None:
    if on_gpu(like):
        return work(slice(0, lines))
    on_all_cores(work, runs_of(lines, math.ceil(STRIP / length)))
