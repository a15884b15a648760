"""Convolution in the Fourier domain, where it is one small product over channels at each frequency.

With ``X``, ``W`` and ``dY`` for spectra and ``*`` for the conjugate, which turns convolution into correlation:

    Y = W* X        dW = dY* Xᵀ        dX* = W*ᵀ dY*

A tile is first transformed down its columns, into a half spectrum. Its rows are then independent, so each band of them
is transformed across, multiplied and transformed back while it is in the cache. No whole spectrum has to exist.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from ...backend import Array
from .geometry import ConvShape
from .memory import empty
from .outputs import Output
from .pieces import PIECE_BYTES, in_runs
from .products import matmul
from .threads import each
from .tiling import Plan, Tile, bands, tiles
from .transforms import Points, Transform

KEPT_BYTES = 1 << 25  # the most spectra to hold for later tiles or for backward; beyond it they are made again


class FourierConv:
    """The convolution of one batch ``x`` ``(C, H, W, N)``, and the spectra that its two passes share.

    Spectra have the float type of ``weight``, which may be wider than that of ``x``.
    """

    def __init__(self, x: Array, weight: Array, shape: ConvShape, plan: Plan, keep: bool):
        self.x, self.weight_shape, self.shape, self.plan = x, weight.shape, shape, plan
        self.dtype = weight.dtype
        self.tiles, self.bands = tiles(shape, plan), bands(shape, plan, PIECE_BYTES // weight.itemsize)
        self.divisible = len(self.bands) > 1 and len(x) + len(weight) > 2  # can threads share one tile?
        self.scale = 1 / math.prod(plan.size)  # the transforms leave it out, so the kernel carries it

        # The filters are one image whose "samples" are the pairs of filter and channel: (1, kh, kw, F*C).
        taps = empty((1, *weight.shape[2:], len(weight) * shape.channels), weight)
        np.multiply(weight.reshape(-1, *weight.shape[2:]).transpose(1, 2, 0), self.scale, out=taps[0])
        rows, cols = (Points(size, axis.kernel, spacing=axis.dilation) for axis, size in zip(shape.grid, plan.size))
        self.kernel_transform = self._transform(rows, cols, conjugate=True)
        self.half_kernel = self.kernel_transform.down(taps)

        spectra_that_fit = KEPT_BYTES // (plan.spectrum_reals * weight.itemsize)
        self.keeps_inputs = keep and len(x) * plan.samples * len(self.tiles) <= spectra_that_fit
        self.half_inputs: dict[int, Array] = {}  # by tile
        self.kernels: dict[int, Array] = {}  # by a band's first row
        if len(self.tiles) > 1 and taps.shape[3] <= spectra_that_fit:
            each(self._kernel, self.bands, lambda band, kernel: self.kernels.update({band.start: kernel}))

    def forward(self, y: Output) -> None:
        each(functools.partial(self._forward_tile, y), range(len(self.tiles)), divisible=self.divisible)

    def _forward_tile(self, y: Output, index: int) -> None:
        tile, filters = self.tiles[index], len(y.array)
        inputs, outputs = self._transforms(tile, y)
        half_x = self._half_input(index, inputs)

        def one_band(band: slice, out: Array = None) -> Array:
            return outputs.back_across(self._mix(self._kernel(band), inputs.across(half_x[:, band])), out)

        if len(self.bands) == 1:  # nothing to put together, so no need to copy into place
            half_y = one_band(self.bands[0])
        else:
            half_y = outputs.empty_half(filters, half_x.shape[3], half_x)
            each(lambda band: one_band(band, half_y[:, band]), self.bands)
        _by_channel(half_y, lambda run: y.write((run, *tile.target), functools.partial(outputs.back_down, half_y[run])))

    def backward(self, dy: Output, need_dx: bool) -> tuple[Array, Array]:
        """``(dx, dweight)``."""
        x = self.x
        if len(self.tiles) == 1 and x[:, *self.tiles[0].source].shape == x.shape:
            dx, dtaps = self._backward_tile(dy, need_dx, 0)
        else:
            dx = np.zeros(x.shape, x.dtype) if need_dx else None
            dtaps = np.zeros((1, *self.weight_shape[2:], self.half_kernel.shape[3]), x.dtype)

            def collect(index: int, result: tuple[Array, Array]) -> None:
                np.add(dtaps, result[1], out=dtaps)
                if dx is not None:
                    pixels = dx[:, *self.tiles[index].source]
                    pixels += result[0]  # neighbouring tiles share some

            work = functools.partial(self._backward_tile, dy, need_dx)
            each(work, range(len(self.tiles)), collect, divisible=self.divisible)
        return dx, (dtaps[0] * self.scale).transpose(2, 0, 1).reshape(self.weight_shape)

    def _backward_tile(self, dy: Output, need_dx: bool, index: int) -> tuple[Array, Array]:
        """The gradients of the tile's pixels and of the taps."""
        tile, x = self.tiles[index], self.x
        inputs, outputs = self._transforms(tile, dy)
        half_x = self._half_input(index, inputs)
        half_dy = outputs.empty_half(len(dy.array), half_x.shape[3], half_x)
        half_dx, half_dw = empty(half_x.shape, half_x), empty(self.half_kernel.shape, half_x)

        def one_band(band: slice) -> None:
            dspectrum = outputs.across(half_dy[:, band])
            dkernel = matmul(self._matrices(dspectrum), self._matrices(inputs.across(half_x[:, band])).swapaxes(3, 4))
            self.kernel_transform.back_across(dkernel.reshape(1, *dkernel.shape[:2], -1), half_dw[:, band])
            del dkernel  # what comes next can have its place in the cache
            if need_dx:
                inputs.back_across(self._mix(self._kernel(band).swapaxes(3, 4), dspectrum), half_dx[:, band])

        _by_channel(half_dy, lambda run: outputs.down(dy.read((run, *tile.target)), half_dy[run]))
        each(one_band, self.bands)
        dx: Array = None
        if need_dx:
            dx = empty(x[:, *tile.source].shape, x)
            _by_channel(half_dx, lambda run: inputs.back_down(half_dx[run], dx[run]))
        return dx, self.kernel_transform.back_down(half_dw)

    def _transform(self, rows: Points, cols: Points, conjugate: bool) -> Transform:
        return self.plan.kind.of(rows, cols, conjugate, self.dtype)

    def _transforms(self, tile: Tile, output: Output) -> tuple[Transform, Transform]:
        """Those of a tile's input and of its output."""
        rows, cols = tile.output_points
        cols = cols._replace(piles=output.step[1])
        return self._transform(*tile.input_points, conjugate=False), self._transform(rows, cols, conjugate=True)

    def _half_input(self, index: int, inputs: Transform) -> Array:
        if index in self.half_inputs:
            return self.half_inputs[index]
        pixels = self.x[:, *self.tiles[index].source].astype(self.dtype, copy=False)
        if len(pixels) == 1:  # nothing to share out, so no need to copy into place
            half = inputs.down(pixels)
        else:
            half = inputs.empty_half(len(pixels), pixels.shape[3], pixels)
            _by_channel(half, lambda run: inputs.down(pixels[run], half[run]))
        return self.half_inputs.setdefault(index, half) if self.keeps_inputs else half

    def _kernel(self, band: slice) -> Array:
        """A band of the kernels' spectra, as ``(band, V, G, F, C)``."""
        if band.start in self.kernels:
            return self.kernels[band.start]
        spectrum = self.kernel_transform.across(self.half_kernel[:, band])
        return spectrum.reshape(*spectrum.shape[1:3], self.shape.groups, self.shape.filters, self.shape.channels)

    def _matrices(self, spectrum: Array) -> Array:
        """View ``(G*C, band, V, N)`` as a matrix for each frequency and group: ``(band, V, G, C, N)``."""
        return spectrum.reshape(self.shape.groups, -1, *spectrum.shape[1:]).transpose(2, 3, 0, 1, 4)

    def _mix(self, kernel: Array, spectrum: Array) -> Array:
        """``kernel @ spectrum`` at each frequency. With one channel a group, that is done in place."""
        groups, made, taken = kernel.shape[2:]
        mixed = spectrum if made == taken == 1 else empty((groups * made, *spectrum.shape[1:]), spectrum)
        matmul(kernel, self._matrices(spectrum), self._matrices(mixed))
        return mixed


def _by_channel(half: Array, work: Callable[[slice], object]) -> None:
    in_runs(work, len(half), 2 * half.nbytes)
