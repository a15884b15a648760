"""Two ways to Fourier-transform one axis of a ``(C, H, W, N)`` array: an FFT, and a small matrix product.

``DOWN`` takes real pixels, whose spectrum has two halves that mirror each other, so only the first is kept: a *half
spectrum*. ``ACROSS`` comes second. Neither direction divides by the size.
"""

import functools
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..backend import Array, array_module, device_of, fft_module, move
from .memory import empty
from .products import matmul

DOWN, ACROSS = 1, 2


@dataclass(frozen=True)
class Transform:
    """A transform of ``size`` points, or its complex conjugate.

    Pixels lie ``spacing`` points apart from point ``start`` on, and all other points are zero: that is how padding, a
    kernel's dilation and an output's stride come in. Both methods also fill ``out`` if it is given.
    """

    axis: int
    size: int
    start: int = 0
    spacing: int = 1
    conjugate: bool = False
    piles: int = 1  # MatrixDFT can take and give the pixels in the order of an Output

    reals: ClassVar[int]  # the real numbers that one frequency of a spectrum takes

    @staticmethod
    def half_height(size: int) -> int:
        raise NotImplementedError

    @classmethod
    def empty_half(cls, size: int, shape: tuple[int, int, int], like: Array) -> Array:
        """Room for the half spectra of so many channels, columns and samples."""
        raise NotImplementedError

    def transform(self, pixels: Array, out: Array = None) -> Array:
        raise NotImplementedError

    def inverse(self, spectrum: Array, pixels: int, out: Array = None) -> Array:
        """The first so many pixels. It may use ``spectrum`` as scratch."""
        raise NotImplementedError


class FFT(Transform):
    """By SciPy or cuFFT, in complex numbers."""

    reals = 2

    @staticmethod
    def half_height(size: int) -> int:
        return size // 2 + 1

    @classmethod
    def empty_half(cls, size: int, shape: tuple[int, int, int], like: Array) -> Array:
        return empty((shape[0], cls.half_height(size), *shape[1:]), like, complex_type(like))

    def transform(self, pixels: Array, out: Array = None) -> Array:
        fft = fft_module(pixels)
        if self.start or self.spacing > 1 or pixels.size == 0:
            shape = (*pixels.shape[: self.axis], self.size, *pixels.shape[self.axis + 1 :])
            points = array_module(pixels).zeros(shape, pixels.dtype)
            self._pixels_in(points, pixels.shape[self.axis])[...] = pixels
            pixels = points
        if self.axis == DOWN:
            spectrum = fft.rfft(pixels, self.size, DOWN)
            return _into(out, spectrum.conj() if self.conjugate else spectrum)
        if self.conjugate:
            return _into(out, fft.ifft(pixels, self.size, ACROSS, norm="forward"))
        return _into(out, fft.fft(pixels, self.size, ACROSS))

    def inverse(self, spectrum: Array, pixels: int, out: Array = None) -> Array:
        fft = fft_module(spectrum)
        if self.axis == DOWN:
            points = fft.irfft(spectrum.conj() if self.conjugate else spectrum, self.size, DOWN, norm="forward")
        elif self.conjugate:
            points = fft.fft(spectrum, axis=ACROSS, overwrite_x=True)
        else:
            points = fft.ifft(spectrum, axis=ACROSS, norm="forward", overwrite_x=True)
        return _into(out, self._pixels_in(points, pixels))

    def _pixels_in(self, points: Array, count: int) -> Array:
        return points[
            (slice(None),) * self.axis + (slice(self.start, self.start + count * self.spacing, self.spacing),)
        ]


class MatrixDFT(Transform):
    """By the transform's matrix, which beats an FFT on short axes and never touches a zero or an unwanted pixel.

    It works in real numbers, whose products BLAS does much faster. A row of a half spectrum is its real parts and then
    its imaginary parts. A frequency ``z`` of a spectrum is three numbers, ``Re(ωᵖz)`` for ``ω = exp(2πi/3)`` and
    ``p = 0, 1, 2``. They multiply one by one, since ``ab = 4/3 Σ ωᵖ Re(ωᵖa) Re(ωᵖb)``: three real products, not four.
    """

    reals = 3

    @staticmethod
    def half_height(size: int) -> int:
        return (size + 1) // 2

    @classmethod
    def empty_half(cls, size: int, shape: tuple[int, int, int], like: Array) -> Array:
        return empty((shape[0], cls.half_height(size), 2 * shape[1], shape[2]), like)

    def transform(self, pixels: Array, out: Array = None) -> Array:
        channels, height, width, samples = pixels.shape
        if self.axis == ACROSS:
            return _across(_matrix(self, width // 2, False, pixels.dtype, device_of(pixels)), pixels, out)
        if out is None:
            out = self.empty_half(self.size, (channels, width, samples), pixels)
        matrix = _matrix(self, height, False, pixels.dtype, device_of(pixels))
        _down(matrix, pixels, out.reshape(channels, len(matrix), width, samples))
        return out

    def inverse(self, spectrum: Array, pixels: int, out: Array = None) -> Array:
        matrix = _matrix(self, pixels, True, spectrum.dtype, device_of(spectrum))
        if self.axis == ACROSS:
            return _across(matrix, spectrum, out)
        channels, height, width, samples = spectrum.shape
        return _down(matrix, spectrum.reshape(channels, 2 * height, width // 2, samples), out)


def complex_type(like: Array) -> np.dtype[Any]:
    return np.result_type(like.dtype, np.complex64)


@functools.lru_cache(maxsize=1024)
def _matrix(transform: MatrixDFT, pixels: int, inverse: bool, dtype: Any, device: str) -> Array:
    """``exp(-2πi * frequency * position / size)``, written out in real numbers."""
    size = transform.size
    positions = transform.start + transform.spacing * np.arange(pixels).reshape(-1, transform.piles).T.ravel()
    # Down, the frequencies ½, 1½, 2½... need one row fewer than 0, 1, 2... They negate what wraps round a tile's edge,
    # but no output that is used does.
    frequencies = np.arange(transform.half_height(size)) + 0.5 if transform.axis == DOWN else np.arange(size)
    waves = np.exp((2j if transform.conjugate else -2j) * np.pi / size * (np.outer(frequencies, positions) % size))
    if transform.axis == DOWN:
        if inverse:
            waves *= np.where(2 * frequencies == size, 1, 2)[:, None]  # each also stands for its mirror image, if any
        matrix = np.stack([waves.real, waves.imag], axis=1).reshape(2 * len(waves), pixels)
    else:
        omega = np.exp(2j * np.pi / 3 * np.arange(3))[:, None]
        waves = (waves[:, None] * (4 / 3 / omega if inverse else omega)).reshape(3 * size, pixels)
        matrix = np.hstack([waves.real, -waves.imag])
    return move((matrix.T if inverse else matrix).astype(dtype, order="C"), device)


def _down(matrix: Array, x: Array, out: Array) -> Array:
    channels, height, width, samples = x.shape
    rows = x.reshape(channels, height, width * samples)
    if out is None or out.strides[2] != samples * out.strides[3]:  # then reshaping it would make a copy
        return _into(out, matmul(matrix, rows).reshape(channels, len(matrix), width, samples))
    matmul(matrix, rows, out.reshape(channels, len(matrix), width * samples))
    return out


def _across(matrix: Array, x: Array, out: Array) -> Array:
    channels, height, width, samples = x.shape
    if samples > 1:
        return matmul(matrix, x, out)
    rows = x.reshape(channels * height, width)  # one product, not one a row
    return _into(out, matmul(rows, matrix.T).reshape(channels, height, len(matrix), 1))


def _into(out: Array, result: Array) -> Array:
    if out is not None:
        out[...] = result
    return result
