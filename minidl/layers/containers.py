"""``Sequential``: a loop forward over some layers, and a loop back."""

from typing import Any

from .. import errors
from ..backend import Array
from .base import Layer, checked_forward, running
from .layer_list import LayerList


class Sequential(LayerList):
    """Layers in a row, as in ``Sequential(Affine(4, 8), ReLU(), head=Affine(8, 2))``."""

    def forward(self, x: Array) -> tuple[Array, list[Any]]:
        if getattr(x, "dtype", None) == "uint8" and self.tensors():  # a first layer could cast it, and so hide it
            raise errors.raw_pixels(x)
        caches = []
        for position, layer in enumerate(self.layers):
            with running(self._key(position), layer, x):
                x, cache = checked_forward(layer, x)
            caches.append(cache)
        return x, caches

    def backward(self, dy: Array, caches: list[Any]) -> Array:
        return self._back_to(0, dy, caches)

    def backward_params(self, dy: Array, caches: list[Any]) -> None:
        """Go back only as far as the first layer that has anything to learn."""
        if getattr(self.backward, "__func__", None) is not _BACKWARD:  # somebody's own must not be skipped
            return super().backward_params(dy, caches)
        first = next((position for position, layer in enumerate(self.layers) if layer.parameters()), None)
        if first is not None:
            dy = self._back_to(first + 1, dy, caches)
            with running(self._key(first), self.layers[first], dy):
                self.layers[first].backward_params(dy, caches[first])

    def _back_to(self, first: int, dy: Array, caches: list[Any]) -> Array:
        if len(caches) != len(self.layers):
            raise ValueError(f"this net has {len(self.layers)} layers, but the cache is from one of {len(caches)}")
        for position in reversed(range(first, len(self.layers))):
            with running(self._key(position), self.layers[position], dy):
                dy = self.layers[position].backward(dy, caches[position])
            if dy is None:
                return self.check_stop(position)
        return dy

    def _key(self, position: int) -> int | str:
        return self._keys()[position] if self._names else position

    def _slice(self, /, *layers: Layer, **named: Layer) -> "Sequential":
        return Sequential(*layers, **named)


_BACKWARD = Sequential.backward
