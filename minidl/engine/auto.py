"""``AutoConv``, and what ``conv2d`` does by default: the quickest way that is right."""

import math
from typing import Any

from ..backend import Array
from ..layers.convolution import Conv
from ..layers.fourier import FFTConv
from ..layers.mode import is_training
from ..layers.tensors import Shape, checked_dy, checked_inputs
from . import wild
from .layers import FastConv, conv_shape
from .switch import declines
from .tuned import cost, filtering

# Among the plain methods, FFTs win once a pixel lies in this many windows; or in fewer, if each transform is shared by
# many samples, channels and filters.
MANY_WINDOWS, SOME_WINDOWS, WELL_SHARED = 49, 25, 16


class AutoConv(Conv):
    """``Conv`` or ``FFTConv``, whichever should be quicker for the input's shape, in the engine if it takes the case.

    As with ``Conv``, a NaN or a huge value reaches only the windows that hold it.
    """

    def forward(self, x: Array) -> tuple[Array, Any]:
        x = checked_inputs(x, self.weight)[0]
        method = _Plain(self, self._plain_method(x.shape)) if self._runs_plain(x) else FastConv(self, "auto")
        y, cache = method.forward(x)
        return y, (lambda: method, cache)  # behind a function, so that copying the cache cannot copy the weights

    def backward(self, dy: Array, cache: Any) -> Array:
        method, its_cache = cache
        return method().backward(dy, its_cache)

    def method_for(self, x: Array, batch_size: int) -> str:
        shape = (batch_size, *x.shape[1:])
        return self._plain_method(shape) if self._runs_plain(x) else cost.choose_method(conv_shape(self, shape))

    def _runs_plain(self, x: Array) -> bool:
        return declines(x) or self.weight.value.ndim != 4

    def _plain_method(self, x_shape: Shape) -> str:
        self.output_shape(x_shape)  # which checks it
        windows = math.prod(axis.kernel / axis.stride for axis in self.window.axes)
        sharers = min(x_shape[0], self.in_channels // self.groups, self.out_channels // self.groups)
        enough = SOME_WINDOWS if sharers >= WELL_SHARED else MANY_WINDOWS
        return "fft" if windows >= enough else "im2col"


class _Plain:
    """One of the plain methods, run on an ``AutoConv``. Both have the same cache, so im2col can always take over."""

    def __init__(self, layer: Any, method: str):
        self.layer, self.fft = layer, method == "fft"

    def forward(self, x: Array) -> tuple[Array, Any]:
        self.guarded = not wild.must_not_wait(x, is_training())
        self.fft = self.fft and (not self.guarded or wild.is_tame(x))
        return (FFTConv if self.fft else Conv).forward(self.layer, x)

    def backward(self, dy: Array, cache: tuple[Array, Array]) -> Array:
        dy = checked_dy(dy, self.layer.output_shape(cache[0].shape), cache[0])
        fft = self.fft and not (self.guarded and wild.is_wild_gradient(dy))
        return (FFTConv if fft else Conv).backward(self.layer, dy, cache)


def convolve(layer: AutoConv, x: Array) -> Array:
    """``layer(x)``. With no backward pass to follow, there is one more method to choose from."""
    if declines(x):
        return layer(x)
    shape = conv_shape(layer, x.shape)
    if filtering.suits(shape) and wild.is_tame(x):
        return filtering.forward(x, layer.weight.value, layer.bias.value if layer.bias else None, shape.grid)
    return FastConv(layer, "auto", keep=False).forward(x)[0]
