"""Convolution in the Fourier domain, where it is one small product over channels at each frequency.

Large images go in overlapping tiles (overlap-save): the outputs whose windows would wrap round a tile's edge are never
computed, and the next tile supplies them. A tile is first transformed down its columns, into a *half spectrum*. Its
rows are then independent, so a *band* of them is transformed across, multiplied and transformed back while it is in
the cache. No whole spectrum has to exist, however many channels there are.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from ..backend import Array, array_module
from .geometry import ConvShape, Region
from .memory import empty
from .outputs import Output
from .pieces import in_runs, piece_bytes, runs
from .products import matmul
from .threads import each
from .transforms import ACROSS, DOWN, Transform

KEPT_BYTES = 1 << 25  # the most spectra to hold for later tiles or for backward; beyond it they are made again

Pair: TypeAlias = tuple[int, int]


class Plan(NamedTuple):
    """Which transform, and a tile's height, width and most samples."""

    kind: type[Transform]
    size: Pair
    samples: int

    def transforms(
        self, start: Pair = (0, 0), spacing: Pair = (1, 1), conjugate: bool = False, piles: int = 1
    ) -> tuple[Transform, Transform]:
        return (
            self.kind(DOWN, self.size[0], start[0], spacing[0], conjugate),
            self.kind(ACROSS, self.size[1], start[1], spacing[1], conjugate, piles),
        )

    def tiles(self, shape: ConvShape) -> list[Region]:
        """The output's rows, columns and samples that each tile yields."""
        cuts = []
        for axis, size in zip(shape.grid, self.size):
            step = axis.fit(size)
            cuts.append([slice(start, min(start + step, axis.outputs)) for start in range(0, axis.outputs, step)])
        return list(itertools.product(*cuts, runs(shape.samples, self.samples)))

    def bands(self, shape: ConvShape, reals: int) -> list[slice]:
        """Runs of rows of a spectrum, such that input, kernel and output come to about so many real numbers."""
        maps = shape.groups * (shape.filters * shape.channels + (shape.filters + shape.channels) * self.samples)
        return runs(self.half_height, reals // (maps * self.size[1] * self.kind.reals))

    @property
    def half_height(self) -> int:
        return self.kind.half_height(self.size[0])


class FourierConv:
    """The convolution of one batch ``x`` ``(C, H, W, N)``, and the spectra that its two passes share.

    With ``X``, ``W`` and ``dY`` for spectra and ``*`` for the conjugate, which turns convolution into correlation:
    ``Y = W* X``, ``dW = dY* Xᵀ`` and ``dX* = W*ᵀ dY*``. So the kernel and ``dy`` get conjugate transforms.
    """

    def __init__(self, x: Array, weight: Array, shape: ConvShape, plan: Plan, keep: bool):
        self.x, self.shape, self.plan = x, shape, plan
        rows, cols = shape.grid
        self.stride, self.dilation = (rows.stride, cols.stride), (rows.dilation, cols.dilation)
        self.tiles = plan.tiles(shape)
        self.bands = plan.bands(shape, piece_bytes(x) // x.itemsize)
        self.divisible = len(self.bands) > 1 and len(x) + len(weight) > 2  # can threads share one tile?
        self.half_inputs: dict[int, Array] = {}  # by tile
        self.kernels: dict[int, Array] = {}  # by a band's first row
        # The filters are one image whose "samples" are the pairs of filter and channel: (1, kh, kw, F*C).
        taps = empty((1, rows.kernel, cols.kernel, len(weight) * shape.channels), x)
        array_module(x).multiply(
            weight.reshape(taps.shape[3], -1).T, 1 / math.prod(plan.size), out=taps.reshape(-1, taps.shape[3])
        )
        down, self.kernel_across = plan.transforms(spacing=self.dilation, conjugate=True)
        self.half_kernel = down.transform(taps)
        spectrum_bytes = plan.half_height * plan.size[1] * plan.kind.reals * x.itemsize
        self.keeps_inputs = keep and len(x) * plan.samples * len(self.tiles) * spectrum_bytes <= KEPT_BYTES
        self.keeps_kernels = len(self.tiles) > 1 and taps.shape[3] * spectrum_bytes <= KEPT_BYTES

    def forward(self, y: Output) -> None:
        x, filters = self.x, len(y.array)
        if self.keeps_kernels:
            each(x, self._kernel, self.bands)
        output_down, output_across = self.plan.transforms(spacing=self.stride, piles=y.step[1])

        def one_tile(index: int) -> None:
            input_band, tile = self._input(index), self.tiles[index]
            half_y, width = self._empty_half(filters, tile), tile[1].stop - tile[1].start

            def one_band(band: slice) -> None:
                nonlocal half_y
                mixed = self._mix(self._kernel(band), input_band(band))  # (F, band, V, N)
                if len(self.bands) == 1:  # nothing to put together, so no need to copy into place
                    half_y = output_across.inverse(mixed, width)
                else:
                    output_across.inverse(mixed, width, half_y[:, band])

            def some_filters(run: slice) -> None:
                y.write((run, *tile), lambda out: output_down.inverse(half_y[run], out.shape[1], out))

            each(x, one_band, self.bands)
            _by_channel(half_y, some_filters)

        each(x, one_tile, range(len(self.tiles)), divisible=self.divisible)

    def backward(self, dy: Output, need_dx: bool) -> tuple[Array, Array]:
        """``(dx, dweight)``."""
        x, xp, (rows, cols), filters = self.x, array_module(self.x), self.shape.grid, len(dy.array)
        dx: Array = None
        if need_dx:
            dx = empty(x.shape, x)
            if len(self.tiles) > 1 or x[self._source(0)[0]].shape != x.shape:
                dx[...] = 0
        dtaps = xp.zeros((1, rows.kernel, cols.kernel, self.half_kernel.shape[3]), x.dtype)
        dy_down, dy_across = self.plan.transforms(spacing=self.stride, conjugate=True, piles=dy.step[1])
        dw_down, dw_across = self.plan.transforms(spacing=self.dilation)

        def one_tile(index: int) -> tuple[Array, Array]:
            input_band, (source, start) = self._input(index), self._source(index)
            dx_down, dx_across = self.plan.transforms(start, conjugate=True)
            half_dy = self._empty_half(filters, self.tiles[index])
            _by_channel(half_dy, lambda run: dy_down.transform(dy.read((run, *self.tiles[index])), half_dy[run]))
            half_dx, half_dw = self._empty_half(len(x), source[1:]), empty(self.half_kernel.shape, self.half_kernel)

            def one_band(band: slice) -> None:
                dmixed = self._matrices(dy_across.transform(half_dy[:, band]))
                dkernel = matmul(dmixed, input_band(band).swapaxes(3, 4))  # (band, V, G, F, C)
                dw_across.inverse(dkernel.reshape(1, *dkernel.shape[:2], -1), cols.kernel, half_dw[:, band])
                del dkernel
                if need_dx:
                    dspectrum = self._mix(self._kernel(band).swapaxes(3, 4), dmixed)
                    dx_across.inverse(dspectrum, x[source].shape[2], half_dx[:, band])

            each(x, one_band, self.bands)
            dpatch: Array = None
            if need_dx:
                dpatch = dx[source] if len(self.tiles) == 1 else empty(x[source].shape, x)
                _by_channel(half_dx, lambda run: dx_down.inverse(half_dx[run], dpatch.shape[1], dpatch[run]))
            return dpatch, dw_down.inverse(half_dw, rows.kernel)

        def collect(index: int, result: tuple[Array, Array]) -> None:
            if need_dx and len(self.tiles) > 1:  # neighbouring tiles share pixels
                overlapping = dx[self._source(index)[0]]
                overlapping += result[0]
            xp.add(dtaps, result[1], out=dtaps)

        each(x, one_tile, range(len(self.tiles)), collect, divisible=self.divisible)
        dweight = dtaps.reshape(rows.kernel, cols.kernel, filters, -1).transpose(2, 3, 0, 1)
        return dx, dweight / math.prod(self.plan.size)

    def _source(self, index: int) -> tuple[Region, Pair]:
        """The part of ``x`` under a tile, and how much padding lies above and left of it there."""
        (_, rows, top), (_, cols, left) = (axis.locate(run) for axis, run in zip(self.shape.grid, self.tiles[index]))
        return (slice(None), rows, cols, self.tiles[index][2]), (top.start, left.start)

    def _input(self, index: int) -> Callable[[slice], Array]:
        """A function that gives any band of a tile's spectrum, as ``(band, V, G, C, N)``."""
        source, start = self._source(index)
        down, across = self.plan.transforms(start)
        pixels, half = self.x[source], self.half_inputs.get(index)
        if half is None and len(pixels) == 1:  # nothing to share out, so no need to copy into place
            half = down.transform(pixels)
        elif half is None:
            half = self._empty_half(len(pixels), source[1:])
            _by_channel(half, lambda run: down.transform(pixels[run], half[run]))
        if self.keeps_inputs:
            self.half_inputs[index] = half
        return lambda band: self._matrices(across.transform(half[:, band]))

    def _kernel(self, band: slice) -> Array:
        """``(band, V, G, F, C)``."""
        if band.start in self.kernels:
            return self.kernels[band.start]
        spectrum = self.kernel_across.transform(self.half_kernel[:, band])
        spectrum = spectrum.reshape(*spectrum.shape[1:3], self.shape.groups, self.shape.filters, self.shape.channels)
        return self.kernels.setdefault(band.start, spectrum) if self.keeps_kernels else spectrum

    def _empty_half(self, channels: int, region: Region) -> Array:
        _, width, samples = (run.stop - run.start for run in region)
        return self.plan.kind.empty_half(self.plan.size[0], (channels, width, samples), self.x)

    def _matrices(self, spectrum: Array) -> Array:
        """View ``(G*C, band, V, N)`` as a matrix for each frequency and group: ``(band, V, G, C, N)``."""
        return spectrum.reshape(self.shape.groups, -1, *spectrum.shape[1:]).transpose(2, 3, 0, 1, 4)

    def _mix(self, left: Array, right: Array) -> Array:
        """The product of two stacks of matrices, as a spectrum."""
        band, across, groups, channels, _ = left.shape
        spectrum = empty((groups * channels, band, across, right.shape[4]), left)
        matmul(left, right, self._matrices(spectrum))
        return spectrum


def _by_channel(half: Array, work: Callable[[slice], object]) -> None:
    in_runs(half, work, len(half), 3 * half.nbytes)
