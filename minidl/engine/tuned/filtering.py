"""Filter large images with a small kernel: by a Fourier transform down the columns, and directly along the rows.

Each *strip* of a few rows is transformed down, into the real numbers of ``MatrixDFT``. What is left at each frequency
is a 1-D correlation along the strip, which is a product with a banded matrix. So all the work is BLAS's, and up to 20
taps a side that beats FFTs. There is no backward pass, so only ``conv2d`` comes here.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...backend import Array
from .geometry import ConvShape, Grid
from .memory import empty
from .pieces import in_runs
from .products import matmul
from .threads import sharing_cores
from .transforms import OMEGAS, Points, half_waves

BLOCK = 32  # the outputs along a row that one banded matrix gives


def suits(shape: ConvShape) -> bool:
    """Whether each channel is a large image, with a small, plain kernel of its own."""
    plain = all(axis.stride == axis.dilation == 1 and 4 <= axis.kernel <= 20 for axis in shape.grid)
    return plain and shape.channels == shape.filters == 1 and min(shape.grid.output_size) >= 400


def forward(x: Array, weight: Array, bias: Array | None, grid: Grid) -> Array:
    """``y`` for ``x`` ``(N, C, H, W)``."""
    rows, cols = grid
    step = rows.kernel + 5  # a strip's outputs
    strips, width = math.ceil(rows.outputs / step), math.ceil(cols.padded / (2 * BLOCK)) * 2 * BLOCK
    y = empty((*x.shape[:2], strips * step, width), x)  # a little too large, so that all strips and blocks are whole

    def filter_all() -> None:
        for sample, channel in np.ndindex(x.shape[:2]):
            _filter(x[sample, channel], weight[channel, 0], grid, y[sample, channel].reshape(strips, step, width))

    sharing_cores(filter_all)
    y = y[:, :, : rows.outputs, : cols.outputs]
    if bias is not None:
        y += bias[:, None, None]
    return y


def _filter(image: Array, kernel: Array, grid: Grid, out: Array) -> None:
    strips, step, width = out.shape
    down, conjugate, back = _matrices(step + len(kernel) - 1, step, out.dtype)
    banded = _banded(conjugate[:, : len(kernel)] @ kernel)
    frequencies, size = down.shape

    def work(run: slice) -> None:
        count = run.stop - run.start
        region = slice(run.start * step, run.stop * step), slice(0, grid.cols.fit(width)), slice(0, 1)
        patch = grid.read_patch(image[None, :, :, None], region)[0, :, :, 0]
        # At each frequency the strips lie end to end, as one long row with a block to spare.
        spectra, mixed = (row[:, :-BLOCK] for row in empty((2, frequencies, count * width + BLOCK), out))
        pixels = as_strided(patch, (count, size, width), (step * patch.strides[0], *patch.strides))
        matmul(down, pixels, spectra.reshape(-1, count, width).swapaxes(0, 1))
        # Neighbouring blocks read overlapping numbers, and the rows of a matrix must not. So even and odd go apart.
        blocks = mixed.reshape(frequencies, -1, 2, BLOCK).swapaxes(1, 2)
        reach = as_strided(spectra, (*blocks.shape[:3], banded.shape[1]), blocks.strides)
        reach[:, -1, -1, BLOCK:] = 0
        matmul(reach, banded[:, None], blocks)
        matmul(back, mixed.reshape(-1, count, width).swapaxes(0, 1), out[run])

    in_runs(work, strips, frequencies * strips * width * out.itemsize)


@functools.cache
def _matrices(size: int, outputs: int, dtype: Any) -> list[Array]:
    """The transform of so many rows, its conjugate, and the way back to the first few rows."""
    waves, weights = half_waves(Points(size, size), conjugate=False)
    down, conjugate = ((OMEGAS * wave[:, None]).real.reshape(-1, size) for wave in (waves, waves.conj()))
    back = conjugate[:, :outputs].T * weights.repeat(3) * 4 / 3 / size
    return [matrix.astype(dtype, order="C") for matrix in (down, conjugate, back)]


def _banded(taps: Array) -> Array:
    """For each row of ``taps``, a matrix whose column ``j`` holds them from row ``j`` on."""
    banded = empty((len(taps), BLOCK + taps.shape[1] - 1, BLOCK), taps)
    banded[...] = 0
    matrix, row, col = banded.strides
    as_strided(banded, (*taps.shape, BLOCK), (matrix, row, row + col))[...] = taps[..., None]
    return banded
