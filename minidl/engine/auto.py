"""``AutoConv``, and what ``conv2d`` does by default: the quickest way that is right."""

from typing import Any

from ..backend import Array
from ..layers import Conv, FFTConv
from ..layers.tensors import Shape, checked_dy, checked_x
from . import outliers, policy
from .formula import FLOAT
from .geometry import MANY_WINDOWS, windows_per_pixel
from .nodes import Context, Node, Result, as_cache, checked_cache
from .originals import is_original
from .plan import spec_of

# Among the plain methods, FFTs win from fewer than MANY_WINDOWS if each transform is shared by
# many samples, channels and filters.
SOME_WINDOWS, WELL_SHARED = 25, 16


class AutoConv(Conv):
    """``Conv`` or ``FFTConv``, whichever should be quicker for the input's shape, in the engine if it takes the case.

    As with ``Conv``, a NaN or a huge value reaches only the windows that hold it.
    """

    def forward(self, x: Array) -> tuple[Array, Any]:
        x = checked_x(x, self.weight)
        node = self.node_for(x, len(x) if x.ndim else 0)
        return as_cache((node and node.run(Context(), x)) or self._plain(x), self)

    def backward(self, dy: Array, cache: Any) -> Array:
        return checked_cache(cache, self)(dy, True)

    def method_for(self, x: Array, batch_size: int) -> str:
        node = self.node_for(x, batch_size)
        return node.method if node else self._plain_method((batch_size, *x.shape[1:]))

    def node_for(self, x: Array, batch_size: int) -> Node | None:
        """For a batch of samples like ``x``, if the engine takes the case."""
        (device, dtype, _), shape = spec_of(x), (batch_size, *x.shape[1:])
        usable = dtype == self.weight.value.dtype == FLOAT and 0 not in shape and policy.allows(device, self, shape)
        backend = usable and is_original(FFTConv) and policy.backend(device)  # FFTConv builds on Conv
        return backend.NODES[AutoConv](self, [shape], ()) if backend else None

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

    def _plain(self, x: Array) -> Result:
        """Both plain methods have the same cache, so im2col can always take over."""
        fft, guarded = self._plain_method(x.shape) == "fft", not outliers.must_not_wait(x)
        dtype = outliers.transform_type(x, signal=x.ndim == 3) if fft and guarded else x.dtype
        fft = fft and dtype is not None
        kind = FFTConv if fft else Conv
        y, cache = kind.forward(self._as(kind), x.astype(dtype, copy=False) if fft else x)

        def backward(dy: Array, need_dx: bool) -> Array:
            dy = checked_dy(dy, self.output_shape(x.shape, self.window), x)
            method = FFTConv if fft and not (guarded and outliers.has_outlier_gradient(dy)) else Conv
            return method.backward(self._as(method), dy, cache).astype(x.dtype, copy=False)

        return Result(y.astype(x.dtype, copy=False), backward)


METHODS = {Conv: "direct", FFTConv: "fft", AutoConv: "auto"}
