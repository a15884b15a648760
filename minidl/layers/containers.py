"""Layers that hold others: a row of them, or one that is frozen."""

import contextlib
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, overload

from ..backend import Array, array_module
from ..validation import refuse_raw_pixels
from .base import Layer, checked_forward
from .mode import evaluating
from .tensors import Parameter


class Sequential(Layer):
    """Layers in a row. Each is known by its number, or by the name that it is given."""

    _unnamed = "layers"
    _names: Sequence[str] = ()  # of all the layers, if any is named

    def __init__(self, /, *layers: Layer, **named: Layer):
        self.layers = [require_layer(f"layer {key}", layer) for key, layer in (*enumerate(layers), *named.items())]
        if named:
            self._names = [*map(str, range(len(layers))), *map(_require_name, named)]

    def forward(self, x: Array) -> tuple[Array, list[Any]]:
        self.check_input(x)
        caches = []
        for key, layer in zip(self._keys(), self.layers):
            with blame(key, layer):
                x, cache = checked_forward(layer, x)
            caches.append(cache)
        return x, caches

    def backward(self, dy: Array, caches: list[Any]) -> Array:
        for key, layer, cache in reversed(self._steps(caches)):
            with blame(key, layer):
                dy = layer.backward(dy, cache)
            if dy is None:
                return self.no_gradient_before(layer)
        return dy

    def backward_params(self, dy: Array, caches: list[Any]) -> None:
        """Go back only as far as the first layer that has anything to learn."""
        if getattr(self.backward, "__func__", None) is not _BACKWARD:  # somebody's own must not be skipped
            return super().backward_params(dy, caches)
        steps = list(itertools.dropwhile(lambda step: not step[1].parameters(), self._steps(caches)))
        while steps:
            key, layer, cache = steps.pop()
            with blame(key, layer):
                dy = (layer.backward if steps else layer.backward_params)(dy, cache)
            if dy is None and steps:
                return self.no_gradient_before(layer)

    def no_gradient_before(self, layer: Layer) -> None:
        """A ``backward`` that has only forgotten its ``return`` must not leave earlier layers untrained in silence."""
        if any(earlier.parameters() for earlier in self.layers[: self.layers.index(layer)]):
            raise TypeError(
                f"{type(layer).__name__} returned None from backward, so the layers before it cannot learn: "
                "return dx, or put those layers in Frozen"
            )

    def check_input(self, x: Array) -> None:
        """A first layer without parameters would cast raw pixels, and hide them from the layers that refuse them."""
        if getattr(x, "dtype", None) == "uint8" and self.tensors():
            refuse_raw_pixels(x)

    def _keys(self) -> Sequence[str]:
        if self._names and len(self._names) != len(self.layers):
            raise ValueError("a Sequential with names cannot grow or shrink: build a new one")
        return self._names or list(map(str, range(len(self.layers))))

    def _by_kind(self, part: slice = slice(None)) -> tuple[list[Layer], dict[str, Layer]]:
        """The numbered layers and the named ones, as the constructor takes them."""
        pairs = list(zip(self._keys(), self.layers))[part]
        numbered = [layer for key, layer in pairs if key.isdecimal()]
        return numbered, {key: layer for key, layer in pairs if not key.isdecimal()}

    def _members(self) -> dict[str, Any]:
        return super()._members() | {"": dict(zip(self._keys(), self.layers))}

    def _steps(self, caches: list[Any]) -> list[tuple[str, Layer, Any]]:
        if len(caches) != len(self.layers):
            raise ValueError(f"this net has {len(self.layers)} layers, but the cache is from one of {len(caches)}")
        return list(zip(self._keys(), self.layers, caches))

    def _position(self, index: int | str) -> int:
        if isinstance(index, str) and index not in self._keys():
            raise KeyError(f"there is no layer {index!r}, only {', '.join(self._keys())}")
        return self._keys().index(index) if isinstance(index, str) else operator.index(index)

    @overload
    def __getitem__(self, index: int | str) -> Layer: ...
    @overload
    def __getitem__(self, index: slice) -> "Sequential": ...
    def __getitem__(self, index: int | str | slice) -> Layer:
        if not isinstance(index, slice):
            return self.layers[self._position(index)]
        if (index.step or 1) < 0:  # named layers cannot stand before numbered ones
            return Sequential(*self.layers[index])
        numbered, named = self._by_kind(index)
        return Sequential(*numbered, **named)

    def __setitem__(self, index: int | str, layer: Layer) -> None:
        self.layers[self._position(index)] = require_layer(f"layer {index}", layer)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._names:  # it would be saved in that layer's place, but never run
            raise AttributeError(f'to replace a layer, write net["{name}"] = ...')
        super().__setattr__(name, value)

    def __contains__(self, item: object) -> bool:
        return item in self._names or item in self.layers

    def __iter__(self) -> Iterator[Layer]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)


_BACKWARD = Sequential.backward


class Frozen(Layer):
    """A layer that is always in eval mode and learns nothing, but passes ``dx`` to the layers before it."""

    _trainable = False
    _unnamed = "layer"

    def __init__(self, layer: Layer):
        self.layer = require_layer("layer", layer)

    def forward(self, x: Array) -> tuple[Array, Any]:
        return evaluating.call(checked_forward, self.layer, x)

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


def _require_name(name: str) -> str:
    if not name.isidentifier():
        raise ValueError(f"a layer's name must be like a variable's, got {name!r}")
    return name


def require_layer(name: str, layer: Any) -> Layer:
    if isinstance(layer, Layer):
        return layer
    hint = ""
    if isinstance(layer, type):
        hint = f": write {layer.__name__}(), with brackets"
    elif isinstance(layer, list | tuple):
        hint = ": write Sequential(*layers)"
    raise TypeError(f"{name} must be a Layer, got a {type(layer).__name__}{hint}")
