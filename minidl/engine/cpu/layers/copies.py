"""The nodes that only copy: ``Reshape``, ``Permute``, ``Pad``, ``Upsample`` and ``Concat``.

Each pairs views of its output with views of its inputs. The gradient goes back through the same pairs, and adds up.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ....backend import Array
from ....layers.tensors import Shape
from ....validation import require_sizes
from ...nodes import Context, Node, Result
from ..arrays import as_given, laid_out, lies_last, matching_dy
from ..kernels.elementwise import SHORT_SUM, copy, pieces
from ..runtime import memory
from ..runtime.programs import in_parallel, program
from .blending import blending

Pairs = Iterator[tuple[Array, Array]]


@program
def copy_pairs(options: tuple[Any, ...], y: Array, *inputs: Array) -> None:
    """``pairs(how, y, *inputs)`` gives the views. The arrays have their axes in the order of memory."""
    pairs, how, back, gaps = options
    for samples in in_parallel(pieces(len(y), y.size)):
        arrays = [array[samples] for array in (y, *inputs)]
        if gaps:
            copy(0.0, out=arrays[back])
        for output, source in pairs(how, *arrays):
            if back:
                copy(output, out=source, add=gaps)
            else:
                copy(source, out=output)


def _node(pairs: Callable[..., Pairs], hows: Any, y_shape: Shape, zeros: bool = False, sums: bool = False) -> Node:
    """``hows`` are for the channels first and last. ``zeros`` fill what no pair covers; ``sums`` if pairs overlap."""

    def run(context: Context, *given: Array) -> Result:
        last = any(map(lies_last, given))
        inputs = [laid_out(x, last) for x in given]
        y, shapes = memory.empty(_in_order(y_shape, last)), [x.shape for x in inputs]
        copy_pairs((pairs, hows[last], False, zeros), y, *inputs)

        def backward(dy: Array, need_dx: bool) -> list[Array]:
            dxs = list(map(memory.empty, shapes))
            copy_pairs((pairs, hows[last], True, sums), matching_dy(dy, y, last), *dxs)
            return [as_given(dx, last) for dx in dxs]

        return Result(as_given(y, last), backward)

    return Node(run)


def _in_order(by_axis: Sequence[Any], last: bool) -> tuple[Any, ...]:
    return (by_axis[0], *by_axis[2:], by_axis[1]) if last else tuple(by_axis)


def concat(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    if len(shapes[0]) < 2 or len({(shape[0], len(shape), *shape[2:]) for shape in shapes}) > 1:
        return None
    return _node(_side_by_side, (1, -1), (shapes[0][0], sum(shape[1] for shape in shapes), *shapes[0][2:]))


def _side_by_side(axis: int, y: Array, *inputs: Array) -> Pairs:
    return zip(np.split(y, np.cumsum([x.shape[axis] for x in inputs[:-1]], dtype=int), axis), inputs)


def upsample(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    scales = 1, 1, *require_sizes("scale", layer.scale, len(shapes[0]) - 2)
    if len(shapes[0]) < 3 or math.prod(scales) > SHORT_SUM:
        return None
    if layer.mode == "linear":
        return blending(scales)
    hows = [_in_order(scales, last) for last in (False, True)]
    return _node(_repeats, hows, tuple(map(math.prod, zip(shapes[0], scales))), sums=True)


def _repeats(scales: Shape, y: Array, x: Array) -> Pairs:
    yield y.reshape(*itertools.chain(*zip(x.shape, scales))), x.reshape([n for size in x.shape for n in (size, 1)])


def pad(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    (shape,), zeros = shapes, layer.mode == "zeros"
    sides = [(0, 0), (0, 0), *layer._sides(len(shape) - 2)]
    copies = [max(side) / (1 if layer.mode == "replicate" else size) for size, side in zip(shape, sides)]  # of a pixel
    if len(shape) < 3 or (not zeros and max(copies) > SHORT_SUM):
        return None
    runs = [
        ((side[0], 0, size, 1),) if zeros or not any(side) else tuple(_runs(layer._sources(None, size, side).tolist()))
        for size, side in zip(shape, sides)
    ]
    y_shape = tuple(size + sum(side) for size, side in zip(shape, sides))
    return _node(_mapped, [_in_order(runs, last)[1:] for last in (False, True)], y_shape, zeros, sums=not zeros)


def _runs(sources: list[int]) -> Iterator[tuple[int, int, int, int]]:
    """An index map as runs: each one's start in the output and in the input, its length, and its step: 1, 0 or -1."""
    start = 0
    while start < len(sources):
        step, end = np.sign(sources[min(start + 1, len(sources) - 1)] - sources[start]), start + 1
        while end < len(sources) and sources[end] - sources[end - 1] == step:
            end += 1
        yield start, sources[start], end - start, int(step)
        start = end


def _mapped(runs: Any, y: Array, x: Array) -> Pairs:
    for along in itertools.product(*runs):
        outputs = [slice(start, start + length) for start, _, length, _ in along]
        firsts = [slice(first, None, step or 1) for _, first, _, step in along]
        lengths = [slice(length if step else 1) for _, _, length, step in along]
        yield y[:, *outputs], x[:, *firsts][:, *lengths]


def reshape(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node:
    x_shape, y_shape = shapes[0], layer.output_shape(shapes[0])

    def run(context: Context, x: Array) -> Result:
        last, y = lies_last(x), laid_out(x, last=False).reshape(y_shape)

        def backward(dy: Array, need_dx: bool) -> Array:
            return as_given(laid_out(matching_dy(dy, y, last=False).reshape(x_shape), last), last)

        return Result(y, backward)

    return Node(run)


def permute(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    """Both passes only make a view. The next node moves the numbers, if it must."""

    def run(context: Context, x: Array) -> Result:
        y, cache = layer.forward(x)
        return Result(y, lambda dy, need_dx: layer.backward(dy, cache))

    return Node(run) if len(shapes[0]) == len(layer.axes) else None
