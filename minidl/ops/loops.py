"""Convolution as its definition: slow, plain, and the oracle for the other methods."""

from ..backend import Array, array_module
from .geometry import ConvShape


def forward(x: Array, weight: Array, bias: Array | None, shape: ConvShape) -> Array:
    """Slide each filter over each sample of ``x`` ``(N, C, H, W)``, one window at a time."""
    xp = array_module(x)
    rows, cols = shape.grid
    x = xp.pad(x, ((0, 0), (0, 0), (rows.before, rows.after), (cols.before, cols.after)))
    y = xp.empty((len(x), len(weight), rows.outputs, cols.outputs), x.dtype)
    row_taps = [slice(i * rows.stride, i * rows.stride + rows.span, rows.dilation) for i in range(rows.outputs)]
    col_taps = [slice(j * cols.stride, j * cols.stride + cols.span, cols.dilation) for j in range(cols.outputs)]
    for f, kernel in enumerate(weight):
        group = f // shape.filters
        for n, image in enumerate(x[:, shape.channels_of(slice(group, group + 1))]):
            for i, window_rows in enumerate(row_taps):
                for j, window_cols in enumerate(col_taps):
                    y[n, f, i, j] = (image[:, window_rows, window_cols] * kernel).sum()
    return y if bias is None else y + bias[:, None, None]
