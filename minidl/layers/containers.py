"""Layers made of other layers."""

import contextlib
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, overload

from ..backend import Array, array_module
from ..validation import as_floats, refuse_raw_pixels
from .base import Layer, checked_forward
from .mode import eval_mode
from .tensors import Parameter, checked_dy


class Sequential(Layer):
    """Layers in a row. Each is known by its number, or by the name that it is given."""

    _unnamed = "layers"
    _names: Sequence[str] = ()  # of all the layers, if any is named

    def __init__(self, /, *layers: Layer, **named: Layer):
        self.layers = [_require_layer(f"layer {key}", layer) for key, layer in (*enumerate(layers), *named.items())]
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
        if getattr(self.backward, "__qualname__", "") != "Sequential.backward":  # somebody's own must not be skipped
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
        self.layers[self._position(index)] = _require_layer(f"layer {index}", layer)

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


class Concat(Layer):
    """Give ``x`` to each branch, and join their outputs along the channels."""

    _unnamed = "branches"

    def __init__(self, *branches: Layer):
        if not branches:
            raise ValueError("Concat needs at least one branch")
        self.branches = [_require_layer(f"branch {i}", branch) for i, branch in enumerate(branches)]

    def forward(self, x: Array) -> tuple[Array, tuple[Array, list[int], list[Any]]]:
        outputs, caches = [], []
        for position, branch in enumerate(self.branches):
            with blame(position, branch):
                y, cache = checked_forward(branch, x)
            outputs.append(y)
            caches.append(cache)
        y, edges = self.join(outputs)
        return y, (y, edges, caches)

    def backward(self, dy: Array, cache: tuple[Array, list[int], list[Any]]) -> Array:
        y, edges, caches = cache
        gradients = []
        for position, part in enumerate(self.split(checked_dy(dy, y.shape, y), edges)):
            with blame(position, self.branches[position]):
                gradients.append(self.branches[position].backward(part, caches[position]))
        return summed_gradients(gradients)

    def join(self, outputs: list[Array]) -> tuple[Array, list[int]]:
        """Also gives the channels at which each branch's output starts and ends."""
        outputs = [as_floats(y) for y in outputs]
        if outputs[0].ndim < 2 or len({(y.ndim, len(y), *y.shape[2:]) for y in outputs}) > 1:
            shapes = ", ".join(str(y.shape) for y in outputs)
            raise ValueError(f"the branches' outputs may differ only in their channels, but have shapes {shapes}")
        edges = list(itertools.accumulate((y.shape[1] for y in outputs), initial=0))
        return array_module(outputs[0]).concatenate(outputs, axis=1), edges

    def split(self, dy: Array, edges: list[int]) -> list[Array]:
        return [dy[:, start:end] for start, end in itertools.pairwise(edges)]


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
        y, x = self.terms(y, x)
        return y + x, (body_cache, shortcut_cache)

    def backward(self, dy: Array, cache: tuple[Any, Any]) -> Array:
        with blame("body", self.body):
            dx = self.body.backward(dy, cache[0])
        if self.shortcut is None:
            return None if dx is None else dx + as_floats(dy).astype(dx.dtype, copy=False)
        with blame("shortcut", self.shortcut):
            return summed_gradients([dx, self.shortcut.backward(dy, cache[1])])

    def terms(self, body: Array, shortcut: Array) -> tuple[Array, Array]:
        """The two outputs, checked so that their sum cannot broadcast."""
        body, shortcut = as_floats(body), as_floats(shortcut)
        if body.shape != shortcut.shape:
            raise ValueError(f"the body gives shape {body.shape} but the shortcut gives {shortcut.shape}")
        return body, shortcut


class ResNetBlock(Residual):
    """A ``Residual`` and a ReLU, with torchvision's state names: the body's own, and ``downsample``."""

    def __init__(self, body: Layer, shortcut: Layer | None = None):
        super().__init__(body, shortcut)
        if any(name.split(".")[0] == "downsample" for name in body.tensors()):
            raise ValueError("the body cannot hold a layer called downsample, which is the shortcut's name")

    def forward(self, x: Array) -> tuple[Array, tuple[Any, Any]]:
        summed, cache = super().forward(x)
        y = array_module(summed).maximum(summed, 0)
        return y, (y, cache)

    def backward(self, dy: Array, cache: tuple[Any, Any]) -> Array:
        y, inner = cache
        return super().backward(checked_dy(dy, y.shape, y) * (y > 0), inner)

    def _members(self) -> dict[str, Any]:
        return {{"body": "", "shortcut": "downsample"}.get(name, name): item for name, item in vars(self).items()}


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


def summed_gradients(gradients: list[Array]) -> Array:
    """Of an input that went several ways. It has none if any of them looked it up."""
    return None if any(dx is None for dx in gradients) else sum(gradients[1:], gradients[0])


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


def _require_layer(name: str, layer: Any) -> Layer:
    if isinstance(layer, Layer):
        return layer
    hint = ""
    if isinstance(layer, type):
        hint = f": write {layer.__name__}(), with brackets"
    elif isinstance(layer, list | tuple):
        hint = ": write Sequential(*layers)"
    raise TypeError(f"{name} must be a Layer, got a {type(layer).__name__}{hint}")
