"""Where a sliding window falls on an image."""

from typing import NamedTuple, TypeAlias

from ..backend import Array, array_module
from ..validation import pair

Size: TypeAlias = int | tuple[int, int]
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
        patch = array_module(x).full((channels, height, width, samples), fill, x.dtype)
        patch[:, patch_rows, patch_cols] = pixels
        return patch

    def add_patch(self, dx: Array, region: Region, patch: Array) -> None:
        """The adjoint of ``read_patch``: add a patch into ``dx``, dropping its padding."""
        _, rows, patch_rows = self.rows.locate(region[0])
        _, cols, patch_cols = self.cols.locate(region[1])
        pixels = dx[:, rows, cols, region[2]]
        pixels += patch[:, patch_rows, patch_cols]


class Window:
    """The checked options of a sliding window."""

    def __init__(self, kernel_size: Size, stride: Size = 1, padding: Size | str = 0, dilation: Size = 1):
        self.kernel = pair("kernel_size", kernel_size)
        self.stride = pair("stride", stride)
        self.dilation = pair("dilation", dilation)
        if not isinstance(padding, str):
            self.padding = [(p, p) for p in pair("padding", padding, least=0)]
        elif padding == "valid":
            self.padding = [(0, 0), (0, 0)]
        elif padding != "same":
            raise ValueError(f'padding must be a whole number, (h, w), "same" or "valid", got {padding!r}')
        elif self.stride != (1, 1):
            raise ValueError(f'padding "same" needs stride 1, got stride {stride}')
        else:
            totals = [d * (k - 1) for k, d in zip(self.kernel, self.dilation)]
            self.padding = [(total // 2, total - total // 2) for total in totals]

    def over(self, height: int, width: int) -> Grid:
        rows, cols = (
            Axis(size, self.kernel[i], self.stride[i], self.dilation[i], *self.padding[i])
            for i, size in enumerate((height, width))
        )
        if rows.span > rows.padded or cols.span > cols.padded:
            dilated = f" ({rows.span}x{cols.span} dilated)" if self.dilation != (1, 1) else ""
            padded = f" ({rows.padded}x{cols.padded} padded)" if (rows.padded, cols.padded) != (height, width) else ""
            raise ValueError(
                f"the {rows.kernel}x{cols.kernel} kernel{dilated} is larger than the {height}x{width} input{padded}"
            )
        return Grid(rows, cols)


class ConvShape(NamedTuple):
    """The sizes of one convolution. ``channels`` and ``filters`` are those of one group."""

    samples: int
    groups: int
    channels: int
    filters: int
    grid: Grid

    @classmethod
    def of(cls, x_shape: tuple[int, ...], weight_shape: tuple[int, ...], window: Window, groups: int) -> "ConvShape":
        samples, channels, height, width = x_shape
        expected = weight_shape[1] * groups
        if channels != expected:
            hint = "; for channels-last images use x.transpose(0, 3, 1, 2)" if width == expected else ""
            raise ValueError(f"expected {expected} input channel(s), got {channels} in (N, C, H, W) = {x_shape}{hint}")
        return cls(samples, groups, weight_shape[1], weight_shape[0] // groups, window.over(height, width))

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
