"""Convolution in the Fourier domain, where it is one small product over the channels at each frequency.

With capitals for spectra and ``*`` for the conjugate, which turns convolution into correlation:

    Y[n, f] = Σ X[n, c] W*[f, c]        dW[f, c] = Σ X[n, c] dY*[n, f]        dX[n, c] = Σ dY[n, f] W[f, c]

The result is circular: windows that run off one edge come back at the other. We drop those outputs.
"""

from collections.abc import Sequence

from ..backend import Array, array_module, fft_module
from .convolution import Conv
from .windows import pad, unpad


class FFTConv(Conv):
    """``Conv`` computed by FFTs, forward and backward. Its time barely depends on the kernel's size."""

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Array]]:
        x, weight, y = self._start_forward(x)
        window, einsum = self.window, array_module(x).einsum
        for piece in self.pieces(x, _spectrum_numbers):
            patch, maps = pad(x[piece.inputs], piece.padding), y[piece.outputs]
            size = [fft_module(x).next_fast_len(length) for length in patch.shape[2:]]
            X, W = to_spectrum(patch, size), to_spectrum(weight[piece.kernels], size, window.dilation)
            Y = einsum("nc...,fc...->nf...", X, W.conj(), optimize=True)
            maps += to_pixels(Y, size, maps.shape[2:], window.stride)
        return y, (x, weight)

    def backward(self, dy: Array, cache: tuple[Array, Array]) -> Array:
        x, weight = cache
        dy, dx = self._start_backward(dy, x)
        window, einsum = self.window, array_module(x).einsum
        for piece in self.pieces(x, _spectrum_numbers):
            patch = pad(x[piece.inputs], piece.padding)
            size = [fft_module(x).next_fast_len(length) for length in patch.shape[2:]]
            X, W = to_spectrum(patch, size), to_spectrum(weight[piece.kernels], size, window.dilation)
            dY = to_spectrum(dy[piece.outputs], size, window.stride)
            dW = einsum("nc...,nf...->fc...", X, dY.conj(), optimize=True)
            dX = einsum("nf...,fc...->nc...", dY, W, optimize=True)
            self.weight.grad[piece.kernels] += to_pixels(dW, size, window.kernel, window.dilation)
            dx[piece.inputs] += unpad(to_pixels(dX, size, patch.shape[2:]), piece.padding)
        return dx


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


def _spectrum_numbers(samples: int, channels: int, filters: int, taps: int, pixels: int, outputs: int) -> int:
    """The spectra of the patch, the maps and the kernels, each about six times over with its copies and gradient."""
    return 6 * pixels * (samples * channels + samples * filters + filters * channels)
