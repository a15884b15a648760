"""``BatchNorm``, ``GroupNorm`` and ``Scale``: each is ``(x - mean) * gain + bias``, with numbers for each channel."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....backend import Array
from ....layers.branches import Residual
from ....layers.mode import is_training
from ....layers.tensors import Shape
from ...nodes import Context, Node, Result, epilogue_of
from ...tracing import PASS_THROUGH
from ..arrays import add_gradients, channels_last, channels_second, gradient_of, is_like, matching_dy, values
from ..kernels import statistics
from ..kernels.formulas import as_array
from ..kernels.statistics import MEAN, TERMS, VARIANCE, Options
from ..runtime import memory
from ..runtime.programs import constant
from ..runtime.tape import live

Tensors = list[Array]  # a weight, a bias, and unless they are to be measured, a mean and a variance


def batch_norm(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    training = is_training()
    layer.check_shape(np.broadcast_to(0, shapes[0]))

    def tensors() -> Tensors | None:
        found = batch_norm_values(layer)
        return found and (found[:2] if training else found)

    def track(terms: Array) -> None:
        layer.track(terms[MEAN, 0], terms[VARIANCE, 0], math.prod(shapes[0]) // layer.features)

    options = Options(layer.features if training else 0, layer.eps)
    return _node(layer, 1, options, following, tensors, track if training else None)


def batch_norm_values(layer: Any) -> Tensors | None:
    owned = layer.weight, layer.bias, layer.running_mean, layer.running_var
    return values(*((tensor, (layer.features,)) for tensor in owned))


def group_norm(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    def tensors() -> Tensors | None:
        return values((layer.weight, (layer.features,)), (layer.bias, (layer.features,)))

    if shapes[0][1:2] != (layer.features,) or layer.features % layer.groups:
        return None
    return _node(layer, shapes[0][0], Options(layer.groups, layer.eps), following, tensors)


def scale(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    zeros, ones = (constant([number] * layer.features) for number in (0, 1))

    def tensors() -> Tensors | None:
        found = values((layer.weight, (layer.features,)))
        return found and [*found, zeros, zeros, ones]

    return _node(layer, 1, Options(0, 0), following, tensors) if shapes[0][1:2] == ones.shape else None


def _node(
    layer: Any,
    sets: int,
    options: Options,
    following: Sequence[Any],
    tensors: Callable[[], Tensors | None],
    track: Callable[[Array], None] | None = None,
) -> Node:
    """The samples fall into so many ``sets``, each with statistics of its own."""
    epilogue = epilogue_of(following, takes=(Residual,))

    def run(context: Context, x: Array, other: Array = None) -> Result | None:
        if not (found := tensors()) or (epilogue.adds and not is_like(other, x.shape)):
            return None
        x, activation = channels_last(x), epilogue.activation(context)
        rows = x.reshape(sets, -1, x.shape[-1])
        other = None if other is None else channels_last(other).reshape(rows.shape)
        y, terms = memory.empty(x.shape), memory.empty((TERMS, sets, x.shape[-1]))
        own, outputs = options._replace(formula=activation.formula), y.reshape(rows.shape)
        statistics.forward(own, outputs, terms, rows, other, as_array(activation.numbers), *found)
        if track:
            live(track, terms)

        def backward(dy: Array, need_dx: bool) -> Any:
            dy, (gradient, numbers) = matching_dy(dy, y).reshape(rows.shape), gradient_of(activation)
            dx, dz = memory.empty(rows.shape) if need_dx else None, None
            if gradient is not PASS_THROUGH and (epilogue.adds or gradient.is_costly):  # then it is worth keeping
                dz = memory.empty(rows.shape) if epilogue.adds else dx
            pairs = (layer.weight, found[0]), (getattr(layer, "bias", None), found[1])
            arrays = dz, rows, other, terms, numbers, dy
            add_gradients(lambda *grads: statistics.backward((own, gradient), dx, *grads, *arrays), *pairs)
            gradients: Any = dx, dy if dz is None else dz
            return None if dx is None else [channels_second(each.reshape(x.shape)) for each in gradients]

        return Result(channels_second(y), backward)

    return Node(run, epilogue.layers)


def add_column_sums(total: Array, x: Array) -> None:
    terms, rows = constant(np.zeros((TERMS, 1, len(total)))), x.reshape(1, -1, len(total))
    statistics.backward((Options(0, 0), PASS_THROUGH), None, None, total, None, rows, None, terms, None, rows)
