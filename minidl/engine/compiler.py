"""``compile``: a net whose layers the engine stands in for."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..backend import Array
from ..devices import on_its_device
from ..layers.activations import ReLU
from ..layers.base import Layer
from ..layers.convolution import Conv
from ..layers.description import table
from ..layers.fourier import FFTConv
from ..layers.mode import evaluating
from ..layers.tracing import Visit, trace_sample
from . import convolving, gpu, stand_ins
from .auto import AutoConv
from .originals import has_own_methods
from .passes import (
    GPU_STAND_INS,
    METHODS,
    STAND_INS,
    Pass,
    Wrapper,
    is_as_written,
    stood_in_for,
    uncompiled,
)
from .stand_ins import Purpose, as_cache, checked_cache
from .switch import switched_off

PLAIN_NAMES = {Conv: "im2col", FFTConv: "fft"}


def compile(net: Layer) -> "Compiled":
    """A layer that computes what ``net`` does, sooner, with the same parameters and buffers. ``net`` is untouched."""
    if not isinstance(net, Layer):
        raise TypeError(f"compile needs a Layer, got a {type(net).__name__}")
    return Compiled(uncompiled(net))


def for_steps(net: Layer) -> "Compiled":
    """``compile(net)`` for a loop in which each ``backward`` comes before the next update, so no weight is copied."""
    compiled = compile(net)
    compiled._purpose = Purpose(backward_first=True, may_decline=True)
    return compiled


def predictor(net: Layer) -> Callable[[Array], Array]:
    """``compile(net)`` for many batches of inference. It prepares the weights once, so they must not change."""
    return functools.partial(_infer, uncompiled(net), prepared={})


@on_its_device
def _infer(net: Layer, x: Array, prepared: dict[Any, Any] | None = None) -> Array:
    one_pass = Pass(Purpose(False, prepared, may_decline=prepared is not None))
    return evaluating.call(one_pass.run, net, x).y if is_as_written(net) else net(x)


def _of_the_net(name: str) -> Any:
    return property(lambda self: getattr(self.net, name), lambda self, value: setattr(self.net, name, value))


class Compiled(Wrapper):
    """It picks the stand-ins anew for each pass, so it follows any change to ``net``."""

    classes, input_shape, notes = map(_of_the_net, ("classes", "input_shape", "notes"))
    _purpose = Purpose()

    @on_its_device
    def forward(self, x: Array) -> tuple[Array, Any]:
        return as_cache(Pass(self._purpose).run(self.net, x), self.net)

    @on_its_device
    def backward_params(self, dy: Array, cache: Any) -> None:
        if getattr(self.backward, "__func__", None) is not Wrapper.backward:
            return super().backward_params(dy, cache)
        checked_cache(cache, self.net)(dy, False)

    def __call__(self, x: Array) -> Array:
        return super().__call__(x) if has_own_methods(self) else _infer(self.net, x)

    def __getitem__(self, index: int | str | slice) -> Layer:
        """The net's own layers, which are plain."""
        return self.net[index]  # type: ignore[index]

    def __setitem__(self, index: int | str, layer: Layer) -> None:
        self.net[index] = layer  # type: ignore[index]

    def summary(self, input_shape: Sequence[int], *, batch_size: int = 64) -> str:
        """The net's table, whose last column says what runs in the engine and what runs plain."""
        with switched_off():
            net, visits = trace_sample(self.net, input_shape)
        roots = [net, *(layer for _, layer in net.sublayers() if isinstance(layer, Compiled))]
        engine = Pass(Purpose())
        reached = {id(layer) for root in roots for layer in stood_in_for(root)}

        places: list[str] = ["plain"]

        def where(visit: Visit) -> str:
            layer, x = visit.layer, visit.x
            kind, after_engine, side = type(layer), places[-1] != "plain", gpu if gpu.suits(x) else convolving
            if side is gpu:
                taken = kind in GPU_STAND_INS or (kind is ReLU and after_engine)
            else:
                taken = kind in STAND_INS and engine.takes(x) and stand_ins.takes(layer, x, after_engine)
            taken = taken and id(layer) in reached
            method = layer.method_for(x, batch_size) if isinstance(layer, AutoConv) else PLAIN_NAMES.get(kind)
            chosen = layer.engine_method(x, batch_size) if isinstance(layer, AutoConv) else None
            if taken and kind in METHODS:
                chosen = side.method_for(layer, (batch_size, *x.shape[1:]), METHODS[kind])
            places.append("engine" if chosen or (taken and not method) else "plain")
            return places[-1] + (f", {chosen or method}" if method else "")

        return table(net, visits, where)

    def __repr__(self) -> str:
        return f"compile({self.net!r})"
