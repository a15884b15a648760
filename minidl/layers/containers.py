"""Layers made of other layers."""

from collections.abc import Callable, Iterator
from typing import Any, overload

from ..backend import Array, array_module
from ..ops.outputs import Pooling
from ..ops.pieces import elementwise
from ..ops.threads import sharing_cores
from ..validation import floating, refuse_raw_pixels
from .activations import ReLU
from .base import Layer, checked_forward
from .convolution import Conv
from .mode import eval_mode
from .pooling import MaxPool
from .tensors import Parameter

_SHARED = object()  # the cache of a layer whose work the convolution before it has done


class Sequential(Layer):
    """Layers in a row.

    A convolution may do the work of the layers after it, so the cache cannot be sliced: to go back through a slice of
    the net, go forward through that slice.
    """

    _unnamed = "layers"

    def __init__(self, *layers: Layer):
        self.layers = [_require_layer(f"layer {i}", layer) for i, layer in enumerate(layers)]

    def forward(self, x: Array) -> tuple[Array, dict[int, Any]]:
        return self._one_setup(self._forward, x, True)

    def backward(self, dy: Array, caches: dict[int, Any]) -> Array:
        return self._one_setup(self._backward_to, dy, caches, 0)

    def backward_params(self, dy: Array, caches: dict[int, Any]) -> None:
        self._one_setup(self._backward_params, dy, caches)

    def _backward_params(self, dy: Array, caches: dict[int, Any]) -> None:
        """Stop at the first layer that has anything to learn."""
        for i, layer in enumerate(self.layers):
            if layer.parameters():
                return _named(i, layer, layer.backward_params, self._backward_to(dy, caches, i + 1), caches[i])

    def _infer(self, x: Array) -> Array:
        return self._one_setup(self._forward, x, False)[0]

    def _forward(self, x: Array, keep: bool) -> tuple[Array, dict[int, Any]]:
        _refuse_raw_pixels(self, x)
        caches: dict[int, Any] = {}
        done = 0
        for i, layer in enumerate(self.layers):
            if i < done:
                caches[i] = _SHARED
            elif isinstance(layer, Conv) and (pooling := _pooling_to_share(*self.layers[i : i + 3])):
                x, caches[i] = _named(i, layer, layer._convolve, x, keep, pooling)
                if caches[i].pooled:
                    done = i + (3 if pooling.relu else 2)
            elif keep:
                x, caches[i] = _named(i, layer, checked_forward, layer, x)
            else:
                x = _named(i, layer, layer, x)
            if not keep:
                caches.clear()  # before the next layer allocates
        return x, caches

    def _backward_to(self, dy: Array, caches: dict[int, Any], first: int) -> Array:
        if len(caches) != len(self.layers):
            raise ValueError(f"this net has {len(self.layers)} layers, but the cache is from one of {len(caches)}")
        for i in reversed(range(first, len(self.layers))):
            if caches[i] is not _SHARED:
                dy = _named(i, self.layers[i], self.layers[i].backward, dy, caches[i])
        return dy

    def _one_setup(self, one_pass: Callable[..., Any], x: Array, *args: Any) -> Any:
        """Set the threads up once a pass, not once a layer. A user's layer runs under the user's own settings."""
        return sharing_cores(x, lambda: one_pass(x, *args)) if all_built_in(self) else one_pass(x, *args)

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
        y, body_cache = _named("body", self.body, checked_forward, self.body, x)
        shortcut_cache = None
        if self.shortcut is not None:
            x, shortcut_cache = _named("shortcut", self.shortcut, checked_forward, self.shortcut, x)
        return _join(y, x), (body_cache, shortcut_cache)

    def backward(self, dy: Array, cache: tuple[Any, Any]) -> Array:
        dx = _named("body", self.body, self.body.backward, dy, cache[0])
        if self.shortcut is None:
            return _join(dx, floating(dy).astype(dx.dtype, copy=False))
        return _join(dx, _named("shortcut", self.shortcut, self.shortcut.backward, dy, cache[1]))

    def backward_params(self, dy: Array, cache: tuple[Any, Any]) -> None:
        _named("body", self.body, self.body.backward_params, dy, cache[0])
        if self.shortcut is not None:
            _named("shortcut", self.shortcut, self.shortcut.backward_params, dy, cache[1])

    def _infer(self, x: Array) -> Array:
        y = _named("body", self.body, self.body, x)
        return _join(y, x if self.shortcut is None else _named("shortcut", self.shortcut, self.shortcut, x))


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

    def _infer(self, x: Array) -> Array:
        return self.layer(x)


def all_built_in(layer: Layer) -> bool:
    """Whether a layer, and every layer in it, is one of minidl's own."""
    if not type(layer).__module__.startswith("minidl."):
        return False
    members = layer.layers if isinstance(layer, Sequential) else vars(layer).values()
    return all(all_built_in(member) for member in members if isinstance(member, Layer))


def _pooling_to_share(conv: Layer, *after: Layer) -> Pooling | None:
    """A convolution can do the MaxPool after it, and a ReLU on either side of that, piece by piece in the cache."""
    kinds = [None if _patched(layer) else type(layer) for layer in after]
    relu = kinds in ([MaxPool, ReLU], [ReLU, MaxPool])
    if not (relu or kinds[:1] == [MaxPool]) or not all_built_in(conv) or _patched(conv):
        return None
    size = next(layer for layer in after if isinstance(layer, MaxPool)).block_size()
    return Pooling(size, relu) if size else None


def _patched(layer: Layer) -> bool:
    """Whether somebody, such as ``tracing``, has given this one object a method of its own."""
    return "forward" in vars(layer) or "backward" in vars(layer)


def _refuse_raw_pixels(net: Layer, x: Array) -> None:
    """A first layer without parameters would cast them, and hide them from the layers that refuse them."""
    if getattr(x, "dtype", None) == "uint8" and net.tensors():
        refuse_raw_pixels(x)


def _require_layer(name: str, layer: Any) -> Layer:
    if isinstance(layer, Layer):
        return layer
    hint = ""
    if isinstance(layer, type):
        hint = f": write {layer.__name__}(), with brackets"
    elif isinstance(layer, list | tuple):
        hint = ": write Sequential(*layers)"
    raise TypeError(f"{name} must be a Layer, got a {type(layer).__name__}{hint}")


def _named(position: int | str, layer: Layer, function: Callable[..., Any], *args: Any) -> Any:
    """Call ``function``, and put the layer's position and name in front of any complaint."""
    try:
        return function(*args)
    except (ValueError, TypeError) as error:
        error.args = (f"layer {position}, {type(layer).__name__ if layer._descendants() else layer}: {error}",)
        raise


def _join(a: Array, b: Array) -> Array:
    a, b = floating(a), floating(b)
    if a.shape != b.shape:
        raise ValueError(f"the body gives shape {a.shape} but the shortcut gives {b.shape}")
    return elementwise(array_module(a).add, a, b) if a.dtype == b.dtype else a + b
