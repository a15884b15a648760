"""Three convolution layers that differ only in method, so their weights are interchangeable."""

from .. import auto
from ..backend import Array, on_gpu
from ..ops import convolution, cost
from ..ops.convolution import ConvCache
from ..ops.geometry import ConvShape, Size, Window
from ..ops.memory import batch_first
from ..ops.outputs import Pooling
from ..validation import require_images, whole
from .base import Layer
from .mode import is_training
from .tensors import Parameter, Shape, initial, operands, upstream


class Conv(Layer):
    """``y[n, f, i, j] = bias[f] + Σ weight[f, c, u, v] * x[n, c, i + u, j + v]``, by im2col and col2im."""

    method = "im2col"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        *,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
    ):
        self.in_channels = whole("in_channels", in_channels)
        self.out_channels = whole("out_channels", out_channels)
        self.groups = whole("groups", groups)
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"groups must divide both {in_channels} and {out_channels} channels, got {groups}")
        self.kernel_size, self.stride, self.padding, self.dilation = kernel_size, stride, padding, dilation
        kh, kw = Window(kernel_size, stride, padding, dilation).kernel
        channels = self.in_channels // self.groups
        self.weight = Parameter(initial((self.out_channels, channels, kh, kw), fan_in=channels * kh * kw))
        self.bias = Parameter(initial((self.out_channels,), fan_in=channels * kh * kw)) if bias else None

    def forward(self, x: Array) -> tuple[Array, ConvCache]:
        return self._convolve(x, keep=True)

    def backward(self, dy: Array, cache: ConvCache) -> Array:
        return self._differentiate(dy, cache, need_dx=True)

    def backward_params(self, dy: Array, cache: ConvCache) -> None:
        self._differentiate(dy, cache, need_dx=False)

    def _infer(self, x: Array) -> Array:
        return self._convolve(x, keep=False)[0]

    def shape_for(self, x_shape: Shape) -> ConvShape:
        window = Window(self.kernel_size, self.stride, self.padding, self.dilation)
        return ConvShape.of(x_shape, self.weight.value.shape, window, self.groups)

    def _convolve(self, x: Array, keep: bool, pooling: Pooling | None = None) -> tuple[Array, ConvCache]:
        x, weight, bias = operands(x, self.weight, self.bias)
        require_images(x)
        guarded = self.method == "auto" and not auto.must_not_wait(x, is_training())
        return convolution.forward(x, weight, bias, self.shape_for(x.shape), self.method, keep, pooling, guarded)

    def _differentiate(self, dy: Array, cache: ConvCache, need_dx: bool) -> Array:
        dy = upstream(dy, batch_first(cache.output.array).shape, cache.x)
        dx, dweight, dbias = convolution.backward(dy, cache, need_dx)
        self.weight.grad += dweight
        if self.bias:
            self.bias.grad += dbias
        return dx


class FFTConv(Conv):
    """``Conv`` computed in the Fourier domain, forward and backward. Its time barely depends on the kernel's size."""

    method = "fft"


class AutoConv(Conv):
    """``Conv`` or ``FFTConv``, whichever the cost model expects to be quicker for the input's shape.

    As with ``Conv``, a NaN or a huge value reaches only the windows that hold it.
    """

    method = "auto"

    def _remark(self, x: Array, batch_size: int) -> str:
        return cost.choose_method(self.shape_for((batch_size, *x.shape[1:])), on_gpu(x))
