"""Convolution through a transform, Fourier's or Winograd's: at each of its points, one product mixes the channels.

The backward pass uses the transposes of the same three transforms. It makes the input's spectra again, which beats
fetching them from memory.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from ...backend import Array
from ...layers.tensors import Shape
from ..geometry import Box, Plan
from .boxes import CACHE, add_patch, apart, clear_for, read_patch
from .elementwise import copy
from .endings import Gradient, Output
from .fourier import Fourier
from .matrices import Stack, multiply, stack, transpose
from .programs import SHARES, cut, in_parallel, scratch, spaced, whole_vectors
from .tiles import Tiles
from .winograd import Winograd

BATCH = 2 << 20  # the numbers in the spectra of the tiles that are mixed at a time, if the kernels' are too large


class Tiling(Tiles):
    def __init__(self, plan: Plan):
        super().__init__(plan)
        self.transform = Fourier(self) if plan.method == "fft" else Winograd()
        _, self.groups, channels, filters, _ = plan.shape
        self.channels, self.filters = self.groups * channels, self.groups * filters
        self.widths = whole_vectors(self.channels), whole_vectors(self.filters)
        # A product's columns may take in the spare lanes, which saves storing parts of vectors.
        self.columns = self.widths if self.groups == 1 else (self.channels, self.filters)
        self.points = self.transform.points
        # If the kernels' spectra stay in the cache, one task takes a box all the way. If not, all threads transform
        # many boxes, and then each takes some of the points, so that it reads only their share of the kernels.
        self.in_cache = self.points * channels * self.filters <= CACHE
        self.all_boxes = self.boxes(self.points * (sum(self.widths) if self.in_cache else max(self.widths)), SHARES)

    def batches(self) -> Iterator[list[Box]]:
        """The boxes in runs whose spectra exist at the same time."""
        all_boxes = self.all_boxes
        tiles = sum(math.prod(self.count(box)) for box in all_boxes)
        most = max(BATCH // (self.points * sum(self.widths)), 48)  # enough to use each kernel many times
        return (all_boxes[run] for run in cut(len(all_boxes), math.ceil(tiles / most)))

    def kernels(self, prepared: Array) -> Array:
        """A view, ``(points, C, F)``."""
        size = self.plan.shape.channels * self.widths[1]
        return prepared[:, :size].reshape(self.points, -1, self.widths[1])

    def by_group(self, spectra: Array, used: int) -> Array:
        """``(points, rows, width)`` as ``(points, groups, rows, n)``, without the spare lanes."""
        return spectra[:, :, :used].reshape(*spectra.shape[:2], self.groups, -1).swapaxes(1, 2)

    def point_runs(self) -> list[slice]:
        return cut(self.points, 1 if self.in_cache else 3 * SHARES)


class Spectra:
    """Those of some boxes' tiles. ``all`` is ``(points, tiles, width)``."""

    def __init__(self, tiling: Tiling, name: str, batch: list[Box], width: int):
        self.tiling, counts = tiling, [math.prod(tiling.count(box)) for box in batch]
        self.all = scratch(name, (tiling.points, sum(counts), width), shared=not tiling.in_cache, spaced_from=1)
        self.starts = dict(zip(map(id, batch), itertools.accumulate(counts, initial=0)))

    def of(self, box: Box) -> Array:
        count, start = self.tiling.count(box), self.starts[id(box)]
        return self.all[:, start : start + math.prod(count)].reshape(len(self.all), *count, -1)


def prepared_shape(plan: Plan) -> Shape:
    tiling = Tiling(plan)
    return tiling.points, spaced(plan.shape.channels * tiling.widths[1])


def _channel_runs(tiling: Tiling) -> list[slice]:
    channels = tiling.plan.shape.channels
    return cut(channels, math.ceil(tiling.points * channels * tiling.widths[1] / CACHE / 2) * 2)


def prepare(plan: Plan, prepared: Array, weight: Array) -> None:
    tiling = Tiling(plan)
    for channels in in_parallel(_channel_runs(tiling)):
        taps = scratch("taps", (*weight[:, channels].shape[1:], tiling.widths[1]))
        transpose(stack(weight[:, channels], 1, 3), out=stack(taps[..., : len(weight)], 3))
        tiling.transform.forward("kernel", taps, tiling.kernels(prepared)[:, channels])


def forward(plan: Plan, output: Output, x: Array, prepared: Array) -> None:
    tiling = Tiling(plan)
    kernels = tiling.by_group(tiling.kernels(prepared), tiling.columns[1])
    for batch in in_parallel([box] for box in tiling.all_boxes) if tiling.in_cache else tiling.batches():
        X, Y = (Spectra(tiling, name, batch, width) for name, width in zip("XY", tiling.widths))
        for box in in_parallel(batch):
            _transform_input(tiling, x, box, X)
        for points in in_parallel(tiling.point_runs()):
            inputs, outputs = tiling.by_group(X.all, tiling.channels), tiling.by_group(Y.all, tiling.columns[1])
            multiply(stack(inputs[points]), stack(kernels[points]), out=stack(outputs[points]))
        for box in in_parallel(batch):
            maps = output.room(box, (*tiling.whole(box).shape, tiling.widths[1]))
            tiling.transform.back("output", Y.of(box), tiling.of_maps(maps))
            output.finish(maps, box)


def _transform_input(tiling: Tiling, x: Array, box: Box, X: Spectra) -> None:
    patch = read_patch(x, tiling.grid, tiling.whole(box), width=tiling.widths[0])
    tiling.transform.forward("input", tiling.of_patch(patch), X.of(box))


def backward(
    plan: Plan, gradient: Gradient, dx: Array | None, dweight: Array, x: Array, weight: Array, prepared: Array
) -> None:
    tiling = Tiling(plan)
    grid, kernels = tiling.grid, tiling.by_group(tiling.kernels(prepared), tiling.filters)
    sums_shape = (SHARES if tiling.in_cache else 1, *tiling.kernels(prepared).shape)
    dK = scratch("dK", sums_shape, shared=True, spaced_from=2)
    started: set[int] = set()

    def transposed_kernels(points: slice, shared: bool) -> Stack:
        count, groups, channels, filters = kernels[points].shape
        out = scratch("transposed", (count, groups, filters, tiling.columns[0] // groups), shared=shared)
        transpose(stack(kernels[points]), out=stack(out[..., :channels]))
        return stack(out)

    all_transposed = transposed_kernels(slice(None), True) if tiling.in_cache and dx is not None else None
    if dx is not None:
        clear_for(tiling.all_boxes, grid, dx)
    if tiling.in_cache:
        batches: Any = ((share, [box]) for share, box in apart(tiling.all_boxes, grid, dx, clear=False))
    else:
        batches = ((0, batch) for batch in tiling.batches())

    for share, batch in batches:
        X, dY = (Spectra(tiling, name, batch, width) for name, width in zip("XY", tiling.widths))
        for inner_share, box in apart(batch, grid, None):
            _transform_input(tiling, x, box, X)
            dmaps = gradient.read(box, (*tiling.whole(box).shape, tiling.widths[1]), share + inner_share)
            tiling.transform.forward("output", tiling.of_maps(dmaps), dY.of(box))
        for points in in_parallel(tiling.point_runs()):
            inputs, doutputs = X.all[points], dY.all[points]
            left, right = tiling.by_group(inputs, tiling.channels), tiling.by_group(doutputs, tiling.columns[1])
            total = tiling.by_group(dK[share, points], tiling.columns[1])
            multiply(stack(left.swapaxes(2, 3)), stack(right), out=stack(total), add=share in started)
            if dx is not None:  # its spectra take the place of the input's
                left, out = tiling.by_group(doutputs, tiling.filters), tiling.by_group(inputs, tiling.columns[0])
                multiply(stack(left), all_transposed or transposed_kernels(points, False), out=stack(out))
        started.add(share)
        for _, box in apart(batch, grid, dx, clear=False) if dx is not None else ():
            dpatch = scratch("patch", (*grid.patch_shape(tiling.whole(box)), tiling.widths[0]))
            overlapping = tiling.count(box)[1:] != (1, 1)
            if overlapping:
                copy(0.0, out=dpatch)
            tiling.transform.back("input", X.of(box), tiling.of_patch(dpatch), add=overlapping)
            add_patch(dpatch, grid, box, dx)

    for channels in in_parallel(_channel_runs(tiling)):
        if len(started) > 1:
            copy(dK[1 : len(started), :, channels], out=dK[0, :, channels], add=True)
        taps = scratch("taps", (*dweight[:, channels].shape[1:], tiling.widths[1]))
        tiling.transform.back("kernel", dK[0, :, channels], taps)
        transpose(stack(taps[..., : len(dweight)], 3), out=stack(dweight[:, channels], 1, 3), add=True)
