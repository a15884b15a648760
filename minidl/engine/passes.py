"""One batch's way through a net: each layer runs its stand-in if it has one, and otherwise its own code."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import errors
from ..backend import Array, array_module, device_for
from ..devices import on_its_device
from ..layers import activations, affine, convolution, fourier, normalisation, pooling, scaling, shapes, transposed
from ..layers.base import Layer, checked_forward
from ..layers.branches import Concat, Residual, ResNetBlock, summed_gradients
from ..layers.containers import Sequential
from ..layers.frozen import Frozen
from ..layers.mode import evaluating
from ..layers.tensors import checked_dy
from ..validation import as_floats
from . import convolving, gpu, normalising, stand_ins
from .auto import AutoConv
from .originals import has_own_methods, is_unchanged, look_again
from .stand_ins import Done, Purpose, as_cache, checked_cache, is_next
from .switch import in_large_job, is_off, native, suits

METHODS: dict[type, str] = {convolution.Conv: "direct", fourier.FFTConv: "fft", AutoConv: "auto"}
STAND_INS: dict[type, Callable[..., Done | None]] = {
    **{kind: functools.partial(convolving.convolution, method) for kind, method in METHODS.items()},
    activations.GELU: stand_ins.gelu,
    activations.ReLU: stand_ins.relu,
    affine.Affine: stand_ins.affine,
    normalisation.BatchNorm: normalising.batch_norm,
    normalisation.LayerNorm: normalising.layer_norm,
    pooling.AvgPool: stand_ins.pool,
    pooling.GlobalAvgPool: stand_ins.global_pool,
    pooling.MaxPool: stand_ins.pool,
    scaling.Scale: normalising.scale,
    shapes.Flatten: stand_ins.flatten,
    transposed.ConvTranspose: convolving.transposed_convolution,
}
GPU_STAND_INS: dict[type, Callable[..., Done | None]] = {
    **{kind: functools.partial(gpu.convolution, method) for kind, method in METHODS.items()},
    affine.Affine: gpu.affine,
    normalisation.BatchNorm: gpu.batch_norm,
    pooling.MaxPool: gpu.max_pool,
}
WEIGHTED = {*METHODS, affine.Affine}
KNOWN = {*STAND_INS, Concat, Frozen, Residual, ResNetBlock, Sequential}


class Wrapper(Layer):
    """A layer that holds a ``net``, and whose cache is a function that does the backward pass."""

    _unnamed = "net"

    def __init__(self, net: Layer):
        self.net = net

    @on_its_device
    def backward(self, dy: Array, cache: Any) -> Array:
        return checked_cache(cache, self.net)(dy, True)


def uncompiled(net: Any) -> Layer:
    """A user's subclass of a compiled net runs its own code, like any other layer of theirs."""
    ours = isinstance(net, Wrapper) and type(net).__module__.startswith(__package__)
    return net.net if ours and not has_own_methods(net) else net


def is_as_written(layer: Layer) -> bool:
    """False for a user's layer, a subclass, and a layer whose code has been edited or replaced."""
    kind: type = type(layer)
    return kind in KNOWN and is_unchanged(kind) and not has_own_methods(layer)


def stood_in_for(layer: Any) -> list[Layer]:
    layer = uncompiled(layer)
    if not is_as_written(layer):
        return []
    members = getattr(layer, "layers", None) or getattr(layer, "branches", None) or vars(layer).values()
    inner = [each for member in members if isinstance(member, Layer) for each in stood_in_for(member)]
    return [layer] if type(layer) in STAND_INS else inner


class Pass:
    """Even where the engine declines, inference drops each cache as it goes."""

    def __init__(self, purpose: Purpose):
        look_again()
        self.purpose, self.wanted = purpose, in_large_job() or not purpose.may_decline

    def takes(self, x: Array) -> bool:
        return self.wanted and suits(x) and x.ndim > 1 and not is_off() and native() is not None

    def run(self, layer: Any, x: Array, following: Sequence[Layer | None] = ()) -> Done:
        layer = uncompiled(layer)
        return self._run(layer, is_as_written(layer), x, following)

    def _run(self, layer: Any, ours: bool, x: Array, following: Sequence[Layer | None]) -> Done:
        """``following`` is the next layers in the row, with ``None`` for any that must run its own code."""
        kind: Any = type(layer) if ours else None
        if kind is Sequential:
            return self._row(layer, x)
        if kind is Residual:
            return self._residual(layer, x, following)
        if kind is ResNetBlock:
            return self._resnet_block(layer, x)
        if kind is Concat:
            return self._concat(layer, x)
        if kind is Frozen:
            inner = evaluating.call(self.run, layer.layer, x)
            frozen, cache = Frozen(Wrapper(layer.layer)), as_cache(inner, layer.layer)[1]
            return Done(inner.y, lambda dy, need_dx: frozen.backward(dy, cache))
        if kind in WEIGHTED and type(x) is np.ndarray and x.dtype.kind == "i" and suits(layer.weight.value):
            x = x.astype(np.float32)  # as the layer itself would
        if kind in STAND_INS and self.takes(x) and (done := STAND_INS[kind](layer, x, following, self.purpose)):
            return done
        if kind in GPU_STAND_INS and gpu.suits(x) and x.ndim > 1:
            with x.device:  # a user's layer may have moved x to another GPU
                if done := GPU_STAND_INS[kind](layer, x, following, self.purpose):
                    return done._replace(backward=functools.partial(_on_device_of_dy, done.backward))
        with device_for(x):
            y, cache = checked_forward(layer, x)

        def backward(dy: Array, need_dx: bool) -> Array:
            with device_for(dy):
                return (layer.backward if need_dx else layer.backward_params)(dy, cache)

        return Done(y, backward)

    def _row(self, net: Sequential, x: Array) -> Done:
        if getattr(x, "dtype", None) == "uint8" and net.tensors():
            raise errors.raw_pixels(x)
        layers, labels = list(map(uncompiled, net.layers)), net._keys()
        ours = [layer if is_as_written(layer) else None for layer in layers]
        position, steps = 0, []
        while position < len(layers):
            layer, following = layers[position], ours[position + 1 : position + 3]
            x, back, count = _blaming(
                labels[position], layer, self._run, layer, ours[position] is not None, x, following
            )
            if self.purpose.training:
                steps.append((position, back))
            position, back = position + count, None

        def backward(dy: Array, need_dx: bool) -> Array:
            learning = (
                i for i, layer in enumerate(layers) if (ours[i] and type(layer) in WEIGHTED) or layer.parameters()
            )
            first = -1 if need_dx else next(learning, len(layers))
            for position, back in reversed(steps):
                if position >= first:
                    dy = _blaming(labels[position], layers[position], back, dy, position != first)
                    if dy is None and position != first:
                        return net.check_stop(position)
            return dy

        return Done(x, backward)

    def _concat(self, layer: Concat, x: Array) -> Done:
        dones = [_blaming(i, branch, self.run, branch, x) for i, branch in enumerate(layer.branches)]
        y, edges = layer.join([done.y for done in dones])
        backs = [done.backward for done in dones]

        def backward(dy: Array, need_dx: bool) -> Array:
            parts = layer.split(checked_dy(dy, y.shape, y), edges)
            return summed_gradients(
                [_blaming(i, layer.branches[i], back, parts[i], True) for i, back in enumerate(backs)]
            )

        return Done(y, backward)

    def _resnet_block(self, layer: ResNetBlock, x: Array) -> Done:
        y, back, count = self._residual(layer, x, [activations.ReLU()])
        if count == 2:
            return Done(y, back)
        y = array_module(y).maximum(y, 0)
        return Done(y, lambda dy, need_dx: back(checked_dy(dy, y.shape, y) * (y > 0), need_dx))

    def _residual(self, layer: Residual, x: Array, following: Sequence[Layer | None]) -> Done:
        body = _blaming("body", layer.body, self.run, layer.body, x)
        skip = Done(x, lambda dy, need_dx: dy)
        if layer.shortcut is not None:
            skip = _blaming("shortcut", layer.shortcut, self.run, layer.shortcut, x)
        a, b = layer.terms(body.y, skip.y)
        fast = self.takes(a) and suits(b)
        relu = fast and is_next(following, activations.ReLU)
        added = stand_ins.add(a, b, relu) if fast else Done(a + b, lambda dy, need_dx: dy)
        add_back, body_back, skip_back = added.backward, body.backward, skip.backward

        def backward(dy: Array, need_dx: bool) -> Array:
            dy = add_back(dy, True)
            dx = _blaming("body", layer.body, body_back, dy, True)
            if layer.shortcut is None:
                other: Array = None if dx is None else as_floats(dy).astype(dx.dtype, copy=False)
            else:
                other = _blaming("shortcut", layer.shortcut, skip_back, dy, True)
            both_suit = fast and suits(dx) and suits(other) and dx.shape == other.shape
            return stand_ins.add(dx, other, relu=False).y if both_suit else summed_gradients([dx, other])

        return Done(added.y, backward, 1 + relu)


@on_its_device
def _on_device_of_dy(backward: Callable[[Array, bool], Array], dy: Array, need_dx: bool) -> Array:
    return backward(dy, need_dx)


def _blaming(position: int | str, layer: Layer, function: Callable[..., Any], *arguments: Any) -> Any:
    """Name the layer in any error."""
    try:
        return function(*arguments)
    except (ValueError, TypeError) as error:
        errors.blame(error, position, layer)
        raise
