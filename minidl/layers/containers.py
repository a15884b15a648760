"""Layers made of other layers."""

import contextlib
from collections.abc import Iterator
from typing import Any, overload

from ..backend import Array, array_module
from ..validation import as_floats, refuse_raw_pixels
from .base import Layer, checked_forward
from .mode import eval_mode
from .tensors import Parameter


class Sequential(Layer):
    """Layers in a row."""

    _unnamed = "layers"

    def __init__(self, *layers: Layer):
        self.layers = [_require_layer(f"layer {i}", layer) for i, layer in enumerate(layers)]

    def forward(self, x: Array) -> tuple[Array, list[Any]]:
        self.check_input(x)
        caches = []
        for position, layer in enumerate(self.layers):
            with blame(position, layer):
                x, cache = checked_forward(layer, x)
            caches.append(cache)
        return x, caches

    def backward(self, dy: Array, caches: list[Any]) -> Array:
        for position, layer, cache in reversed(self._steps(caches)):
            with blame(position, layer):
                dy = layer.backward(dy, cache)
        return dy

    def backward_params(self, dy: Array, caches: list[Any]) -> None:
        """Go back only as far as the first layer that has anything to learn."""
        if getattr(self.backward, "__qualname__", "") != "Sequential.backward":  # somebody's own must not be skipped
            return super().backward_params(dy, caches)
        first = next((position for position, layer in enumerate(self.layers) if layer.parameters()), len(self))
        for position, layer, cache in reversed(self._steps(caches)[first:]):
            with blame(position, layer):
                dy = (layer.backward_params if position == first else layer.backward)(dy, cache)

    def check_input(self, x: Array) -> None:
        """A first layer without parameters would cast raw pixels, and hide them from the layers that refuse them."""
        if getattr(x, "dtype", None) == "uint8" and self.tensors():
            refuse_raw_pixels(x)

    def _steps(self, caches: list[Any]) -> list[tuple[int, Layer, Any]]:
        if len(caches) != len(self.layers):
            raise ValueError(f"this net has {len(self.layers)} layers, but the cache is from one of {len(caches)}")
        return list(zip(range(len(caches)), self.layers, caches))

    @overload
    def __getitem__(self, index: int) -> Layer: ...
    @overload
    def __getitem__(self, index: slice) -> "Sequential": ...
    def __getitem__(self, index: int | slice) -> Layer:
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __iter__(self) -> Iterator[Layer]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)


class Residual(Layer):
    """``y = body(x) + shortcut(x)``. Without a shortcut, ``body(x) + x``."""

    def __init__(self, body: Layer, shortcut: Layer | None = None):
        self.body = _require_layer("body", body)
        self.shortcut = None if shortcut is None else _require_layer("shortcut", shortcut)

    def forward(self, x: Array) -> tuple[Array, tuple[Any, Any]]:
        with blame("body", self.body):
            y, body_cache = checked_forward(self.body, x)
        shortcut_cache = None
        if self.shortcut is not None:
            with blame("shortcut", self.shortcut):
                x, shortcut_cache = checked_forward(self.shortcut, x)
        x, y = as_floats(x), as_floats(y)
        if y.shape != x.shape:
            raise ValueError(f"the body gives shape {y.shape} but the shortcut gives {x.shape}")
        return y + x, (body_cache, shortcut_cache)

    def backward(self, dy: Array, cache: tuple[Any, Any]) -> Array:
        with blame("body", self.body):
            dx = self.body.backward(dy, cache[0])
        if self.shortcut is None:
            return dx + as_floats(dy).astype(dx.dtype, copy=False)
        with blame("shortcut", self.shortcut):
            return dx + self.shortcut.backward(dy, cache[1])


class Frozen(Layer):
    """A layer that is always in eval mode and learns nothing, but passes ``dx`` to the layers before it."""

    _trainable = False
    _unnamed = "layer"

    def __init__(self, layer: Layer):
        self.layer = _require_layer("layer", layer)

    def forward(self, x: Array) -> tuple[Array, Any]:
        with eval_mode():
            return checked_forward(self.layer, x)

    def backward(self, dy: Array, cache: Any) -> Array:
        grads = {tensor: tensor.grad for tensor in self.tensors().values() if isinstance(tensor, Parameter)}
        try:
            for parameter, grad in grads.items():
                parameter.grad = array_module(grad).zeros_like(grad)  # to be thrown away
            return self.layer.backward(dy, cache)
        finally:
            for parameter, grad in grads.items():
                parameter.grad = grad


@contextlib.contextmanager
def blame(position: int | str, layer: Layer) -> Iterator[None]:
    """Put the layer's position and name in front of any complaint from the block."""
    try:
        yield
    except (ValueError, TypeError) as error:
        error.args = (f"layer {position}, {type(layer).__name__ if layer.sublayers() else layer}: {error}",)
        raise


def _require_layer(name: str, layer: Any) -> Layer:
    if isinstance(layer, Layer):
        return layer
    hint = ""
    if isinstance(layer, type):
        hint = f": write {layer.__name__}(), with brackets"
    elif isinstance(layer, list | tuple):
        hint = ": write Sequential(*layers)"
    raise TypeError(f"{name} must be a Layer, got a {type(layer).__name__}{hint}")
