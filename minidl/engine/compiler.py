"""``compile``: which of a net's layers the engine stands in for."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..backend import Array
from ..layers import activations, affine, containers, convolution, fourier, normalisation, pooling, shapes, spectral
from ..layers.base import Layer, checked_forward
from ..layers.description import table
from ..layers.tracing import Visit
from . import layers
from .auto import AutoConv
from .switch import declines
from .tuned.outputs import Pooling
from .tuned.threads import sharing_cores

METHODS: dict[type, str] = {convolution.Conv: "im2col", fourier.FFTConv: "fft", AutoConv: "auto"}
STAND_INS: dict[type, type[layers.Fast]] = {
    activations.ReLU: layers.FastReLU,
    affine.Affine: layers.FastAffine,
    normalisation.BatchNorm: layers.FastBatchNorm,
    pooling.AvgPool: layers.FastAvgPool,
    pooling.MaxPool: layers.FastMaxPool,
}
_PASSES = ("forward", "backward", "backward_params", "__call__")
_AS_WRITTEN = {
    kind: [getattr(kind, name) for name in _PASSES]
    for module in (activations, containers, pooling, shapes, spectral)
    for kind in (*vars(module).values(), *METHODS, *STAND_INS)
    if isinstance(kind, type) and issubclass(kind, Layer)
}


def compile(net: Layer) -> "Compiled":
    """A layer that computes what ``net`` does, sooner, with the same parameters and buffers. ``net`` is untouched."""
    if not isinstance(net, Layer):
        raise TypeError(f"compile needs a Layer, got a {type(net).__name__}")
    return Compiled(uncompiled(net))


def uncompiled(net: Layer) -> Layer:
    return net.net if type(net) is Compiled and not _has_own_methods(net) else net


def _of_the_net(name: str) -> Any:
    return property(lambda self: getattr(self.net, name), lambda self, value: setattr(self.net, name, value))


class Compiled(Layer):
    """It picks the stand-ins anew for each pass, so it follows any change to ``net``."""

    _unnamed = "net"
    classes, input_shape, notes = map(_of_the_net, ("classes", "input_shape", "notes"))

    def __init__(self, net: Layer):
        self.net = net

    def forward(self, x: Array) -> tuple[Array, tuple[Callable[[], Layer], Any]]:
        twin = self.net if declines(x) else _stand_in(self.net, keep=True)
        y, cache = self._run(lambda: checked_forward(twin, x), x)
        return y, (lambda: twin, cache)  # behind a function, so that copying the cache cannot copy the weights

    def backward(self, dy: Array, cache: tuple[Callable[[], Layer], Any]) -> Array:
        return self._run(lambda: cache[0]().backward(dy, cache[1]), dy)

    def backward_params(self, dy: Array, cache: tuple[Callable[[], Layer], Any]) -> None:
        if _has_own_methods(self):
            return super().backward_params(dy, cache)
        self._run(lambda: cache[0]().backward_params(dy, cache[1]), dy)

    def __call__(self, x: Array) -> Array:
        if _has_own_methods(self):
            return super().__call__(x)
        twin = _stand_in(self.net, keep=False, containers_only=declines(x))
        return self._run(lambda: twin(x), x)

    def __getitem__(self, index: int | slice) -> Layer:
        """The net's own layers, which are plain."""
        return self.net[index]  # type: ignore[index]

    def _run(self, one_pass: Callable[[], Any], like: Array) -> Any:
        """Set the threads up once a pass, not once a layer. A user's layer runs under the user's own settings."""
        return sharing_cores(one_pass) if runs_on_any_thread(self.net, like) else one_pass()

    def summary(self, input_shape: Sequence[int], *, batch_size: int = 64) -> str:
        """The net's table, whose last column says what runs in the engine and what runs plain."""
        net, visits = self.net.trace_sample(input_shape)
        inner = [layer for _, layer in net.sublayers() if isinstance(layer, Compiled)]
        in_engine = {each for layer in (net, *inner) for each in _stood_in_for(_stand_in(layer, keep=True))}

        def where(visit: Visit) -> str:
            taken = id(visit.layer) in in_engine or (isinstance(visit.layer, AutoConv) and visit.x.ndim == 4)
            method = visit.layer.method_for(visit.x, batch_size) or METHODS.get(type(visit.layer))
            return ("engine" if taken and not declines(visit.x) else "plain") + (f", {method}" if method else "")

        return table(net, visits, where)

    def __repr__(self) -> str:
        return f"compile({self.net!r})"


def runs_on_any_thread(net: Layer, x: Array) -> bool:
    """Whether the engine takes ``x``, and every layer is one of ours, as we wrote it."""
    return not declines(x) and _all_as_written(net)


def _all_as_written(layer: Layer) -> bool:
    layer = uncompiled(layer)
    members = layer.layers if isinstance(layer, containers.Sequential) else vars(layer).values()
    return _is_as_written(layer) and all(_all_as_written(member) for member in members if isinstance(member, Layer))


def _is_as_written(layer: Layer) -> bool:
    """False for a user's layer, a subclass, and a layer with a method replaced on the object or on its class."""
    kind = type(layer)
    return _AS_WRITTEN.get(kind) == [getattr(kind, name) for name in _PASSES] and not _has_own_methods(layer)


def _has_own_methods(layer: Layer) -> bool:
    return any(callable(getattr(type(layer), name, None)) for name in vars(layer))


def _stand_in(layer: Any, keep: bool, containers_only: bool = False) -> Layer:
    """The engine's layer for this one; or the layer itself, if there is none."""
    layer = uncompiled(layer)
    kind = type(layer)
    if not _is_as_written(layer) or (hasattr(kind, "window") and len(layer.window.axes) != 2):
        return layer
    inner = functools.partial(_stand_in, keep=keep, containers_only=containers_only)
    if kind is containers.Sequential:
        return (kind if keep else Sequential)(*_share_pooling(list(map(inner, layer))))
    if kind is containers.Residual:
        return kind(inner(layer.body), None if layer.shortcut is None else inner(layer.shortcut))
    if kind is containers.Frozen:
        return kind(inner(layer.layer))
    if containers_only:  # which still spares inference the caches
        return layer
    if kind in METHODS:
        return layers.FastConv(layer, METHODS[kind], keep)
    return STAND_INS[kind](layer, keep) if kind in STAND_INS else layer


def _share_pooling(row: list[Any]) -> list[Layer]:
    """A convolution can do the MaxPool after it, and a ReLU on either side of that, piece by piece in the cache."""
    pool, relu = layers.FastMaxPool, layers.FastReLU
    for i, conv in enumerate(row):
        after = [type(layer) for layer in row[i + 1 : i + 3]]
        count = 2 if after in ([pool, relu], [relu, pool]) else after[:1] == [pool]
        if isinstance(conv, layers.FastConv) and count:
            window = row[i + 1 + after.index(pool)].layer.window
            if window.stride == window.kernel and window.padding == [(0, 0), (0, 0)]:
                conv.pooling = Pooling(window.kernel, relu=count == 2)
                row[i + 1 : i + 1 + count] = [layers.UnlessPooled(layer, conv) for layer in row[i + 1 : i + 1 + count]]
    return row


def _stood_in_for(twin: Layer) -> list[int]:
    return [id(layer.layer) for _, layer in [("", twin), *twin.sublayers()] if isinstance(layer, layers.Fast)]


class Sequential(containers.Sequential):
    """For inference: each layer's cache is dropped before the next layer runs. Errors show the class's name."""

    def forward(self, x: Array) -> tuple[Array, list[Any]]:
        self.check_input(x)
        for position, layer in enumerate(self.layers):
            with containers.blame(position, layer):
                x = checked_forward(layer, x)[0]
        return x, []
