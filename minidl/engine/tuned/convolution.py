"""The two passes of a convolution on ``(N, C, H, W)`` arrays, by whichever method the cost model picks."""

from typing import NamedTuple

import numpy as np

from ...backend import Array
from .. import wild
from . import columns, cost
from .fourier import FourierConv
from .geometry import ConvShape
from .memory import batch_first, batch_last
from .outputs import Output, PooledOutput, Pooling
from .pieces import PIECE_BYTES
from .products import channel_sums
from .threads import sharing_cores
from .tiling import Plan, tiles
from .transforms import MatrixDFT


class ConvCache(NamedTuple):
    x: Array
    weight: Array
    shape: ConvShape
    fourier: FourierConv | None  # None if the method was im2col
    output: Output
    guarded: bool  # against wild values

    @property
    def pooled(self) -> bool:
        return isinstance(self.output, PooledOutput)


def forward(
    x: Array,
    weight: Array,
    bias: Array | None,
    shape: ConvShape,
    method: str,
    keep: bool,
    pooling: Pooling | None = None,
) -> tuple[Array, ConvCache]:
    """Convolve arrays of one float type, by ``"im2col"``, ``"fft"`` or ``"auto"``.

    Given a ``pooling``, it does that as it goes, if that pays; ``cache.pooled`` tells. ``"auto"``
    transforms in a wider type, or not at all, if ``x`` holds a wild value.
    """
    x = batch_last(x)
    if x.nbytes <= PIECE_BYTES:  # a large batch is put in order piece by piece instead
        x = np.ascontiguousarray(x)
    plan = cost.choose(shape, method)
    guarded = method == "auto"
    dtype = wild.transform_type(x) if plan and guarded else x.dtype
    if dtype is None:
        plan = None

    def convolve() -> tuple[Array, ConvCache]:
        fourier = FourierConv(x, weight.astype(dtype, copy=False), shape, plan, keep) if plan else None
        if pooling and _pools_well(shape, plan, pooling.size):
            y: Output = PooledOutput(shape.output_shape, x, bias, pooling, keep)
        else:
            y = Output(shape.output_shape, x, bias)
        if fourier:
            fourier.forward(y)
        else:
            columns.forward(x, weight, shape, y)
        return batch_first(y.array), ConvCache(x, weight, shape, fourier, y, guarded)

    return sharing_cores(convolve)


def _pools_well(shape: ConvShape, plan: Plan | None, pool: tuple[int, int]) -> bool:
    """Windows must not straddle pieces, and ordering the output for them must be cheap."""
    regions = [tile.target for tile in tiles(shape, plan)] if plan else [shape.grid.everything(shape.samples)]
    even = all(run.stop % size == 0 for region in regions for run, size in zip(region, pool))
    return even and (plan.kind is MatrixDFT if plan else shape.window_size <= 2 * shape.filters)


def backward(dy: Array, cache: ConvCache, need_dx: bool) -> tuple[Array, Array, Array]:
    """``(dx, dweight, dbias)``, by the method that ``forward`` took, unless ``dy`` is too wild for it."""
    x, weight, shape, fourier, y, guarded = cache
    if fourier and guarded and wild.is_wild_gradient(dy):
        fourier = None
    gradient = y.gradient(batch_last(dy))

    def differentiate() -> tuple[Array, Array, Array]:
        if fourier:
            dx, dweight = fourier.backward(gradient, need_dx)
        else:
            dx, dweight = columns.backward(gradient, x, weight, shape, need_dx)
        dbias = None if y.bias is None else channel_sums(gradient.array)
        return batch_first(dx) if need_dx else None, dweight, dbias

    return sharing_cores(differentiate)
