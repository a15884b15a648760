"""``AutoConv``, and what ``conv2d`` does by default: the quickest way that is right."""

from typing import Any

from ..backend import Array
from ..layers.convolution import Conv
from ..layers.fourier import FFTConv
from ..layers.mode import is_training
from ..layers.tensors import Shape, checked_dy, checked_x
from . import convolving, gpu, wild
from .choice import MANY_WINDOWS, windows_per_pixel
from .originals import is_original
from .stand_ins import Done, Purpose, as_cache, checked_cache
from .switch import is_worth_it, native, suits

# Among the plain methods, FFTs win from fewer than MANY_WINDOWS if each transform is shared by
# many samples, channels and filters.
SOME_WINDOWS, WELL_SHARED = 25, 16


class AutoConv(Conv):
    """``Conv`` or ``FFTConv``, whichever should be quicker for the input's shape, in the engine if it takes the case.

    As with ``Conv``, a NaN or a huge value reaches only the windows that hold it.
    """

    def forward(self, x: Array) -> tuple[Array, Any]:
        x = checked_x(x, self.weight)
        side = self._side(x, x.shape)
        done = side and side.convolution("auto", self, x, (), Purpose())
        return as_cache(done or self._plain(x), self)

    def backward(self, dy: Array, cache: Any) -> Array:
        return checked_cache(cache, self)(dy, True)

    def method_for(self, x: Array, batch_size: int) -> str:
        return self.engine_method(x, batch_size) or self._plain_method((batch_size, *x.shape[1:]))

    def engine_method(self, x: Array, batch_size: int) -> str | None:
        """For a batch of samples like ``x``, if the engine takes the case."""
        shape = (batch_size, *x.shape[1:])
        side = self._side(x, shape)
        return side and side.method_for(self, shape, "auto")

    def _side(self, x: Array, shape: Shape) -> Any:
        """The engine's module for the GPU or for the CPU, if either wants the work."""
        if not is_original(FFTConv):  # which builds on Conv
            return None
        if gpu.suits(x):
            return gpu
        usable = all(map(suits, (x, self.weight.value, (self.bias or self.weight).value)))
        return convolving if usable and is_worth_it(self, shape) and native() is not None else None

    def _plain_method(self, x_shape: Shape) -> str:
        self.output_shape(x_shape, self.window)  # which checks it
        windows = windows_per_pixel(self.window.axes)
        sharers = min(x_shape[0], self.in_channels // self.groups, self.out_channels // self.groups)
        enough = SOME_WINDOWS if sharers >= WELL_SHARED else MANY_WINDOWS
        return "fft" if windows >= enough else "im2col"

    def _as(self, kind: type[Conv]) -> Conv:
        """A plain layer with the same attributes."""
        twin = object.__new__(kind)
        vars(twin).update(vars(self))
        return twin

    def _plain(self, x: Array) -> Done:
        """Both plain methods have the same cache, so im2col can always take over."""
        fft, guarded = self._plain_method(x.shape) == "fft", not wild.must_not_wait(x, is_training())
        dtype = wild.transform_type(x) if fft and guarded else x.dtype
        fft = fft and dtype is not None
        kind = FFTConv if fft else Conv
        y, cache = kind.forward(self._as(kind), x.astype(dtype, copy=False) if fft else x)

        def backward(dy: Array, need_dx: bool) -> Array:
            dy = checked_dy(dy, self.output_shape(x.shape, self.window), x)
            method = FFTConv if fft and not (guarded and wild.is_wild_gradient(dy)) else Conv
            return method.backward(self._as(method), dy, cache).astype(x.dtype, copy=False)

        return Done(y.astype(x.dtype, copy=False), backward)
