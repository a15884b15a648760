"""Convolution through a transform, Fourier's or Winograd's: at each of its points, one product mixes the channels.

    Y[tile, f] = Σ X[tile, c] K[c, f]      dK[c, f] = Σ X[tile, c] dY[tile, f]      dX[tile, c] = Σ dY[tile, f] K[c, f]

The backward pass uses the transposes of the same three transforms. It makes the input's spectra again, which beats
fetching them from memory.
"""

import itertools
import math
from collections.abc import Iterator

from ....backend import Array
from ....layers.tensors import Shape
from ...geometry import Box, ConvPlan
from ..kernels.boxes import CACHE, add_patch, apart, clear_for, read_patch
from ..kernels.elementwise import copy
from ..kernels.matrices import multiply, stack, transpose
from ..runtime.programs import SHARES, cut, in_parallel, scratch, spaced, whole_vectors
from .epilogue import Gradient, Output
from .fourier import Fourier
from .tiles import Tiles
from .winograd import Winograd

BATCH, LEAST_TILES = 2 << 20, 96  # the spectra of a batch of boxes: about so many numbers, but enough to reuse a kernel


class _Work:
    """The shapes that both passes share.

    If the kernels' spectra stay ``in_cache``, one task takes a box all the way. If not, all threads transform a batch
    of boxes, and then each takes some of the points, so that it reads only its share of the kernels.
    """

    def __init__(self, plan: ConvPlan):
        self.tiles, (_, self.groups, channels, filters, self.grid, _) = Tiles(plan), plan.shape
        self.transform = Fourier(self.tiles) if plan.method == "fft" else Winograd()
        self.points, self.depth = self.transform.points, channels
        self.channels, self.filters = self.groups * channels, self.groups * filters
        self.x_width, self.y_width = whole_vectors(self.channels), whole_vectors(self.filters)
        self.in_cache = self.points * channels * self.filters <= CACHE
        width = self.x_width + self.y_width if self.in_cache else max(self.x_width, self.y_width)
        self.boxes = self.tiles.boxes(self.points * width, SHARES)

    def batches(self, dx: Array | None = None) -> Iterator[tuple[int, list[Box]]]:
        """Each with the number of its share of the gradients' sums."""
        if self.in_cache:
            return ((share, [box]) for share, box in apart(self.boxes, self.grid, dx))
        count = sum(math.prod(self.tiles.count(box)) for box in self.boxes)
        most = max(BATCH // (self.points * (self.x_width + self.y_width)), LEAST_TILES)
        return ((0, self.boxes[run]) for run in cut(len(self.boxes), math.ceil(count / most)))

    def point_runs(self) -> list[slice]:
        return cut(
            self.points, 1 if self.in_cache else max(3 * SHARES, self.points * self.depth * self.filters // CACHE)
        )

    def channel_runs(self) -> list[slice]:
        return cut(self.depth, 2 * math.ceil(self.points * self.depth * self.y_width / (2 * CACHE)))

    def kernels(self, prepared: Array) -> Array:
        """A view, ``(points, C, F)``."""
        return prepared[:, : self.depth * self.y_width].reshape(self.points, self.depth, self.y_width)

    def by_group(self, spectra: Array, used: int, spare: bool = False) -> Array:
        """``(points, groups, rows, n)``. Taking in the ``spare`` lanes saves storing parts of vectors."""
        spectra = spectra if spare and self.groups == 1 else spectra[:, :, :used]
        return spectra.reshape(*spectra.shape[:2], self.groups, -1).swapaxes(1, 2)

    def transform_input(self, x: Array, box: Box, spectra: Array) -> None:
        patch = read_patch(x, self.grid, self.tiles.whole(box), width=self.x_width)
        self.transform.forward("input", self.tiles.of_patch(patch), spectra)

    def maps_shape(self, box: Box) -> Shape:
        return *self.tiles.whole(box).shape, self.y_width


class _Spectra:
    """Those of a batch. ``all`` is ``(points, tiles, width)``, and ``each`` has a view for each box."""

    def __init__(self, work: _Work, name: str, batch: list[Box], width: int):
        counts = [work.tiles.count(box) for box in batch]
        edges = list(itertools.accumulate(map(math.prod, counts), initial=0))
        self.all = scratch(name, (work.points, edges[-1], width), shared=not work.in_cache, spaced_from=1)
        runs = zip(batch, counts, itertools.pairwise(edges))
        self.each = {id(box): self.all[:, a:b].reshape(work.points, *count, width) for box, count, (a, b) in runs}

    def of(self, box: Box) -> Array:
        return self.each[id(box)]


def prepared_shape(plan: ConvPlan) -> Shape:
    work = _Work(plan)
    return work.points, spaced(work.depth * work.y_width)


def prepare(plan: ConvPlan, prepared: Array, weight: Array) -> None:
    work = _Work(plan)
    for channels in in_parallel(work.channel_runs()):
        taps = scratch("taps", (*weight[:, channels].shape[1:], work.y_width))
        transpose(stack(weight[:, channels], 1, 3), out=stack(taps[..., : work.filters], 3))
        work.transform.forward("kernel", taps, work.kernels(prepared)[:, channels])


def forward(plan: ConvPlan, output: Output, x: Array, prepared: Array) -> None:
    work = _Work(plan)
    K = work.by_group(work.kernels(prepared), work.filters, spare=True)

    def convolve(batch: list[Box]) -> None:
        X, Y = _Spectra(work, "X", batch, work.x_width), _Spectra(work, "Y", batch, work.y_width)
        for box in in_parallel(batch):
            work.transform_input(x, box, X.of(box))
        inputs, outputs = work.by_group(X.all, work.channels), work.by_group(Y.all, work.filters, spare=True)
        for points in in_parallel(work.point_runs()):
            multiply(stack(inputs[points]), stack(K[points]), out=stack(outputs[points]))
        for box in in_parallel(batch):
            maps = output.buffer(box, work.maps_shape(box))
            work.transform.back("output", Y.of(box), work.tiles.of_maps(maps))
            output.finish(maps, box)

    if not work.in_cache:
        for _, batch in work.batches():
            convolve(batch)
        return
    for box in in_parallel(work.boxes):
        with output.reusing(work.tiles.whole(box), x) as is_new:
            if is_new:
                convolve([box])


def backward(
    plan: ConvPlan, gradient: Gradient, dx: Array | None, dweight: Array, x: Array, weight: Array, prepared: Array
) -> None:
    work, shares = _Work(plan), set[int]()
    K = work.kernels(prepared)
    dK = scratch("dK", (SHARES if work.in_cache else 1, *K.shape), shared=True, spaced_from=2)
    clear_for(work.boxes, work.grid, dx)
    turned = _transposed(work, K) if work.in_cache and dx is not None else None

    def convolve_back(share: int, batch: list[Box]) -> None:
        X, dY = _Spectra(work, "X", batch, work.x_width), _Spectra(work, "Y", batch, work.y_width)
        for its_share, box in apart(batch, work.grid, None):
            work.transform_input(x, box, X.of(box))
            dmaps = gradient.read(box, work.maps_shape(box), share if work.in_cache else its_share)
            work.transform.forward("output", work.tiles.of_maps(dmaps), dY.of(box))
        for points in in_parallel(work.point_runs()):
            _add_kernel_gradient(work, X.all[points], dY.all[points], dK[share, points], add=share in shares)
            if dx is not None:  # whose spectra take the place of the input's
                left, out = (
                    work.by_group(dY.all[points], work.filters),
                    work.by_group(X.all[points], work.channels, True),
                )
                multiply(stack(left), stack(_transposed(work, K[points]) if turned is None else turned), out=stack(out))
        for _, box in () if dx is None else apart(batch, work.grid, dx):
            _add_input_gradient(work, X.of(box), box, dx)

    for share, batch in work.batches(dx):
        if work.in_cache:
            key = share in shares, batch[0].shape
            with gradient.reusing(work.tiles.whole(batch[0]), share, x, dx, dK[share], key) as is_new:
                if is_new:
                    convolve_back(share, batch)
        else:
            convolve_back(share, batch)
        shares.add(share)
    _add_weight_gradient(work, dK[: len(shares)], dweight)


def _transposed(work: _Work, K: Array) -> Array:
    kernels = work.by_group(K, work.filters)
    width = work.x_width if work.groups == 1 else work.depth
    out = scratch("transposed", (*kernels.shape[:2], kernels.shape[3], width), shared=work.in_cache)
    transpose(stack(kernels), out=stack(out[..., : work.depth]))
    return out


def _add_kernel_gradient(work: _Work, X: Array, dY: Array, dK: Array, add: bool) -> None:
    left, right = work.by_group(X, work.channels).swapaxes(2, 3), work.by_group(dY, work.filters, spare=True)
    multiply(stack(left), stack(right), out=stack(work.by_group(dK, work.filters, spare=True)), add=add)


def _add_input_gradient(work: _Work, dX: Array, box: Box, dx: Array) -> None:
    dpatch = scratch("patch", (*work.grid.patch_shape(work.tiles.whole(box)), work.x_width))
    if overlapping := work.tiles.count(box)[1:] != (1, 1):
        copy(0.0, out=dpatch)
    work.transform.back("input", dX, work.tiles.of_patch(dpatch), add=overlapping)
    add_patch(dpatch, work.grid, box, dx)


def _add_weight_gradient(work: _Work, dK: Array, dweight: Array) -> None:
    for channels in in_parallel(work.channel_runs()):
        if len(dK) > 1:
            copy(dK[1:, :, channels], out=dK[0, :, channels], add=True)
        taps = scratch("taps", (*dweight[:, channels].shape[1:], work.y_width))
        work.transform.back("kernel", dK[0, :, channels], taps)
        transpose(stack(taps[..., : work.filters], 3), out=stack(dweight[:, channels], 1, 3), add=True)
