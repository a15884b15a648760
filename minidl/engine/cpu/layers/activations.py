"""The nodes that are just a formula: an activation by itself, a residual sum, and ``Normalize``."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....backend import Array
from ....layers.tensors import Shape
from ...formula import IDENTITY, of_sum
from ...nodes import Context, Node, Result, epilogue_of
from ...tracing import PASS_THROUGH, traced, tracer
from ..arrays import as_given, gradient_of, laid_out, lies_last, matching_dy
from ..kernels.formulas import apply_to_all, as_array
from ..runtime import memory
from ..runtime.programs import constant


def activated(activation: Any, context: Context, a: Array, b: Array | None) -> tuple[Array, Callable[[Array], Array]]:
    """``activation(a + b)`` for arrays that are laid out alike, and the way from its ``dy`` to the sum's."""
    keep = b is not None and activation.keeps_x and context.backward
    outputs = [memory.empty(a.shape) for _ in range(1 + keep)]
    formula = activation.formula if b is None else of_sum(activation.formula, True, keep)
    apply_to_all(formula, as_array(activation.numbers), *outputs, a, b)
    y, z = outputs[0], outputs[1] if keep else a if b is None and activation.keeps_x else None

    def backward(dy: Array) -> Array:
        formula, numbers = gradient_of(activation)
        if formula is PASS_THROUGH:
            return dy
        apply_to_all(formula, numbers, dz := memory.empty(y.shape), z, y, dy)
        return dz

    return y, backward


def activation(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node:
    trace = tracer(layer)

    def run(context: Context, x: Array) -> Result:
        y, back = activated(trace(context), context, laid_out(x, last := lies_last(x)), None)
        return Result(as_given(y, last), lambda dy, need_dx: as_given(back(matching_dy(dy, y, last)), last))

    return Node(run)


def residual(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    epilogue = epilogue_of(following)

    def run(context: Context, a: Array, b: Array) -> Result:
        last = lies_last(a) or lies_last(b)
        y, back = activated(epilogue.activation(context), context, laid_out(a, last), laid_out(b, last))
        return Result(as_given(y, last), lambda dy, need_dx: [as_given(back(matching_dy(dy, y, last)), last)] * 2)

    return Node(run, epilogue.layers) if shapes[0] == shapes[1] else None


def add(a: Array, b: Array) -> Array:
    a, b = laid_out(a, last := lies_last(a)), laid_out(b, last)
    apply_to_all(of_sum(IDENTITY, True, False), None, total := memory.empty(a.shape), a, b)
    return as_given(total, last)


def by_channel(numbers: Any, ndim: int, last: bool) -> Array:
    """One number for each channel, to broadcast against an array that is laid out so."""
    return constant(np.reshape(numbers, (-1, *[1] * (0 if last else ndim - 2))))


def normalize(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    there, back = traced(lambda x, mean, std: [(x - mean) / std], 3)[0], traced(lambda dy, std: [dy / std], 2)[0]

    def run(context: Context, x: Array) -> Result:
        x = laid_out(x, last := lies_last(x))
        mean, std = (by_channel(numbers, x.ndim, last) for numbers in (layer.mean, layer.std))
        apply_to_all(there, None, y := memory.empty(x.shape), x, mean, std)

        def backward(dy: Array, need_dx: bool) -> Array:
            apply_to_all(back, None, dx := memory.empty(y.shape), matching_dy(dy, y, last), std)
            return as_given(dx, last)

        return Result(as_given(y, last), backward)

    fits = all(type(numbers) is tuple and (len(numbers),) == shapes[0][1:2] for numbers in (layer.mean, layer.std))
    return Node(run) if fits else None
