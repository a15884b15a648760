"""``Upsample`` in linear mode, one axis at a time."""

import math
from collections.abc import Iterator

from ....backend import Array
from ....layers.tensors import Shape
from ....layers.upsampling import neighbours
from ...nodes import Context, Node, Result
from ..arrays import channels_last, channels_second, matching_dy
from ..kernels.elementwise import copy, pieces, product
from ..kernels.sweeps import sweep
from ..runtime import memory
from ..runtime.llvm import Vector
from ..runtime.programs import in_parallel, program


def blending(scales: Shape) -> Node:
    """There is a scale for every axis of ``(N, C, ...)``."""

    def run(context: Context, x: Array) -> Result:
        y, shapes = channels_last(x), []
        for axis, times in enumerate(scales[2:], 1):
            shapes.append(shape := y.shape)
            source, y = _along(axis, y), memory.empty((*shape[:axis], shape[axis] * times, *shape[axis + 1 :]))
            _forward(times, _along(axis, y), source)

        def backward(dy: Array, need_dx: bool) -> Array:
            dx = matching_dy(dy, y)
            for axis in range(len(shapes), 0, -1):
                source, dx = _along(axis, dx), memory.empty(shapes[axis - 1])
                _backward(scales[axis + 1], _along(axis, dx), source)
            return channels_second(dx)

        return Result(channels_second(y), backward)

    return Node(run)


def _along(axis: int, x: Array) -> Array:
    return x.reshape(math.prod(x.shape[:axis]), x.shape[axis], -1)


def _blends(times: int, y: Array, x: Array) -> Iterator[tuple[Array, Array, Array, float]]:
    """Some outputs, their own pixels, the neighbours of those, and the neighbours' share."""
    for i, (side, share) in enumerate(neighbours(times)):
        start, end = max(-side, 0), x.shape[1] - max(side, 0)  # of the pixels that have a neighbour on that side
        edges = slice(start), slice(end, None)
        for own, other in (slice(start, end), slice(start + side, end + side)), *zip(edges, edges):
            if x[:, own].size:
                yield y[:, i::times][:, own], x[:, own], x[:, other], share


@sweep
def _blend(own: Vector, other: Vector, share: Vector) -> Vector:
    return (1 - share) * own + share * other


@program
def _forward(times: int, y: Array, x: Array) -> None:
    for some in in_parallel(pieces(len(x), y.size)):
        for outputs, *given in _blends(times, y[some], x[some]):
            _blend(*given, out=outputs)


@program
def _backward(times: int, dx: Array, dy: Array) -> None:
    for some in in_parallel(pieces(len(dx), dy.size)):
        copy(0.0, out=dx[some])
        for outputs, own, other, share in _blends(times, dy[some], dx[some]):
            product(outputs, 1 - share, out=own, add=True)
            product(outputs, share, out=other, add=True)
