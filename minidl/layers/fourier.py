"""Convolution in the Fourier domain, where it is one small product over the channels at each frequency.

With capitals for spectra and ``*`` for the conjugate, which turns convolution into correlation:

    Y[n, f] = Σ X[n, c] W*[f, c]        dW[f, c] = Σ X[n, c] dY*[n, f]        dX[n, c] = Σ dY[n, f] W[f, c]

The result is circular: windows that run off one edge come back at the other. We drop those outputs.
"""

from collections.abc import Sequence

from ..backend import Array, array_module
from ..devices import fft_module
from .convolution import Conv
from .windows import Window


class FFTConv(Conv):
    """``Conv`` computed by FFTs, forward and backward. Its time barely depends on the kernel's size."""

    def correlate(self, x: Array, weight: Array, window: Window) -> Array:
        size, einsum = fft_size(x), array_module(x).einsum
        X, W = to_spectrum(x, size), to_spectrum(weight, size, window.dilation)
        Y = einsum("nc...,fc...->nf...", X, W.conj(), optimize=True)
        return to_pixels(Y, size, window.fit(x.shape), window.stride)

    def correlate_backward(self, dy: Array, x: Array, weight: Array, window: Window) -> tuple[Array, Array]:
        size, einsum = fft_size(x), array_module(x).einsum
        X, W = to_spectrum(x, size), to_spectrum(weight, size, window.dilation)
        dY = to_spectrum(dy, size, window.stride)
        dW = einsum("nc...,nf...->fc...", X, dY.conj(), optimize=True)
        dX = einsum("nf...,fc...->nc...", dY, W, optimize=True)
        return to_pixels(dX, size, x.shape[2:]), to_pixels(dW, size, window.kernel, window.dilation)

    def workspace(self, samples: int, channels: int, filters: int, taps: int, pixels: int, outputs: int) -> int:
        """The spectra of the patch, the maps and the kernels, each about six times over with copies and gradients."""
        return 6 * pixels * (samples * channels + samples * filters + filters * channels)


def fft_size(x: Array) -> list[int]:
    """At least that of ``x``. An FFT is quickest on lengths with small factors."""
    return [fft_module(x).next_fast_len(length) for length in x.shape[2:]]


def to_spectrum(values: Array, size: Sequence[int], spacing: Sequence[int] = ()) -> Array:
    """The FFT of ``values`` laid on zeros of that ``size``, ``spacing`` apart. Dilation and stride are only that."""
    canvas = array_module(values).zeros((*values.shape[:2], *size), values.dtype)
    steps = spacing or [1] * len(size)
    canvas[..., *(slice(0, count * step, step) for count, step in zip(values.shape[2:], steps))] = values
    return fft_module(values).rfftn(canvas, size)


def to_pixels(spectrum: Array, size: Sequence[int], counts: Sequence[int], spacing: Sequence[int] = ()) -> Array:
    """The way back: so many values along each axis, ``spacing`` apart, of the inverse FFT."""
    canvas = fft_module(spectrum).irfftn(spectrum, size)
    steps = spacing or [1] * len(size)
    return canvas[..., *(slice(0, count * step, step) for count, step in zip(counts, steps))]
