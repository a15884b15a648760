"""An FFT whose lanes are channels, so that each step of a butterfly is one operation on vectors.

A row of n real pixels is a polynomial. Taken modulo ``z^(n/2) - i``, its left half becomes the real part and its right
half the imaginary part of n/2 complex numbers, and nothing is lost. Each *pass* then splits a polynomial modulo
``z^m - r`` into a few shorter ones, in place, until single numbers are left: the values at n/2 frequencies. These
come in a shuffled order, which does not matter to a product. What wraps round a row changes sign, but is dropped.
"""

import cmath
import functools
import math
from typing import Any

import numpy as np

from ....backend import Array
from ....layers.tensors import Shape
from ..runtime.programs import constant, scratch
from .elementwise import copy, product
from .sweeps import Block, sweep

RADICES = 16, 12, 8, 6, 4, 3, 2


def _times(a: Any, b: Any) -> Any:
    """The product of two complex numbers, each a pair."""
    return np.array([a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]])


def _dft(values: list[Array]) -> list[Array]:
    """Of a few complex vectors, by Cooley and Tukey's splitting."""
    n = len(values)
    if n == 2:
        return [values[0] + values[1], values[0] - values[1]]
    if n == 3:
        total, turned = values[1] + values[2], (values[1] - values[2])[::-1]
        middle, sine = values[0] + total * -0.5, np.array([1, -1]) * math.sqrt(0.75)
        return [values[0] + total, middle + turned * sine, middle + turned * -sine]
    parts = 4 if n > 8 else 2
    length = n // parts
    if length % 2:  # Good and Thomas's order of the terms needs no twiddles
        inner = [_dft([values[(parts * j + length * i) % n] for j in range(length)]) for i in range(parts)]
        outer = [_dft([each[k] for each in inner]) for k in range(length)]
        return [outer[k % length][k % parts] for k in range(n)]
    inner = [_dft(values[i::parts]) for i in range(parts)]
    outer = [_dft([_times(each[k], _turn(-i * k / n)) for i, each in enumerate(inner)]) for k in range(length)]
    return [outer[k % length][k // length] for k in range(n)]


def _turn(share: float) -> tuple[float, float]:
    point = cmath.exp(2j * math.pi * share)
    return round(point.real, 15), round(point.imag, 15)


@sweep
def _butterfly(values: Array, *twiddles: Array, back: bool) -> Array:
    """``values`` is ``(2, radix)``. Swapping the real and imaginary parts, before and after, conjugates all factors."""

    def twiddled(legs: list[Array]) -> list[Array]:
        return [legs[0], *map(_times, legs[1:], twiddles[0].T)] if twiddles else legs

    if back:
        return np.array(twiddled(_dft(list(values[::-1].T)))).T[::-1]
    return np.array(_dft(twiddled(list(values.T)))).T


@functools.cache
def _passes(length: int, turns: float) -> list[tuple[int, int, Array | None]]:
    """For a polynomial modulo ``z^length - exp(2πi turns)``: each pass's count of polynomials, radix and twiddles."""
    passes, roots = [], np.array([turns])
    for radix in _factors(length):
        twiddles = np.exp(2j * np.pi * np.outer(np.arange(1, radix), roots / radix))
        passes.append((len(roots), radix, constant([twiddles.real, twiddles.imag]) if roots.any() else None))
        roots = ((roots[:, None] - np.arange(radix)) / radix).ravel()
    return passes


@functools.cache
def _factors(length: int) -> tuple[int, ...]:
    """As few as can be, and of near-equal size."""
    choices = [(radix, *_factors(length // radix)) for radix in RADICES if length % radix == 0]
    return min(choices, key=lambda factors: (len(factors), max(factors)), default=())


def as_complex(tiles: Array) -> Array:
    """``(..., H, W, C)`` as ``(2, ..., H, W/2, C)``."""
    return np.moveaxis(tiles.reshape(*tiles.shape[:-2], 2, -1, tiles.shape[-1]), -3, 0)


def _along(axis: int, turns: float, source: Array, work: Array, back: bool) -> None:
    """All passes along one axis. The first reads ``source``, and the others work in place."""
    axis += work.ndim
    passes = _passes(work.shape[axis], turns)
    for count, radix, twiddles in reversed(passes) if back else passes:
        shape = (*work.shape[:axis], count, radix, -1, *work.shape[axis + 1 :])
        legs, out = (Block(np.moveaxis(each.reshape(shape), axis + 1, 1)) for each in (source, work))
        factors = [] if twiddles is None else [Block(twiddles.reshape(*twiddles.shape, *[1] * (work.ndim - axis)))]
        _butterfly(legs, *factors, out=out, back=back)
        source = work
    if source is not work:  # there was no pass
        copy(source, out=work)


@sweep
def _product(a: Array, b: Array, *, conjugate: bool) -> Array:
    return _times(a[:, 0], (b[0, 0], -b[1, 0] if conjugate else b[1, 0]))


def workspace(name: str, shape: Shape) -> Array:
    """Scratch for spectra. Like tiles they are ``(..., height, width, lanes)``, with the real parts on the left."""
    return scratch(name, shape, spaced_from=len(shape) - 2)


def _spots(spectra: Array, counts: Shape, spacing: Shape) -> tuple[slice, Array]:
    """So many values, ``spacing`` apart from the top left: their rows, and a view. Dilation and stride are that."""
    rows, cols = (slice(0, count * step, step) for count, step in zip(counts, spacing))
    return rows, spectra[..., rows, cols, :]


def clear_round(spectra: Array, counts: Shape, spacing: Shape) -> Array:
    """Make a tile ready to take so many values, with zeros round them. Returns the place for the values."""
    place = _spots(spectra, counts, spacing)[1]
    if place.shape != spectra.shape:
        copy(0.0, out=spectra)
    return place


def forward(values: Array, spectra: Array, spacing: Shape = (1, 1), scale: float = 1) -> None:
    """``values`` may already lie in ``spectra``, where ``clear_round`` said."""
    counts = values.shape[-3:-1]
    if not np.may_share_memory(values, spectra) and (values.shape != spectra.shape or scale != 1):
        product(values, scale, out=clear_round(spectra, counts, spacing))
    rows = np.s_[..., _spots(spectra, counts, spacing)[0], :, :]  # the others hold only zeros
    source, work = as_complex(values if values.shape == spectra.shape and scale == 1 else spectra), as_complex(spectra)
    _along(-2, 0.25, source[rows], work[rows], back=False)
    _along(-3, 0, work, work, back=False)


def back(spectra: Array, counts: Shape, spacing: Shape = (1, 1), scale: float = 1) -> Array:
    """The transpose of ``forward``, in place, which is its inverse times ``height * width / 2``. Returns the values."""
    (rows, values), work = _spots(spectra, counts, spacing), as_complex(spectra)
    _along(-3, 0, work, work, back=True)
    _along(-2, 0.25, work[..., rows, :, :], work[..., rows, :, :], back=True)
    if scale != 1:
        product(values, scale, out=values)
    return values


def multiply(a: Array, b: Array, *, out: Array, conjugate: bool = False, add: bool = False) -> None:
    """Spectra, frequency by frequency. ``conjugate`` is for ``b``."""
    first, second, result = (Block(as_complex(spectra)[:, None]) for spectra in (a, b, out))
    _product(first, second, out=result, add=add, conjugate=conjugate)
