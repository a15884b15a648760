"""The bookkeeping of a ``Sequential``: its layers' numbers and names, indexing and slicing."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any, overload

from .. import errors
from .base import Layer


class LayerList(Layer):
    """Each layer is known by its number, or by the name that it is given."""

    _unnamed = "layers"
    _names: Sequence[str] = ()  # of all the layers, if any is named

    def __init__(self, /, *layers: Layer, **named: Layer):
        self.layers = [require_layer(f"layer {key}", layer) for key, layer in (*enumerate(layers), *named.items())]
        if named:
            self._names = [*map(str, range(len(layers))), *map(_require_name, named)]

    def _slice(self, /, *layers: Layer, **named: Layer) -> Layer:
        raise NotImplementedError

    def check_stop(self, position: int) -> None:
        """A ``backward`` that has only forgotten its ``return`` must not leave earlier layers untrained in silence."""
        if any(earlier.parameters() for earlier in self.layers[:position]):
            raise errors.no_gradient(self.layers[position])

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

    def _position(self, index: int | str) -> int:
        if isinstance(index, str) and index not in self._keys():
            raise KeyError(f"there is no layer {index!r}, only {', '.join(self._keys())}")
        return self._keys().index(index) if isinstance(index, str) else operator.index(index)

    @overload
    def __getitem__(self, index: int | str) -> Layer: ...
    @overload
    def __getitem__(self, index: slice) -> Any: ...
    def __getitem__(self, index: int | str | slice) -> Layer:
        if not isinstance(index, slice):
            return self.layers[self._position(index)]
        if (index.step or 1) < 0:  # named layers cannot stand before numbered ones
            return self._slice(*self.layers[index])
        numbered, named = self._by_kind(index)
        return self._slice(*numbered, **named)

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
