"""Depthwise convolution: each channel has a kernel of its own, so a vector's lanes are channels that never mix."""

import functools
import itertools
import math
from collections.abc import Callable

from ....backend import Array
from ....layers.tensors import Shape
from ...geometry import Box, ConvPlan
from ..kernels import fft, stencils
from ..kernels.boxes import add_patch, boxes, by_samples, clear_for, read_patch
from ..kernels.elementwise import copy
from ..kernels.matrices import stack, transpose
from ..runtime.llvm import LANES
from ..runtime.programs import SHARES, cut, in_parallel, scratch, spaced
from . import direct
from .epilogue import Gradient, Output, box_unit
from .tiles import Tiles

Reader = Callable[[Box, Shape], Array]  # gives the gradient of a box's maps


class Direct:
    def __init__(self, plan: ConvPlan):
        self.plan, self.grid = plan, plan.shape.grid
        self.width = 64 if plan.shape.groups > 64 else 32  # the channels at a time: a patch's rows stay in the cache
        self.kernel_shape = (*self.grid.kernel, self.width)

    def boxes(self, least: int) -> list[Box]:
        unit = box_unit(self.plan, (stencils.rows_at_once(self.grid.outputs[0]), 1))
        return boxes(self.plan.shape.samples, self.grid, lambda h, w: self.grid.pixels(h, w) * self.width, unit, least)

    def forward(self, box: Box, x: Array, kernels: Array, output: Output, channels: slice) -> None:
        maps = output.buffer(box, (*box.shape, x.shape[3]), channels)
        has_bias = self.grid.rows.kernel <= stencils.MOST_TAPS
        bias = output.bias_of(channels) if has_bias else None
        stencils.correlate(self._patch(x, box), kernels[..., : x.shape[3]], self.grid, bias, out=maps)
        output.finish(maps, box, channels, has_bias=has_bias)

    def backward(self, box: Box, x: Array, kernels: Array, read: Reader, dkernels: Array, dx: Array) -> None:
        dmaps, used = read(box, (*box.shape, x.shape[3])), slice(x.shape[3])
        sums = scratch("sums", dkernels[..., used].shape)  # a box's own first, since short sums round less
        copy(0.0, out=sums)
        stencils.add_tap_gradient(self._patch(x, box), dmaps, self.grid, out=sums[:, :, None])
        copy(sums, out=dkernels[..., used], add=True)
        if dx is not None:
            dpatch = scratch("patch", (*self.grid.patch_shape(box), x.shape[3]))
            stencils.correlate_back(dmaps, kernels[..., used], self.grid, box, out=dpatch)
            add_patch(dpatch, self.grid, box, dx)

    def taps(self, dkernels: Array) -> Array:
        return dkernels

    def _patch(self, x: Array, box: Box) -> Array:
        return read_patch(x, self.grid, box, width=self.width, copied=True)[..., : x.shape[3]]


class Fourier:
    width = LANES

    def __init__(self, plan: ConvPlan):
        self.plan, self.grid, self.tiles = plan, plan.shape.grid, Tiles(plan)
        self.kernel_shape = (*plan.tile, self.width)

    def boxes(self, least: int) -> list[Box]:
        return self.tiles.boxes(2 * math.prod(self.plan.tile) * self.width, least)

    def prepare(self, taps: Array, kernels: Array) -> None:
        fft.forward(taps, kernels, self.tiles.spacing["kernel"], scale=2 / math.prod(self.plan.tile))

    def forward(self, box: Box, x: Array, kernels: Array, output: Output, channels: slice) -> None:
        X = self._spectra(x, box)
        fft.multiply(X, kernels, out=X, conjugate=True)
        Y = fft.back(X, self.tiles.outputs, self.tiles.spacing["output"])
        if self.tiles.count(box)[1:] == (1, 1):
            return output.finish(Y[:, 0, 0], box, channels)
        maps = output.buffer(box, (*self.tiles.whole(box).shape, self.width), channels)
        copy(Y, out=self.tiles.of_maps(maps))
        output.finish(maps, box, channels)

    def backward(self, box: Box, x: Array, kernels: Array, read: Reader, dkernels: Array, dx: Array) -> None:
        X, whole = self._spectra(x, box), self.tiles.whole(box)
        dY = fft.workspace("dY", X.shape)
        fft.forward(self.tiles.of_maps(read(box, (*whole.shape, self.width))), dY, self.tiles.spacing["output"])
        fft.multiply(X, dY, out=dkernels, conjugate=True, add=True)
        if dx is not None:
            fft.multiply(dY, kernels, out=dY)
            dpatch = scratch("patch", (*self.grid.patch_shape(whole), self.width))
            copy(0.0, out=dpatch)
            copy(fft.back(dY, self.tiles.reach), out=self.tiles.of_patch(dpatch), add=True)
            add_patch(dpatch, self.grid, box, dx)

    def taps(self, dkernels: Array) -> Array:
        return fft.back(dkernels, self.grid.kernel, self.tiles.spacing["kernel"], scale=2 / math.prod(self.plan.tile))

    def _spectra(self, x: Array, box: Box) -> Array:
        X = fft.workspace("X", (*self.tiles.count(box), *self.kernel_shape))
        fft.forward(self.tiles.of_patch(read_patch(x, self.grid, self.tiles.whole(box), width=self.width)), X)
        return X


def _parts(plan: ConvPlan) -> tuple[Direct | Fourier, list[slice]]:
    method, channels = (Direct if plan.method == "direct" else Fourier)(plan), plan.shape.groups
    return method, [slice(start, min(start + method.width, channels)) for start in range(0, channels, method.width)]


def prepared_shape(plan: ConvPlan) -> Shape:
    method, runs = _parts(plan)
    return len(runs), method.kernel_shape[0], spaced(math.prod(method.kernel_shape[1:]))


def _kernels(method: Direct | Fourier, prepared: Array) -> Array:
    return prepared[..., : math.prod(method.kernel_shape[1:])].reshape(len(prepared), *method.kernel_shape)


def prepare(plan: ConvPlan, prepared: Array, weight: Array) -> None:
    method, runs = _parts(plan)
    for channels, kernels in in_parallel(zip(runs, _kernels(method, prepared))):
        taps = kernels if plan.method == "direct" else scratch("taps", (*weight.shape[2:], method.width))
        transpose(stack(weight[channels], 1, 3), out=stack(taps[..., : len(weight[channels])], 2))
        if isinstance(method, Fourier):
            method.prepare(taps, kernels)


def forward(plan: ConvPlan, output: Output, x: Array, prepared: Array) -> None:
    method, runs = _parts(plan)
    all_boxes, kernels = method.boxes(math.ceil(2 / len(runs))), _kernels(method, prepared)
    tasks = list(itertools.product(all_boxes, zip(runs, kernels)))
    for some in in_parallel(cut(len(tasks), 8 * SHARES)):  # a task's channels are neighbours in memory
        for box, (channels, its_kernels) in tasks[some]:
            whole = method.tiles.whole(box) if isinstance(method, Fourier) else box
            with output.reusing(whole, x[..., channels], its_kernels, filters=channels) as is_new:
                if is_new:
                    method.forward(box, x[..., channels], its_kernels, output, channels)


def backward(
    plan: ConvPlan, gradient: Gradient, dx: Array | None, dweight: Array, x: Array, weight: Array, prepared: Array
) -> None:
    """A task has some samples and channels to itself, so no two add to the same pixels."""
    method, runs = _parts(plan)
    all_boxes = method.boxes(min(plan.shape.samples, SHARES))
    groups = by_samples(all_boxes)
    shares = cut(len(groups), 2 * SHARES // len(runs) if len(runs) > 1 else SHARES)
    sums = scratch("dweight", (len(shares), *weight.shape[2:], 1, len(weight)), shared=True, spaced_from=4)
    clear_for(all_boxes, method.grid, dx)
    tasks = itertools.product(enumerate(shares), zip(runs, _kernels(method, prepared)))
    for (share, some), (channels, kernels) in in_parallel(tasks):
        dkernels = fft.workspace("dK", method.kernel_shape)
        copy(0.0, out=dkernels)
        read = functools.partial(gradient.read, share=share, filters=channels)
        for box in itertools.chain(*groups[some]):
            method.backward(box, x[..., channels], kernels, read, dkernels, None if dx is None else dx[..., channels])
        copy(method.taps(dkernels)[..., : len(weight[channels])], out=sums[share, :, :, 0, channels])
    direct.add_to_gradient(sums, dweight)
