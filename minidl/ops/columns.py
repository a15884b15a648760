"""Convolution as one matrix product: im2col forward, col2im backward."""

from ..backend import Array, array_module
from .geometry import Axis, ConvShape, Grid, Region
from .pieces import blocks, matmul, piece_bytes
from .threads import each


def unfold(patch: Array, grid: Grid) -> Array:
    """im2col as a view: every window of a ``(C, H, W, N)`` patch, indexed ``(C, kh, kw, OH, OW, N)``."""
    rows, cols = grid
    channels, height, width, samples = patch.shape
    channel, row, col, sample = patch.strides
    return array_module(patch).lib.stride_tricks.as_strided(
        patch,
        shape=(channels, rows.kernel, cols.kernel, rows.fit(height), cols.fit(width), samples),
        strides=(channel, row * rows.dilation, col * cols.dilation, row * rows.stride, col * cols.stride, sample),
    )


def fold(windows: Array, grid: Grid) -> Array:
    """col2im, the adjoint of ``unfold``: add each element of each window back onto its pixel.

    Folding one axis at a time takes ``kh + kw`` additions of arrays instead of ``kh * kw``.
    """
    xp, (rows, cols) = array_module(windows), grid
    channels, kh, _, oh, ow, samples = windows.shape
    strips = xp.empty((channels, kh, oh, cols.reach(ow), samples), windows.dtype)
    _add_taps(windows.transpose(2, 4, 0, 1, 3, 5), strips.transpose(3, 0, 1, 2, 4), cols)
    if oh == 1 and rows.dilation == 1:  # one row of windows: the strips are the patch's rows already
        return strips[:, :, 0]
    patch = xp.empty((channels, rows.reach(oh), cols.reach(ow), samples), windows.dtype)
    _add_taps(strips.transpose(1, 2, 0, 3, 4), patch.swapaxes(0, 1), rows)
    return patch


def _add_taps(taps: Array, pixels: Array, axis: Axis) -> None:
    """Fill ``pixels`` with the sum of ``taps`` ``(tap, window, ...)``, each in its place along the first axis."""
    count = taps.shape[1]
    pixels[count if axis.stride == 1 else 0 :] = 0
    pixels[axis.tap(0, count)] = taps[0]
    for i in range(1, axis.kernel):
        pixels[axis.tap(i, count)] += taps[i]


def forward(x: Array, weight: Array, bias: Array | None, shape: ConvShape) -> Array:
    """``y = filters @ columns``, one piece of the output at a time."""
    xp = array_module(x)
    y = xp.empty(shape.output_shape, x.dtype)
    offsets = xp.zeros(len(weight), x.dtype) if bias is None else bias
    filters = xp.concatenate([weight.reshape(len(weight), -1), offsets[:, None]], axis=1)
    filters = filters.reshape(shape.groups, shape.filters, -1)  # (G, F, C*kh*kw + 1)

    def work(piece: Region) -> None:
        matmul(filters[piece[0]], _column_matrix(x, shape, piece), out=_output_matrix(y, shape, piece))

    each(x, work, _pieces(x, shape))
    return y


def backward(dy: Array, x: Array, weight: Array, shape: ConvShape, need_dx: bool) -> tuple[Array, Array, Array]:
    """``(dx, dweight, dbias)``. The columns are made again, since keeping them would cost ``kh * kw`` images."""
    xp = array_module(x)
    filters = weight.reshape(shape.groups, shape.filters, -1)
    dfilters = xp.zeros((shape.groups, shape.filters, shape.window_size + 1), x.dtype)
    dx = xp.zeros(x.shape, x.dtype) if need_dx else None

    def work(piece: Region) -> tuple[Array, Array]:
        doutput = _output_matrix(dy, shape, piece)  # (G, F, windows)
        dfilter = matmul(doutput, _column_matrix(x, shape, piece).swapaxes(1, 2))
        if not need_dx:
            return dfilter, None
        dcolumns = matmul(filters[piece[0]].swapaxes(1, 2), doutput)  # (G, C*kh*kw, windows)
        region_shape = [run.stop - run.start for run in piece[1:]]
        return dfilter, fold(dcolumns.reshape(-1, *weight.shape[2:], *region_shape), shape.grid)

    def collect(piece: Region, result: tuple[Array, Array]) -> None:
        dfilters[piece[0]] += result[0]
        if dx is not None:
            shape.grid.add_patch(dx[shape.channels_of(piece[0])], piece[1:], result[1])

    each(x, work, _pieces(x, shape), collect)
    return dx, dfilters[:, :, :-1].reshape(weight.shape), dfilters[:, :, -1].reshape(-1)


def windows_per_piece(shape: ConvShape, numbers: int) -> int:
    """As many windows as fit in so many numbers; up to 8 times more if the product would be too thin to run well."""
    fit = numbers // (shape.window_size + shape.filters)
    return max(fit, min(512, 8 * fit), 1)


def _pieces(x: Array, shape: ConvShape) -> list[Region]:
    """Runs of groups, output rows, output columns and samples."""
    most = windows_per_piece(shape, piece_bytes(x) // x.itemsize)
    return blocks((shape.groups, *shape.output_shape[1:]), most)


def _column_matrix(x: Array, shape: ConvShape, piece: Region) -> Array:
    """``(G, C*kh*kw + 1, windows)``. The last row is ones, so the bias is one more weight and needs no pass."""
    windows = unfold(shape.grid.read_patch(x[shape.channels_of(piece[0])], piece[1:]), shape.grid)
    groups = len(windows) // shape.channels
    columns = array_module(x).empty((groups, shape.window_size + 1, *windows.shape[3:]), x.dtype)
    by_group = (groups, shape.channels, *windows.shape[1:])
    columns[:, :-1].reshape(by_group)[...] = windows.reshape(by_group)
    columns[:, -1] = 1
    return columns.reshape(groups, shape.window_size + 1, -1)


def _output_matrix(y: Array, shape: ConvShape, piece: Region) -> Array:
    """``(G, F, windows)``: a view if ``y`` is contiguous, because pieces are."""
    block = y[shape.filters_of(piece[0]), *piece[1:]]
    return block.reshape(len(block) // shape.filters, shape.filters, -1)
