"""Convolution of large images with too few channels to fill a vector. Each channel is a *plane* of its own in memory.

The direct way's lanes are neighbouring pixels of a row. The Fourier way's lanes are different tiles.
"""

import itertools
import math
from collections.abc import Iterator

from ....backend import Array
from ....layers.tensors import Shape
from ...geometry import Box, ConvPlan, tiles_in_lanes
from ..kernels import fft, stencils
from ..kernels.boxes import CACHE, add_patch, apart, boxes, clear_for, read_patch
from ..kernels.elementwise import copy
from ..kernels.matrices import stack, transpose
from ..runtime.llvm import LANES
from ..runtime.programs import SHARES, cut, in_parallel, scratch, whole_vectors
from .epilogue import Gradient, Output
from .tiles import Tiles


def _groups(plan: ConvPlan) -> Iterator[tuple[list[slice], list[slice]]]:
    """Each group's channels and filters, as slices of one."""
    _, groups, channels, filters, _, _ = plan.shape
    for group in range(groups):
        inputs, outputs = ([slice(i, i + 1) for i in range(group * n, (group + 1) * n)] for n in (channels, filters))
        yield inputs, outputs


class Direct:
    """Its kernels are ``(F, C, kh, kw, 1)``, and their gradients have a sum for each lane."""

    def __init__(self, plan: ConvPlan):
        self.plan, self.grid = plan, plan.shape.grid
        self.kernel_shape = self.grid.kernel

    def boxes(self) -> list[Box]:
        unit = stencils.rows_at_once(self.grid.outputs[0]), 8 * LANES
        return boxes(self.plan.shape.samples, self.grid, self.grid.pixels, unit, SHARES)

    def whole(self, box: Box) -> Box:
        return box

    def prepare(self, weight: Array, prepared: Array) -> None:
        copy(weight, out=prepared)

    def forward(self, box: Box, x: Array, kernels: Array, output: Output) -> None:
        for channels, filters in _groups(self.plan):
            maps = [output.buffer(box, (*box.shape, 1), f) for f in filters]
            for c, channel in enumerate(channels):
                patch = self._patch(x[..., channel], box)
                for f, out in zip(filters, maps):
                    stencils.correlate(patch, kernels[f.start, c], self.grid, out=out, add=c > 0)
            for f, out in zip(filters, maps):
                output.finish(out, box, f)

    def backward(
        self, box: Box, x: Array, kernels: Array, gradient: Gradient, share: int, dk: Array, dx: Array
    ) -> None:
        for channels, filters in _groups(self.plan):
            for c, channel in enumerate(channels):
                patch, dpatch = self._patch(x[..., channel], box), scratch("dpatch", (*self.grid.patch_shape(box), 1))
                for f in filters:
                    dmaps = gradient.read(box, (*box.shape, 1), share if c == 0 else None, f)
                    self._add_tap_gradient(patch, dmaps, dk[f.start, c])
                    if dx is not None:
                        stencils.correlate_back(
                            dmaps, kernels[f.start, c], self.grid, box, out=dpatch, add=f != filters[0]
                        )
                if dx is not None:
                    add_patch(dpatch, self.grid, box, dx[..., channel])

    def _patch(self, plane: Array, box: Box) -> Array:
        """A copy's rows do not evict each other, which matters once each is used several times."""
        return read_patch(plane, self.grid, box, copied=self.grid.taps > 9)

    def _add_tap_gradient(self, patch: Array, dmaps: Array, dk: Array) -> None:
        """A piece at a time. Each of its columns has its own sums, which are then folded into one vector."""
        width = min(whole_vectors(dmaps.shape[2]), whole_vectors(CACHE // self.grid.taps + 1))
        sums = scratch("sums", (*self.grid.kernel, width, 1), spaced_from=2)
        copy(0.0, out=sums)
        for left in range(0, dmaps.shape[2], width):
            pixels, piece = patch[:, :, left * self.grid.cols.stride :], dmaps[:, :, left : left + width]
            stencils.add_tap_gradient(pixels, piece, self.grid, out=sums[:, :, : piece.shape[2]])
        copy(sums.reshape(*self.grid.kernel, -1, LANES), out=dk[:, :, None], add=True)

    def taps(self, dk: Array) -> Array:
        return dk


class Fourier:
    """Its kernels are spectra, ``(F, C, height, width, 1)``, and their gradients have a sum for each lane."""

    def __init__(self, plan: ConvPlan):
        self.plan, self.grid, self.tiles = plan, plan.shape.grid, Tiles(plan)
        self.kernel_shape, self.scale = plan.tile, 2 / math.prod(plan.tile)
        self.count = tiles_in_lanes(plan, LANES)[0]
        self.size = (self.count[0], *map(math.prod, zip(self.count[1:], self.tiles.outputs)))  # of a full box

    def boxes(self) -> list[Box]:
        lengths = self.plan.shape.samples, *self.grid.outputs
        runs = ([slice(i, min(i + step, end)) for i in range(0, end, step)] for step, end in zip(self.size, lengths))
        return list(itertools.starmap(Box, itertools.product(*runs)))

    def whole(self, box: Box) -> Box:
        """The box grown until each lane has a tile."""
        return Box(*(slice(run.start, run.start + size) for run, size in zip(box, self.size)))

    def prepare(self, weight: Array, prepared: Array) -> None:
        """Here the lanes are different kernels."""
        weight, prepared = (array.reshape(-1, *array.shape[2:]) for array in (weight, prepared))
        for some in in_parallel(cut(len(weight), math.ceil(len(weight) / LANES))):
            taps, spectra = scratch("taps", (*self.grid.kernel, LANES)), self._workspace("X0")
            used = slice(some.stop - some.start)
            transpose(stack(weight[some], 1, 2), out=stack(taps[..., used], 2))
            fft.forward(taps, spectra, self.tiles.spacing["kernel"], scale=self.scale)
            transpose(stack(spectra[..., used], 2), out=stack(prepared[some], 1, 2))

    def forward(self, box: Box, x: Array, kernels: Array, output: Output) -> None:
        for channels, filters in _groups(self.plan):
            inputs = [self._input_spectra(x[..., channel], box, f"X{c}") for c, channel in enumerate(channels)]
            for f in filters:
                Y = inputs[0] if f == filters[-1] else self._workspace("Y")
                for c, X in enumerate(inputs):
                    fft.multiply(X, kernels[f.start, c], out=Y, conjugate=True, add=c > 0)
                maps = output.buffer(box, (*self.size, 1), f)
                self._from_lanes(Y, self.tiles.of_maps(maps), self.tiles.spacing["output"])
                output.finish(maps, box, f)

    def backward(
        self, box: Box, x: Array, kernels: Array, gradient: Gradient, share: int, dk: Array, dx: Array
    ) -> None:
        for channels, filters in _groups(self.plan):
            doutputs = [self._workspace(f"dY{i}") for i in range(len(filters))]
            for f, dY in zip(filters, doutputs):
                dmaps = gradient.read(box, (*self.size, 1), share, f)
                self._to_lanes(self.tiles.of_maps(dmaps), dY, self.tiles.spacing["output"])
            for c, channel in enumerate(channels):
                X = self._input_spectra(x[..., channel], box, "X0")
                for f, dY in zip(filters, doutputs):
                    fft.multiply(X, dY, out=dk[f.start, c], conjugate=True, add=True)
                if dx is not None:
                    for f, dY in zip(filters, doutputs):
                        fft.multiply(dY, kernels[f.start, c], out=X, add=f != filters[0])
                    dpatch = scratch("patch", self._patch_shape())
                    copy(0.0, out=dpatch)
                    self._from_lanes(X, self.tiles.of_patch(dpatch), add=True)
                    add_patch(dpatch, self.grid, box, dx[..., channel])

    def taps(self, dk: Array) -> Array:
        return fft.back(dk, self.grid.kernel, self.tiles.spacing["kernel"], scale=self.scale)

    def _workspace(self, name: str) -> Array:
        return fft.workspace(name, (*self.plan.tile, LANES))

    def _patch_shape(self) -> Shape:
        return self.size[0], self.grid.rows.reach(self.size[1]), self.grid.cols.reach(self.size[2]), 1

    def _input_spectra(self, plane: Array, box: Box, name: str) -> Array:
        X = self._workspace(name)
        self._to_lanes(self.tiles.of_patch(read_patch(plane, self.grid, self.whole(box))), X)
        return X

    def _to_lanes(self, tiles: Array, spectra: Array, spacing: Shape = (1, 1)) -> None:
        values = fft.clear_round(spectra, tiles.shape[3:5], spacing)
        transpose(stack(tiles[..., 0].transpose(3, 0, 1, 2, 4), 3), out=stack(values))
        fft.forward(values, spectra, spacing)

    def _from_lanes(self, spectra: Array, tiles: Array, spacing: Shape = (1, 1), add: bool = False) -> None:
        values = fft.back(spectra, tiles.shape[3:5], spacing)
        transpose(stack(values), out=stack(tiles[..., 0].transpose(3, 0, 1, 2, 4), 3), add=add)


def _method(plan: ConvPlan) -> Direct | Fourier:
    return (Direct if plan.method == "direct" else Fourier)(plan)


def prepared_shape(plan: ConvPlan) -> Shape:
    return plan.shape.groups * plan.shape.filters, plan.shape.channels, *_method(plan).kernel_shape


def prepare(plan: ConvPlan, prepared: Array, weight: Array) -> None:
    _method(plan).prepare(weight, prepared)


def forward(plan: ConvPlan, output: Output, x: Array, prepared: Array) -> None:
    method = _method(plan)
    for box in in_parallel(method.boxes()):
        with output.reusing(method.whole(box), x) as is_new:
            if is_new:
                method.forward(box, x, prepared[..., None], output)


def backward(
    plan: ConvPlan, gradient: Gradient, dx: Array | None, dweight: Array, x: Array, weight: Array, prepared: Array
) -> None:
    method = _method(plan)
    sums, started = scratch("dK", (SHARES, *prepared.shape, LANES), shared=True, spaced_from=4), set()
    clear_for(method.boxes(), method.grid, dx)
    for share, box in apart(method.boxes(), method.grid, dx):
        if share not in started:
            copy(0.0, out=sums[share])
            started.add(share)
        method.backward(box, x, prepared[..., None], gradient, share, sums[share], dx)
    for rows in in_parallel(cut(prepared.shape[2], SHARES)) if len(started) > 1 else ():
        copy(sums[1 : len(started), :, :, rows], out=sums[0, :, :, rows], add=True)
    for f in in_parallel(range(len(weight))):
        copy(method.taps(sums[0, f]), out=dweight[f, ..., None], add=True)
