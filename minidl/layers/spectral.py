"""Layers for a net that transforms its input once and stays in the frequency domain.

A spectrum of ``C`` channels is a real array ``(N, 2C, rows, columns)``: all real parts, then all imaginary parts, so
the other layers apply to it unchanged. Frequency zero is in the middle row, ``rows // 2``, and in the first column.
"""

from ..backend import Array, array_module
from ..devices import fft_module
from ..errors import require_images
from ..validation import Size, as_floats, require_int, require_sizes
from .base import Layer
from .initial import initial
from .tensors import Parameter, Shape, checked_dy, checked_inputs


class ToSpectrum(Layer):
    """The orthonormal Fourier transform, ``(N, C, H, W)`` to ``(N, 2C, H, W // 2 + 1)``.

    The origin is the image's middle pixel. From a corner, the sign of a centred object's spectrum would flip at every
    step in frequency.
    """

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Shape]]:
        x = as_floats(x)
        require_images(x)
        y = _to_spectrum(x)
        return y, (y, x.shape[2:])

    def backward(self, dy: Array, cache: tuple[Array, Shape]) -> Array:
        """The adjoint of an orthonormal transform is its inverse, with zeros for the mirror half that was dropped."""
        y, size = cache
        return _to_pixels(checked_dy(dy, y.shape, y), size)


class FromSpectrum(Layer):
    """The way back to images of that ``size``. Frequencies that a ``SpectralPool`` has dropped count as zeros."""

    def __init__(self, size: Size):
        require_sizes("size", size)
        self.size = size

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Shape]]:
        x, xp, (height, width) = as_floats(x), array_module(x), require_sizes("size", self.size)
        require_images(x)
        if x.shape[1] % 2 or x.shape[2] > height or x.shape[3] > width // 2 + 1:
            raise ValueError(f"expected spectra (N, 2C, up to {height}, up to {width // 2 + 1}), got shape {x.shape}")
        whole = xp.zeros((*x.shape[:2], height, width // 2 + 1), x.dtype)
        whole[_lowest(x.shape[2:], height)] = x
        y = _to_pixels(whole * _with_mirror(whole, width), (height, width))
        return y, (y, x.shape)

    def backward(self, dy: Array, cache: tuple[Array, Shape]) -> Array:
        y, shape = cache
        whole = _to_spectrum(checked_dy(dy, y.shape, y))
        return (whole * _with_mirror(whole, y.shape[3]))[_lowest(shape[2:], y.shape[2])]


class SpectralPool(Layer):
    """Keep the lowest ``(rows, columns)`` frequencies: the spectrum of a smaller, smoother image."""

    def __init__(self, size: Size):
        require_sizes("size", size)
        self.size = size

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Shape]]:
        x = as_floats(x)
        require_images(x)
        y = x[self._kept(x.shape)]
        return y, (y, x.shape)

    def backward(self, dy: Array, cache: tuple[Array, Shape]) -> Array:
        y, shape = cache
        dx = array_module(y).zeros(shape, y.dtype)
        dx[self._kept(shape)] = checked_dy(dy, y.shape, y)
        return dx

    def _kept(self, shape: Shape) -> tuple[slice, ...]:
        rows, columns = require_sizes("size", self.size)
        if rows > shape[2] or columns > shape[3]:
            raise ValueError(f"cannot keep {rows}x{columns} of {shape[2]}x{shape[3]} frequencies")
        return _lowest((rows, columns), shape[2])


class SpectralConv(Layer):
    """``Y[f] = Σ conj(W[f, c]) X[c] + B[f]`` at each frequency: circular correlation with image-sized kernels.

    The channels are complex, so it takes ``(N, 2 * in_channels, *size)``. ``weight`` is the spectra of ``out_channels``
    kernels, laid out as a batch of spectra is.
    """

    def __init__(self, in_channels: int, out_channels: int, size: Size, *, bias: bool = True):
        self.in_channels = require_int("in_channels", in_channels)
        self.out_channels = require_int("out_channels", out_channels)
        self.size, frequencies, fan_in = size, require_sizes("size", size), 2 * self.in_channels
        self.weight = Parameter(initial((self.out_channels, fan_in, *frequencies), fan_in=fan_in))
        self.bias = Parameter(initial((2 * self.out_channels, *frequencies))) if bias else None

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Array, Array]]:
        x, weight, bias = checked_inputs(x, self.weight, self.bias)
        if x.shape[1:] != weight.shape[1:]:
            raise ValueError(f"expected spectra of shape (N, *{weight.shape[1:]}), got {x.shape}")
        X, W = _to_complex(x), _to_complex(weight)
        y = _to_parts(array_module(x).einsum("ncuv,fcuv->nfuv", X, W.conj(), optimize=True))
        return y if bias is None else y + bias, (y, X, W)

    def backward(self, dy: Array, cache: tuple[Array, Array, Array]) -> Array:
        y, X, W = cache
        dy, einsum = checked_dy(dy, y.shape, y), array_module(y).einsum
        dY = _to_complex(dy)
        self.weight.grad += _to_parts(einsum("ncuv,nfuv->fcuv", X, dY.conj(), optimize=True))
        if self.bias:
            self.bias.grad += dy.sum(axis=0, dtype="float64")
        return _to_parts(einsum("nfuv,fcuv->ncuv", dY, W, optimize=True))


def _to_spectrum(x: Array) -> Array:
    xp, (height, width) = array_module(x), x.shape[2:]
    centred = xp.roll(x, (-(height // 2), -(width // 2)), axis=(2, 3))
    return _to_parts(xp.roll(fft_module(x).rfft2(centred, norm="ortho"), height // 2, axis=2))


def _to_pixels(parts: Array, size: Shape) -> Array:
    xp, (height, width) = array_module(parts), size
    centred = fft_module(parts).ifft2(xp.roll(_to_complex(parts), -(height // 2), axis=2), size, norm="ortho").real
    return xp.roll(centred, (height // 2, width // 2), axis=(2, 3))


def _with_mirror(parts: Array, width: int) -> Array:
    """2 for each column that also stands for its mirror image, and 1 for those that are their own."""
    columns = array_module(parts).arange(parts.shape[3])
    return (2 - (2 * columns % width == 0)).astype(parts.dtype)


def _lowest(size: Shape, height: int) -> tuple[slice, ...]:
    """An index of so many rows and columns of frequencies, in a spectrum of that height."""
    top = height // 2 - size[0] // 2
    return slice(None), slice(None), slice(top, top + size[0]), slice(size[1])


def _to_parts(spectrum: Array) -> Array:
    return array_module(spectrum).concatenate([spectrum.real, spectrum.imag], axis=1)


def _to_complex(parts: Array) -> Array:
    channels = parts.shape[1] // 2
    return parts[:, :channels] + 1j * parts[:, channels:]
