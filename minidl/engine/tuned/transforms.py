"""Two ways to Fourier-transform a ``(C, H, W, N)`` array, an axis at a time: FFTs, and small matrix products.

Pixels are real, so the transform ``down`` their columns has two halves that mirror each other, and only the first is
kept: a *half spectrum*. Transforming any of its rows ``across`` gives those rows of the spectrum. The two ``back``
methods lead to pixels again. No step divides by the size.
"""

import functools
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ...backend import Array, fft_module
from .memory import empty
from .products import matmul

OMEGAS = np.exp(2j * np.pi / 3 * np.arange(3))[:, None]  # 1, ω and ω², as a column: see MatrixDFT


class Points(NamedTuple):
    """One axis of a transform: so many pixels, ``spacing`` apart from ``start`` on, among ``size`` points.

    All other points are zero. That is how padding, a kernel's dilation and an output's stride come in.
    """

    size: int
    pixels: int
    start: int = 0
    spacing: int = 1
    piles: int = 1  # for MatrixDFT alone: with 2, the even pixels come first and then the odd, as in an Output

    @property
    def used(self) -> slice:
        return slice(self.start, self.start + self.pixels * self.spacing, self.spacing)


class Transform:
    """A transform, or its complex conjugate. A method with an ``out`` fills it, if it is given one.

    The way back starts from the *conjugate* of a spectrum: from that of ``x``'s, it gives ``x`` times the size. That is
    what convolution needs of each of its three arrays.
    """

    reals: ClassVar[int]  # the real numbers that one frequency of a spectrum takes

    def __init__(self, rows: Points, cols: Points, conjugate: bool, dtype: Any):
        self.rows, self.cols, self.conjugate = rows, cols, conjugate

    @classmethod
    @functools.lru_cache(maxsize=256)
    def of(cls, rows: Points, cols: Points, conjugate: bool, dtype: Any) -> "Transform":
        """The constructor, remembered."""
        return cls(rows, cols, conjugate, dtype)

    @staticmethod
    def half_height(size: int) -> int:
        raise NotImplementedError

    def empty_half(self, channels: int, samples: int, like: Array) -> Array:
        raise NotImplementedError

    def down(self, pixels: Array, out: Array = None) -> Array:
        """``out`` must be whole channels of an ``empty_half``."""
        raise NotImplementedError

    def across(self, half: Array) -> Array:
        raise NotImplementedError

    def back_across(self, spectrum: Array, out: Array = None) -> Array:
        """It may use ``spectrum`` as scratch."""
        raise NotImplementedError

    def back_down(self, half: Array, out: Array = None) -> Array:
        raise NotImplementedError


class FFT(Transform):
    """By SciPy, in complex numbers."""

    reals = 2

    @staticmethod
    def half_height(size: int) -> int:
        return size // 2 + 1

    def empty_half(self, channels: int, samples: int, like: Array) -> Array:
        return empty((channels, self.half_height(self.rows.size), self.cols.pixels, samples), like, complex_type(like))

    def down(self, pixels: Array, out: Array = None) -> Array:
        half = fft_module(pixels).rfft(_placed(pixels, self.rows, 1), self.rows.size, 1)
        return _into(out, half.conj() if self.conjugate else half)

    def across(self, half: Array) -> Array:
        fft, points = fft_module(half), _placed(half, self.cols, 2)
        if self.conjugate:
            return fft.ifft(points, self.cols.size, 2, norm="forward")
        return fft.fft(points, self.cols.size, 2)

    def back_across(self, spectrum: Array, out: Array = None) -> Array:
        fft = fft_module(spectrum)
        if self.conjugate:
            points = fft.ifft(spectrum, axis=2, norm="forward", overwrite_x=True)
        else:
            points = fft.fft(spectrum, axis=2, overwrite_x=True)
        return _into(out, points[:, :, self.cols.used])

    def back_down(self, half: Array, out: Array = None) -> Array:
        points = fft_module(half).irfft(half if self.conjugate else half.conj(), self.rows.size, 1, norm="forward")
        return _into(out, points[:, self.rows.used])


class MatrixDFT(Transform):
    """By the transform's matrix, which beats an FFT on short axes and never touches a zero or an unwanted pixel.

    It works in real numbers, whose products BLAS does much faster. A row of a half spectrum is its real parts and then
    its imaginary parts. A frequency ``z`` of a spectrum is three numbers, ``Re(ωᵖz)`` for ``ω = exp(2πi/3)`` and
    ``p = 0, 1, 2``. They multiply one by one, since ``ab = 4/3 Σ ωᵖ Re(ωᵖa) Re(ωᵖb)``: three real products, not four.
    """

    reals = 3

    def __init__(self, rows: Points, cols: Points, conjugate: bool, dtype: Any):
        super().__init__(rows, cols, conjugate, dtype)
        waves, weights = half_waves(rows, conjugate)  # (U, H)
        down = np.stack([waves.real, waves.imag], axis=1).reshape(2 * len(waves), rows.pixels)
        turned = (OMEGAS * _waves(np.arange(cols.size), cols, conjugate)[:, None]).reshape(3 * cols.size, cols.pixels)
        across = np.hstack([turned.real, -turned.imag])  # (3V, 2W), since Re(ab) = Re a Re b - Im a Im b
        matrices = down, across, across.T * 4 / 3, down.T * weights.repeat(2)
        self._down, self._across, self._back_across, self._back_down = (
            matrix.astype(dtype, order="C") for matrix in matrices
        )

    @staticmethod
    def half_height(size: int) -> int:
        return (size + 1) // 2

    def empty_half(self, channels: int, samples: int, like: Array) -> Array:
        return empty((channels, len(self._down) // 2, 2 * self.cols.pixels, samples), like)

    def down(self, pixels: Array, out: Array = None) -> Array:
        channels, height, width, samples = pixels.shape
        out = self.empty_half(channels, samples, pixels) if out is None else out
        rows = pixels.reshape(channels, height, width * samples)
        matmul(self._down, rows, out.reshape(channels, len(self._down), width * samples))
        return out

    def across(self, half: Array) -> Array:
        return _along_rows(self._across, half, None)

    def back_across(self, spectrum: Array, out: Array = None) -> Array:
        return _along_rows(self._back_across, spectrum, out)

    def back_down(self, half: Array, out: Array = None) -> Array:
        channels, height, width, samples = len(half), self.rows.pixels, self.cols.pixels, half.shape[3]
        rows = half.reshape(channels, len(self._down), width * samples)
        if out is None or out.strides[2] != samples * out.strides[3]:  # then reshaping it would make a copy
            return _into(out, matmul(self._back_down, rows).reshape(channels, height, width, samples))
        matmul(self._back_down, rows, out.reshape(channels, height, width * samples))
        return out


def half_waves(points: Points, conjugate: bool) -> tuple[Array, Array]:
    """The waves of a half spectrum, and each one's weight on the way back: 2 if it also stands for its mirror image.

    The frequencies are ½, 1½, 2½..., which pair off, so 12 points need 6 where 0, 1, 2... would need 7. They negate
    whatever wraps round a tile's edge, but those outputs are dropped anyway.
    """
    frequencies = np.arange(MatrixDFT.half_height(points.size)) + 0.5
    return _waves(frequencies, points, conjugate), np.where(2 * frequencies == points.size, 1, 2)


def _waves(frequencies: Array, points: Points, conjugate: bool) -> Array:
    """``exp(-2πi * frequency * position / size)`` or its conjugate, with a row for each frequency."""
    positions = np.arange(points.size)[points.used].reshape(-1, points.piles).T.ravel()
    turns = np.outer(frequencies, positions) % points.size / points.size
    return np.exp((2j if conjugate else -2j) * np.pi * turns)


def complex_type(like: Array) -> np.dtype[Any]:
    return np.result_type(like.dtype, np.complex64)


def _placed(x: Array, points: Points, axis: int) -> Array:
    """``x`` with the zeros that come before and between its pixels. An FFT adds those that come after."""
    if points.start == 0 and points.spacing == 1 and x.size:
        return x
    placed = np.zeros((*x.shape[:axis], points.size, *x.shape[axis + 1 :]), x.dtype)
    placed[(slice(None),) * axis + (points.used,)] = x
    return placed


def _along_rows(matrix: Array, x: Array, out: Array) -> Array:
    channels, height, width, samples = x.shape
    if samples > 1:
        return matmul(matrix, x, out)
    rows = x.reshape(channels * height, width)  # one product, not one a row
    return _into(out, matmul(rows, matrix.T).reshape(channels, height, len(matrix), 1))


def _into(out: Array, result: Array) -> Array:
    if out is None:
        return result
    out[...] = result
    return out
