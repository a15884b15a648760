"""The methods of convolution, on whole batches with all their groups at once.

Each gives the bare sums, and a function from their gradient to those of the weight and the input.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ...backend import Array, array_module
from ...devices import fft_module
from ...layers.tensors import Shape
from ...layers.windows import Axis
from .kernels import Windows, elementwise, empty

Passes: TypeAlias = tuple[Array, Callable[[Array, bool], tuple[Array, Array]]]

KEPT_NUMBERS = 1 << 22  # a larger matrix of windows is made again for the backward pass
MOST_TERMS = 64  # in a sum over channels or samples at one frequency. cuBLAS does the longer ones.

_im2col = elementwise(
    "im2col", "raw float32 x", "float32 out",  # (C, taps, N, OH, OW)
    """
    ptrdiff_t place[2 + RANK] = {here[2], here[0]};
    out = window.pixel(&here[3], here[1], x.shape() + 2, place + 2) ? x[place] : 0;
    """,
)  # fmt: skip

_col2im = elementwise(
    "col2im", "raw float32 shares", "float32 dx",  # each pixel collects its shares, so that none is written twice
    """
    float total = 0;
    for (int tap = 0; tap < TAPS; tap++) {
        ptrdiff_t place[3 + RANK] = {here[1], tap, here[0]};
        if (window.output(&here[2], tap, shares.shape() + 3, place + 3)) total += shares[place];
    }
    dx = total;
    """,
)  # fmt: skip

_lay_out = elementwise(
    "lay_out", "raw float32 x", "float32 canvas",
    """
    ptrdiff_t place[2 + RANK] = {here[0], here[1]};
    canvas = window.output(&here[2], 0, x.shape() + 2, place + 2) ? x[place] : 0;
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


def workspace(x_shape: Shape, weight_shape: Shape, windows: Windows, groups: int, method: str) -> int:
    """About how many numbers of temporary memory it needs."""
    (samples, channels, *size), (filters, in_a_group, *kernel) = x_shape, weight_shape
    if method == "direct":
        return samples * math.prod(windows.outputs) * channels * math.prod(kernel)
    if method == "transposed":
        return samples * math.prod(size) * groups * math.prod(weight_shape[1:])
    pixels = math.prod(map(Axis.reach, windows.axes, windows.outputs))
    return 3 * pixels * (samples * (channels + filters) + filters * in_a_group)


def _stacked(array: Array, groups: int, axes: int = 1) -> Array:
    """A matrix for each group, whose rows are the first ``axes``. CuPy's product of two plain ones copies nothing."""
    return array.reshape(*[groups] * (groups > 1), math.prod(array.shape[:axes]) // groups, -1)


def _columns(x: Array, windows: Windows, groups: int) -> Array:
    shape = x.shape[1], math.prod(axis.kernel for axis in windows.axes), len(x), *windows.outputs
    return _stacked(_im2col(x, empty(shape), axes=windows.axes), groups, 2)


def _images(cols: Array, windows: Windows, shape: Shape) -> Array:
    return _col2im(cols.reshape(shape[1], -1, shape[0], *windows.outputs), empty(shape), axes=windows.axes)


def direct(x: Array, weight: Array, windows: Windows, groups: int) -> Passes:
    kernels, cols = _stacked(weight, groups), _columns(x, windows, groups)
    sums, kept = kernels @ cols, cols if cols.size <= KEPT_NUMBERS else None

    def backward(dsums: Array, need_dx: bool) -> tuple[Array, Array]:
        dmaps = _stacked(dsums.swapaxes(0, 1), groups)
        dweight = dmaps @ (_columns(x, windows, groups) if kept is None else kept).swapaxes(-1, -2)
        return dweight, _images(kernels.swapaxes(-1, -2) @ dmaps, windows, x.shape) if need_dx else None

    return sums.reshape(-1, len(x), *windows.outputs).swapaxes(0, 1), backward


def transposed(x: Array, weight: Array, windows: Windows, groups: int) -> Passes:
    """The direct method's steps, the other way."""
    kernels, maps = _stacked(weight, groups), _stacked(x.swapaxes(0, 1), groups)
    mirror, shape = windows._replace(outputs=x.shape[2:]), (len(x), groups * weight.shape[1], *windows.outputs)

    def backward(dsums: Array, need_dx: bool) -> tuple[Array, Array]:
        cols = _columns(dsums, mirror, groups)
        dx = (kernels @ cols).reshape(-1, len(x), *x.shape[2:]).swapaxes(0, 1) if need_dx else None
        return maps @ cols.swapaxes(-1, -2), dx

    return _images(kernels.swapaxes(-1, -2) @ maps, mirror, shape), backward


def fft(x: Array, weight: Array, windows: Windows, groups: int) -> Passes:
    """The three equations of ``layers/fourier.py``."""
    samples, filters, channels, transforms = len(x), len(weight) // groups, weight.shape[1], fft_module(x)
    kernel, strides, dilations, before, after = zip(*windows.axes)
    size = [transforms.next_fast_len(sum(lengths)) for lengths in zip(before, x.shape[2:], after)]
    spectrum, corner, ones = (*size[:-1], size[-1] // 2 + 1), (0,) * len(size), (1,) * len(size)

    def to_spectra(values: Array, start: Shape, spacing: Shape) -> Array:
        axes = tuple(Axis(1, step, 1, -at, 0) for at, step in zip(start, spacing))
        return transforms.rfftn(_lay_out(values, empty((*values.shape[:2], *size)), axes=axes), size)

    def to_pixels(spectra: Array, start: Shape, spacing: Shape, counts: Shape) -> Array:
        canvas = transforms.irfftn(spectra, size, norm="forward", overwrite_x=True)  # mix has divided already
        return canvas[..., *(slice(at, at + count * step, step) for at, step, count in zip(start, spacing, counts))]

    def by_group(spectra: Array) -> Array:
        """A batch's, as ``(groups, N, channels, frequencies)``."""
        return spectra.reshape(samples, groups, -1, math.prod(spectrum)).swapaxes(0, 1)

    def mix(a: Array, b: Array, conjugate: bool, out: Array) -> None:
        if a.shape[2] <= MOST_TERMS:
            _mix(a, b, conjugate, 1 / math.prod(size), out)
        else:
            out[...] = array_module(a).einsum("giku,gjku->giju", a, b.conj() if conjugate else b) / math.prod(size)

    X = by_group(to_spectra(x, before, ones))
    W = to_spectra(weight, corner, dilations).reshape(groups, filters, channels, -1)
    mix(X, W, True, by_group(Y := empty((samples, groups * filters, *spectrum), np.complex64)))

    def backward(dsums: Array, need_dx: bool) -> tuple[Array, Array]:
        dY, dW = by_group(to_spectra(dsums, corner, strides)), empty((*weight.shape[:2], *spectrum), np.complex64)
        mix(X.swapaxes(1, 2), dY.swapaxes(1, 2), True, dW.reshape(W.shape).swapaxes(1, 2))
        dweight = to_pixels(dW, corner, dilations, kernel)
        if not need_dx:
            return dweight, None
        mix(dY, W.swapaxes(1, 2), False, by_group(dX := empty((*x.shape[:2], *spectrum), np.complex64)))
        return dweight, to_pixels(dX, before, ones, x.shape[2:])

    return to_pixels(Y, corner, strides, windows.outputs), backward
