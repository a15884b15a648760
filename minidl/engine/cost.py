"""How long the plain layers would take, worked out from each layer's shapes.

No clock is read, and nothing depends on what has been compiled, so a run repeats and resumes to the last bit.
"""

import contextlib
import math
from typing import Any

from .. import layers
from ..layers.base import Layer
from ..layers.conv_base import ConvBase
from ..layers.tensors import Shape
from ..validation import require_sizes
from .geometry import grid_of

# In seconds. A layer that is not listed makes about two passes over its input.
MULTIPLY_ADD, PASS, GROUP, CALL = 3e-11, 1e-9, 5e-5, 3e-5
PASSES = {layers.GELU: 16, layers.LayerNorm: 8, layers.BatchNorm: 4, layers.Sigmoid: 6, layers.Dropout: 4}
PASSES |= {layers.GroupNorm: 8, layers.SiLU: 8}


def takes_at_least(seconds: float, net: Layer, x_shape: Shape, batches: int = 0) -> bool:
    """For a forward pass. Each of the ``batches`` also costs some Python in each layer."""
    left, above = seconds, set[int]()

    def through(layer: Any, shape: Shape) -> Shape:
        nonlocal left
        if left <= 0 or id(layer) in above:  # a child may refer back to its parent
            return shape
        if isinstance(layer, layers.Concat):
            outputs = [through(branch, shape) for branch in layer.branches]
            return *outputs[0][:1], sum(math.prod(each[1:2]) for each in outputs), *outputs[0][2:]
        if isinstance(layer, layers.Product):
            return max((through(branch, shape) for branch in layer.branches), key=math.prod)
        if isinstance(layer, layers.Residual):
            return [through(branch, shape) for branch in (layer.shortcut, layer.body) if branch is not None][-1]
        above.add(id(layer))
        for member in _members(layer):  # as if they stood in a row, as they do in a Sequential
            shape = through(member, shape)
        above.remove(id(layer))
        if isinstance(layer, layers.Sequential):
            return shape
        left -= PASS * PASSES.get(type(layer), 2) * math.prod(shape) + CALL * batches
        with contextlib.suppress(ValueError, TypeError, IndexError):  # after a user's layer, the shape is a guess
            shape = _output_shape(layer, shape)
        left -= _product_seconds(layer, shape)
        return shape

    through(net, x_shape)
    return left <= 0


def _members(layer: Layer) -> list[Layer]:
    held = (list(item.values()) if isinstance(item, dict) else item for item in vars(layer).values())
    lists = (item if isinstance(item, list | tuple) else [item] for item in held)
    return [member for items in lists for member in items if isinstance(member, Layer)]


def _output_shape(layer: Any, shape: Shape) -> Shape:
    match layer:
        case layers.Conv() if grid := grid_of(layer, shape):  # which is kept, and so is quicker
            return shape[0], layer.out_channels, *grid.outputs[2 - len(shape) :]
        case ConvBase():
            return layer.output_shape(shape, layer.window)
        case layers.MaxPool() | layers.AvgPool():
            return *shape[:2], *layer.window.output_size(shape)
        case layers.Reshape():
            return layer.output_shape(shape)
        case layers.Permute():
            return tuple(shape[axis] for axis in layer.axes)
        case layers.Affine():
            return *shape[:-1], layer.out_features
        case layers.Embedding():
            return *shape, layer.features
        case layers.GlobalAvgPool():
            return shape[:2]
        case layers.Upsample():
            return *shape[:2], *map(math.prod, zip(shape[2:], require_sizes("scale", layer.scale, len(shape) - 2)))
        case layers.Pad():
            return *shape[:2], *(size + sum(side) for size, side in zip(shape[2:], layer._sides(len(shape) - 2)))
    return shape


def _product_seconds(layer: Any, y_shape: Shape) -> float:
    """Each weight is copied once. A convolution also copies its windows, and loops over its groups."""
    if not isinstance(layer, ConvBase | layers.Affine):
        return 0
    weights = layer.weight.value.size
    if isinstance(layer, layers.Affine):
        return weights * (PASS / 4 + MULTIPLY_ADD * math.prod(y_shape) / layer.out_features)
    products = weights * math.prod(y_shape) / layer.out_channels
    return products * (MULTIPLY_ADD + PASS * layer.groups / layer.out_channels) + GROUP * layer.groups
