"""Where a sliding window falls on an image."""

from typing import NamedTuple, TypeAlias

import numpy as np

from ...backend import Array
from ...layers.windows import Window

Region: TypeAlias = tuple[slice, ...]  # rows, columns and samples; a *block* or *piece* has filters or groups first


class Axis(NamedTuple):
    """A window sliding along one axis of ``size`` pixels, with padding ``before`` and ``after`` them."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def padded(self) -> int:
        return self.before + self.size + self.after

    @property
    def span(self) -> int:
        """The pixels from a window's first tap to its last."""
        return self.dilation * (self.kernel - 1) + 1

    @property
    def outputs(self) -> int:
        return self.fit(self.padded)

    def fit(self, pixels: int) -> int:
        """How many windows fit in so many pixels."""
        return (pixels - self.span) // self.stride + 1

    def reach(self, windows: int) -> int:
        """How many pixels so many windows cover."""
        return (windows - 1) * self.stride + self.span

    def tap(self, index: int, windows: int) -> slice:
        """The pixel that one tap meets in each window."""
        start = index * self.dilation
        return slice(start, start + (windows - 1) * self.stride + 1, self.stride)

    def locate(self, windows: slice) -> tuple[int, slice, slice]:
        """The length of the patch that a run of windows covers, and its real pixels in the image and in the patch."""
        start, length = windows.start * self.stride - self.before, self.reach(windows.stop - windows.start)
        low = max(start, 0)
        high = max(min(start + length, self.size), low)
        return length, slice(low, high), slice(low - start, high - start)


class Grid(NamedTuple):
    """All the positions of a window on an image."""

    rows: Axis
    cols: Axis

    @classmethod
    def of(cls, window: Window, x_shape: tuple[int, ...]) -> "Grid":
        window.output_size(x_shape)  # which checks it
        return cls(*(Axis(size, *axis) for size, axis in zip(x_shape[2:], window.axes)))

    @property
    def output_size(self) -> tuple[int, int]:
        return self.rows.outputs, self.cols.outputs

    def everything(self, samples: int) -> Region:
        return slice(0, self.rows.outputs), slice(0, self.cols.outputs), slice(0, samples)

    def read_patch(self, x: Array, region: Region, fill: float = 0) -> Array:
        """The padded pixels of ``x`` ``(C, H, W, N)`` that a region of the output depends on, batch innermost."""
        height, rows, patch_rows = self.rows.locate(region[0])
        width, cols, patch_cols = self.cols.locate(region[1])
        pixels = x[:, rows, cols, region[2]]
        channels, _, _, samples = pixels.shape
        if pixels.shape[1:3] == (height, width) and pixels.strides[3 if samples > 1 else 2] == x.itemsize:
            return pixels
        patch = np.full((channels, height, width, samples), fill, x.dtype)
        patch[:, patch_rows, patch_cols] = pixels
        return patch

    def add_patch(self, dx: Array, region: Region, patch: Array) -> None:
        """The adjoint of ``read_patch``: add a patch into ``dx``, dropping its padding."""
        _, rows, patch_rows = self.rows.locate(region[0])
        _, cols, patch_cols = self.cols.locate(region[1])
        pixels = dx[:, rows, cols, region[2]]
        pixels += patch[:, patch_rows, patch_cols]


class ConvShape(NamedTuple):
    """The sizes of one convolution. ``channels`` and ``filters`` are those of one group."""

    samples: int
    groups: int
    channels: int
    filters: int
    grid: Grid

    @property
    def window_size(self) -> int:
        """The numbers in one window, and in one filter."""
        return self.channels * self.grid.rows.kernel * self.grid.cols.kernel

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.groups * self.filters, *self.grid.output_size, self.samples

    def channels_of(self, groups: slice) -> slice:
        return slice(groups.start * self.channels, groups.stop * self.channels)

    def filters_of(self, groups: slice) -> slice:
        return slice(groups.start * self.filters, groups.stop * self.filters)
