"""Two ways to Fourier-transform one axis of a ``(C, H, W, N)`` array: an FFT, and a small matrix product.

``DOWN`` takes real pixels, whose spectrum has two halves that mirror each other, so only the first is kept. ``ACROSS``
comes second and is complex on both sides. Neither direction divides by the size.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backend import Array, array_module, device_of, fft_module, move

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

    def transform(self, pixels: Array, out: Array = None) -> Array:
        raise NotImplementedError

    def inverse(self, spectrum: Array, pixels: int, out: Array = None) -> Array:
        """The first so many pixels. It may use ``spectrum`` as scratch."""
        raise NotImplementedError


@dataclass(frozen=True)
class FFT(Transform):
    """By SciPy or cuFFT."""

    def __post_init__(self) -> None:
        assert self.piles == 1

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
    """By the transform's matrix, which beats an FFT on short axes and never touches a zero or an unwanted pixel."""

    def transform(self, pixels: Array, out: Array = None) -> Array:
        matrix = _dft_matrix(self, pixels.shape[self.axis], False, pixels.dtype, device_of(pixels))
        if self.axis == ACROSS:
            return _across(matrix, pixels, out)
        parts = _down(matrix, pixels, None)
        real, imaginary = parts[:, : len(matrix) // 2], parts[:, len(matrix) // 2 :]
        if out is None:
            out = array_module(pixels).empty(real.shape, complex_type(pixels))
        out.real[...], out.imag[...] = real, imaginary
        return out

    def inverse(self, spectrum: Array, pixels: int, out: Array = None) -> Array:
        if self.axis == ACROSS:
            return _across(_dft_matrix(self, pixels, True, spectrum.dtype, device_of(spectrum)), spectrum, out)
        parts = array_module(spectrum).concatenate([spectrum.real, spectrum.imag], axis=1)
        return _down(_dft_matrix(self, pixels, True, parts.dtype, device_of(parts)), parts, out)


def complex_type(like: Array) -> np.dtype[Any]:
    return np.result_type(like.dtype, np.complex64)


@functools.lru_cache(maxsize=1024)
def _dft_matrix(transform: Transform, pixels: int, inverse: bool, dtype: Any, device: str) -> Array:
    """``exp(-2πi * frequency * position / size)``. For ``DOWN``, its real rows on top of its imaginary rows."""
    size = transform.size
    frequencies = np.arange(size // 2 + 1 if transform.axis == DOWN else size)[:, None]
    positions = transform.start + transform.spacing * np.arange(pixels).reshape(-1, transform.piles).T.ravel()
    sign = 1 if transform.conjugate else -1
    matrix = np.exp(sign * 2j * np.pi / size * (frequencies * positions % size))
    if transform.axis == DOWN:
        if inverse:
            matrix *= np.where(2 * frequencies % size, 2, 1)  # a frequency also stands for its mirror image, if any
        matrix = np.vstack([matrix.real, matrix.imag])
    return move((matrix.conj().T if inverse else matrix).astype(dtype, order="C"), device)


def _down(matrix: Array, x: Array, out: Array) -> Array:
    channels, height, width, samples = x.shape
    rows = x.reshape(channels, height, width * samples)
    if out is None or out.strides[2] != samples * out.strides[3]:  # then reshaping it would make a copy
        return _into(out, (matrix @ rows).reshape(channels, len(matrix), width, samples))
    array_module(x).matmul(matrix, rows, out=out.reshape(channels, len(matrix), width * samples))
    return out


def _across(matrix: Array, x: Array, out: Array) -> Array:
    channels, height, width, samples = x.shape
    if samples > 1:
        return array_module(x).matmul(matrix, x, out=out)
    rows = x.reshape(channels * height, width)  # one product, not one a row
    return _into(out, (rows @ matrix.T).reshape(channels, height, len(matrix), 1))


def _into(out: Array, result: Array) -> Array:
    if out is not None:
        out[...] = result
    return result
