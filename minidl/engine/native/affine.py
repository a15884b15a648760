"""The fully connected layer."""

import itertools

from ...backend import Array
from ...layers.tensors import Shape
from .boxes import CACHE
from .direct import TASK
from .elementwise import add_exactly, copy, floor_for, gate, pieces, sum_at_least
from .llvm import LANES
from .matrices import WIDE, multiply, stack, transpose
from .programs import SHARES, cut, in_parallel, program, scratch

OFTEN = 24  # uses of a matrix, after which a copy of it has paid


def _blocks(shape: Shape, depth: int) -> list[tuple[slice, slice]]:
    """Of a product's rows and columns, each worth a task."""
    height, width = shape
    tasks = max(min(max(height, 4) * max(width, LANES) * depth // TASK, SHARES), height * width // CACHE, 1)
    columns = cut(width, min(tasks, max(width // (2 * WIDE), 1)), WIDE)
    return list(itertools.product(cut(height, -(-tasks // len(columns)), 4), columns))


@program
def forward(relu: bool, y: Array, x: Array, weight: Array, bias: Array | None) -> None:
    """It finds ``y.T = weight @ x.T``, so that the weight, which is usually the largest of the three, is not moved."""
    inputs = scratch("inputs", x.T.shape, shared=True, spaced_from=1 if len(x) > LANES else None)
    for features in in_parallel(pieces(x.shape[1], 2 * x.size, LANES)):
        transpose(stack(x[:, features]), out=stack(inputs[features]))
    for units, samples in in_parallel(_blocks(y.T.shape, x.shape[1])):
        block = y[samples, units]
        sums = scratch("sums", block.T.shape)
        multiply(stack(weight[units]), stack(inputs[:, samples]), out=stack(sums))
        transpose(stack(sums), out=stack(block))
        sum_at_least(block, 0.0 if bias is None else bias[units], floor_for(relu), out=block)


@program
def backward(
    _: None, dx: Array | None, dweight: Array, dbias: Array | None, dy: Array, y: Array | None, x: Array, weight: Array
) -> None:
    """``y`` is given if a ReLU made it."""
    gated = dy if y is None else scratch("gated", dy.shape, shared=True, spaced_from=1)
    for units in in_parallel(pieces(len(weight), 8 * dy.size, WIDE)):
        if y is not None:
            gate(dy[:, units], y[:, units], out=gated[:, units])
        if dbias is not None:
            copy(0.0, out=(error := scratch("error", dbias[units].shape)))
            add_exactly(gated[:, units], dbias[units], error)
    tasks = [(gated.T[rows], x[:, cols], dweight[rows, cols], True) for rows, cols in _blocks(weight.shape, len(x))]
    if dx is not None:
        tasks += [(gated[rows], weight[:, cols], dx[rows, cols], False) for rows, cols in _blocks(x.shape, len(weight))]
    for a, b, out, add in in_parallel(tasks):
        multiply(stack(a), stack(_near(b) if len(a) > OFTEN and b.size <= 2 * CACHE else b), out=stack(out), add=add)


def _near(matrix: Array) -> Array:
    """A copy whose rows lie close together."""
    near = scratch("near", matrix.shape, spaced_from=1)
    copy(matrix, out=near)
    return near
