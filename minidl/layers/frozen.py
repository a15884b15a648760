"""A layer that stays as it is."""

from collections.abc import Callable
from typing import Any

from ..backend import Array, array_module
from .base import Layer, checked_forward
from .layer_list import require_layer
from .mode import evaluating
from .tensors import Parameter


class Frozen(Layer):
    """A layer that is always in eval mode and learns nothing, but passes ``dx`` to the layers before it."""

    _trainable = False
    _unnamed = "layer"

    def __init__(self, layer: Layer):
        self.layer = require_layer("layer", layer)

    def forward(self, x: Array) -> tuple[Array, Any]:
        return evaluating.call(checked_forward, self.layer, x)

    def backward(self, dy: Array, cache: Any) -> Array:
        return without_learning(self.layer, self.layer.backward, dy, cache)


def without_learning(layer: Layer, backward: Callable[..., Array], *arguments: Any) -> Array:
    """Call ``backward``, and throw away what it adds to the layer's gradients."""
    grads = {tensor: tensor.grad for tensor in layer.tensors().values() if isinstance(tensor, Parameter)}
    try:
        for parameter, grad in grads.items():
            parameter.grad = array_module(grad).zeros_like(grad)
        return backward(*arguments)
    finally:
        for parameter, grad in grads.items():
            parameter.grad = grad
