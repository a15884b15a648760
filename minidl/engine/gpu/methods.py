"""The two methods of convolution, on whole batches of images with all their groups at once.

Each gives the bare sums, and a function from their gradient to those of the weight and the input.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ...backend import Array, array_module
from ...devices import fft_module
from ..geometry import ConvShape
from .kernels import elementwise, empty

Passes: TypeAlias = tuple[Array, Callable[[Array, bool], tuple[Array, Array]]]

KEPT_NUMBERS = 1 << 22  # a larger matrix of windows is made again for the backward pass
MOST_TERMS = 64  # in a sum over channels or samples at one frequency. cuBLAS does the longer ones.

_im2col = elementwise(
    "im2col", "raw float32 x", "float32 out",  # (C, kh, kw, N, OH, OW)
    """
    int row = rows.pixel(here[4], here[1]), col = cols.pixel(here[5], here[2]);
    bool real = 0 <= row && row < x.shape()[2] && 0 <= col && col < x.shape()[3];
    out = real ? at(x, here[3], here[0], row, col) : 0;
    """,
)  # fmt: skip

_col2im = elementwise(
    "col2im", "raw float32 shares", "float32 dx",  # each pixel collects its shares, so that none is written twice
    """
    float total = 0;
    for (int u = 0; u < rows.kernel; u++) for (int v = 0; v < cols.kernel; v++) {
        int row = rows.output(here[2], u, shares.shape()[4]), col = cols.output(here[3], v, shares.shape()[5]);
        if (row >= 0 && col >= 0) total += at(shares, here[1], u, v, here[0], row, col);
    }
    dx = total;
    """,
)  # fmt: skip

_lay_out = elementwise(
    "lay_out", "raw float32 x, int32 top, int32 left, int32 down, int32 across", "float32 canvas",
    """
    int row = Axis{1, down, 1, -top}.output(here[2], 0, x.shape()[2]);
    int col = Axis{1, across, 1, -left}.output(here[3], 0, x.shape()[3]);
    canvas = row >= 0 && col >= 0 ? at(x, here[0], here[1], row, col) : 0;
    """,
)  # fmt: skip

_mix = elementwise(
    "mix", "raw complex64 a, raw complex64 b, bool conjugate, float32 scale", "complex64 out",
    """
    complex<float> total = 0;
    for (int k = 0; k < a.shape()[2]; k++) {
        complex<float> factor = at(b, here[0], here[2], k, here[3]);
        total += at(a, here[0], here[1], k, here[3]) * (conjugate ? conj(factor) : factor);
    }
    out = total * scale;
    """,
)  # fmt: skip


def workspace(shape: ConvShape, method: str) -> int:
    """About how many numbers of temporary memory it needs."""
    samples, groups, channels, filters, grid, _ = shape
    if method == "direct":
        return samples * math.prod(grid.outputs) * groups * channels * grid.taps
    return 3 * grid.pixels(*grid.outputs) * groups * (samples * (channels + filters) + filters * channels)


def direct(shape: ConvShape, x: Array, weight: Array) -> Passes:
    samples, groups, channels, filters, grid, _ = shape
    stacked = (groups,) if groups > 1 else ()  # CuPy's product of two plain matrices never copies them
    kernels, windows = weight.reshape(*stacked, filters, -1), (groups * channels, *grid.kernel, samples, *grid.outputs)

    def im2col() -> Array:
        return _im2col(x, empty(windows), axes=grid.axes).reshape(*stacked, channels * grid.taps, -1)

    cols = im2col()
    sums, kept = kernels @ cols, cols if cols.size <= KEPT_NUMBERS else None

    def backward(dsums: Array, need_dx: bool) -> tuple[Array, Array]:
        dmaps = dsums.swapaxes(0, 1).reshape(*stacked, filters, -1)
        dweight = dmaps @ (im2col() if kept is None else kept).swapaxes(-1, -2)
        if not need_dx:
            return dweight, None
        return dweight, _col2im((kernels.swapaxes(-1, -2) @ dmaps).reshape(windows), empty(x.shape), axes=grid.axes)

    return sums.reshape(-1, samples, *grid.outputs).swapaxes(0, 1), backward


def fft(shape: ConvShape, x: Array, weight: Array) -> Passes:
    """The three equations of ``layers/fourier.py``."""
    (samples, groups, channels, filters, grid, _), transforms = shape, fft_module(x)
    _, strides, dilations, before, after = zip(*grid.axes)
    size = [transforms.next_fast_len(sum(lengths)) for lengths in zip(before, grid.size, after)]
    lengths = size[1:] if size[0] == 1 else size  # a signal is transformed along one axis
    spectrum = size[0], size[1] // 2 + 1

    def to_spectra(values: Array, start: tuple[int, ...], spacing: tuple[int, ...]) -> Array:
        return transforms.rfftn(_lay_out(values, *start, *spacing, empty((*values.shape[:2], *size))), lengths)

    def to_pixels(spectra: Array, start: tuple[int, ...], spacing: tuple[int, ...], counts: tuple[int, ...]) -> Array:
        canvas = transforms.irfftn(spectra, lengths, norm="forward", overwrite_x=True)  # mix has divided already
        return canvas[..., *(slice(at, at + count * step, step) for at, step, count in zip(start, spacing, counts))]

    def by_group(spectra: Array) -> Array:
        """A batch's, as ``(groups, N, channels, frequencies)``."""
        return spectra.reshape(samples, groups, -1, math.prod(spectrum)).swapaxes(0, 1)

    def mix(a: Array, b: Array, conjugate: bool, out: Array) -> None:
        if a.shape[2] <= MOST_TERMS:
            _mix(a, b, conjugate, 1 / math.prod(size), out)
        else:
            out[...] = array_module(a).einsum("giku,gjku->giju", a, b.conj() if conjugate else b) / math.prod(size)

    X = by_group(to_spectra(x, before, (1, 1)))
    W = to_spectra(weight, (0, 0), dilations).reshape(groups, filters, channels, -1)
    mix(X, W, True, by_group(Y := empty((samples, groups * filters, *spectrum), np.complex64)))

    def backward(dsums: Array, need_dx: bool) -> tuple[Array, Array]:
        dY, dW = by_group(to_spectra(dsums, (0, 0), strides)), empty((*weight.shape[:2], *spectrum), np.complex64)
        mix(X.swapaxes(1, 2), dY.swapaxes(1, 2), True, dW.reshape(W.shape).swapaxes(1, 2))
        dweight = to_pixels(dW, (0, 0), dilations, grid.kernel)
        if not need_dx:
            return dweight, None
        mix(dY, W.swapaxes(1, 2), False, by_group(dX := empty((*x.shape[:2], *spectrum), np.complex64)))
        return dweight, to_pixels(dX, before, (1, 1), grid.size)

    return to_pixels(Y, (0, 0), strides, grid.outputs), backward
