"""Layers for a net that transforms its input once and stays in the frequency domain.

A spectrum of ``C`` channels is a real array ``(N, 2C, rows, columns)``: all real parts, then all imaginary parts, so
the other layers apply to it unchanged. Frequency zero is in the middle row, ``rows // 2``, and in the first column.
"""

from ..backend import Array, array_module, fft_module
from ..ops.geometry import Size
from ..ops.memory import batch_first, batch_last
from ..ops.products import matmul
from ..ops.threads import sharing_cores
from ..ops.transforms import complex_type
from ..validation import floating, pair, require_images, whole
from .base import Layer
from .tensors import Parameter, Shape, initial, operands, upstream


class ToSpectrum(Layer):
    """The orthonormal Fourier transform, ``(N, C, H, W)`` to ``(N, 2C, H, W // 2 + 1)``.

    The origin is the image's middle pixel. From a corner, the sign of a centred object's spectrum would flip at every
    step in frequency.
    """

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Shape]]:
        x = floating(x)
        require_images(x)
        xp, (height, width) = array_module(x), x.shape[2:]
        centred = xp.roll(batch_last(x), (-(height // 2), -(width // 2)), axis=(1, 2))
        spectrum = fft_module(x).rfft2(centred, axes=(1, 2), norm="ortho")
        y = batch_first(_to_parts(xp.roll(spectrum, height // 2, axis=1)))
        return y, (y, (height, width))

    def backward(self, dy: Array, cache: tuple[Array, Shape]) -> Array:
        """The adjoint of an orthonormal transform is its inverse, with zeros for the mirror half that was dropped."""
        y, (height, width) = cache
        xp = array_module(y)
        spectrum = xp.roll(_to_complex(batch_last(upstream(dy, y.shape, y))), -(height // 2), axis=1)
        centred = fft_module(y).ifft2(spectrum, (height, width), axes=(1, 2), norm="ortho").real
        return batch_first(xp.roll(centred, (height // 2, width // 2), axis=(1, 2)))


class SpectralPool(Layer):
    """Keep the lowest ``(rows, columns)`` frequencies: the spectrum of a smaller, smoother image."""

    def __init__(self, size: Size):
        pair("size", size)
        self.size = size

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Shape]]:
        x = floating(x)
        require_images(x)
        y = x[self._kept(x.shape)]
        return y, (y, x.shape)

    def backward(self, dy: Array, cache: tuple[Array, Shape]) -> Array:
        y, shape = cache
        dx = batch_first(array_module(y).zeros((*shape[1:], shape[0]), y.dtype))
        dx[self._kept(shape)] = upstream(dy, y.shape, y)
        return dx

    def _kept(self, shape: Shape) -> tuple[slice, ...]:
        rows, columns = pair("size", self.size)
        if rows > shape[2] or columns > shape[3]:
            raise ValueError(f"cannot keep {rows}x{columns} of {shape[2]}x{shape[3]} frequencies")
        top = shape[2] // 2 - rows // 2
        return slice(None), slice(None), slice(top, top + rows), slice(columns)


class SpectralConv(Layer):
    """``Y[f] = Σ conj(W[f, c]) X[c] + B[f]`` at each frequency: circular correlation with image-sized kernels.

    The channels are complex, so it takes ``(N, 2 * in_channels, *size)``. ``weight`` is the spectra of ``out_channels``
    kernels, laid out as a batch of spectra is.
    """

    def __init__(self, in_channels: int, out_channels: int, size: Size, *, bias: bool = True):
        self.in_channels, self.out_channels = whole("in_channels", in_channels), whole("out_channels", out_channels)
        self.size, frequencies, fan_in = size, pair("size", size), 2 * self.in_channels
        self.weight = Parameter(initial((self.out_channels, fan_in, *frequencies), fan_in=fan_in))
        self.bias = Parameter(initial((2 * self.out_channels, *frequencies))) if bias else None

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Array, Array]]:
        x, weight, bias = operands(x, self.weight, self.bias)
        if x.shape[1:] != weight.shape[1:]:
            raise ValueError(f"expected spectra of shape (N, *{weight.shape[1:]}), got {x.shape}")
        kernels, spectrum = _matrices(weight), _matrices(x)  # (rows, columns, C, F) and (rows, columns, C, N)
        y = _product(kernels.conj().swapaxes(2, 3), spectrum)
        if bias is not None:
            y += bias
        return y, (y, kernels, spectrum)

    def backward(self, dy: Array, cache: tuple[Array, Array, Array]) -> Array:
        y, kernels, spectrum = cache
        dy = upstream(dy, y.shape, y)
        dspectrum = _matrices(dy)  # (rows, columns, F, N)
        self.weight.grad += _product(spectrum, dspectrum.conj().swapaxes(2, 3))
        if self.bias:
            self.bias.grad += dy.sum(axis=0)
        return _product(kernels, dspectrum)


def _to_parts(spectrum: Array) -> Array:
    return array_module(spectrum).concatenate([spectrum.real, spectrum.imag])


def _to_complex(parts: Array) -> Array:
    channels = len(parts) // 2
    spectrum = array_module(parts).empty((channels, *parts.shape[1:]), complex_type(parts))
    spectrum.real[...], spectrum.imag[...] = parts[:channels], parts[channels:]
    return spectrum


def _matrices(spectra: Array) -> Array:
    """A complex ``(C, N)`` matrix for each frequency of ``(N, 2C, rows, columns)``."""
    return _to_complex(batch_last(spectra)).transpose(1, 2, 0, 3)


def _product(left: Array, right: Array) -> Array:
    """Multiply two stacks of ``_matrices``, and undo ``_matrices`` on the result."""
    product = array_module(left).empty((left.shape[2], *left.shape[:2], right.shape[3]), left.dtype)
    sharing_cores(left, lambda: matmul(left, right, product.transpose(1, 2, 0, 3)))
    return batch_first(_to_parts(product))
