"""``Dropout``. Both passes make the plain layer's mask from each element's index, so it is never stored."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....backend import Array
from ....layers.mode import is_training
from ....layers.tensors import Shape, checked_dy
from ....randomness import hash_keys, hashed
from ...nodes import Context, Node, Result
from ..arrays import as_given, laid_out, lies_last, matching_dy
from ..kernels.elementwise import pieces
from ..kernels.formulas import as_block
from ..kernels.sweeps import sweep
from ..runtime import memory
from ..runtime.llvm import LANES, Bits, Vector, where
from ..runtime.programs import constant, in_parallel, program
from ..runtime.tape import live


def dropout(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node:
    def leave(context: Context, x: Array) -> Result:
        return Result(x, lambda dy, need_dx: checked_dy(dy, shapes[0], np.empty(0, np.float32)))

    def draw(numbers: Array) -> None:
        numbers[:2].view(np.uint32)[:] = hash_keys()
        numbers[2:] = layer.p, np.float32(1) / (1 - layer.p) if layer.p < 1 else 1

    def run(context: Context, x: Array) -> Result:
        x = laid_out(x, last := lies_last(x))
        live(draw, numbers := memory.empty((4,)))
        _drop(last, y := memory.empty(x.shape), x, numbers)

        def backward(dy: Array, need_dx: bool) -> Array:
            _drop(last, dx := memory.empty(y.shape), matching_dy(dy, y, last), numbers)
            return as_given(dx, last)

        return Result(as_given(y, last), backward)

    return Node(run if is_training() and layer.p else leave)


@sweep
def _dropped(x: Vector, sample: Vector, place: Vector, numbers: Array) -> Vector:
    stride, offset, p, gain = numbers[0]
    return x * where(hashed(Bits(sample) + Bits(place), Bits(stride), Bits(offset)), ">=", p, gain, 0)


@program
def _drop(last: bool, y: Array, x: Array, numbers: Array) -> None:
    """An element's index is its ``place`` within a sample, counted with the channels first, plus its sample."""
    size = x[0].size
    places = (np.arange(size, dtype=np.uint32) * np.uint32(len(x))).reshape(as_given(x, last).shape[1:])
    places = constant(np.moveaxis(places, 0, -1) if last else places, np.uint32).ravel().view(np.float32)
    samples, (y, x) = constant(range(len(x)), np.uint32).view(np.float32), (a.reshape(-1, size) for a in (y, x))
    across = pieces(size, size, LANES)
    for rows, cols in in_parallel(itertools.product(pieces(len(x), x.size // len(across)), across)):
        _dropped(x[rows, cols], samples[rows, None], places[cols], as_block(numbers), out=y[rows, cols])
