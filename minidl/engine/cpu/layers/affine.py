"""The fully connected layer."""

import itertools
from collections.abc import Sequence
from typing import Any

from ....backend import Array
from ....layers.tensors import Shape, checked_dy
from ...formula import Formula
from ...nodes import Context, Node, Result, epilogue_of
from ...tracing import PASS_THROUGH
from ..arrays import add_gradients, gradient_of, laid_out, values
from ..conv.direct import TASK
from ..kernels.boxes import CACHE
from ..kernels.elementwise import add_exactly, copy, pieces
from ..kernels.formulas import activate, apply, as_array
from ..kernels.matrices import WIDE, multiply, stack, transpose
from ..runtime import memory
from ..runtime.llvm import LANES
from ..runtime.programs import SHARES, cut, in_parallel, program, scratch

OFTEN = 24  # uses of a matrix, after which a copy of it has paid


def affine(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    x_shape, epilogue = shapes[0], epilogue_of(following)
    y_shape, expected = (*x_shape[:-1], layer.out_features), ((layer.out_features, x_shape[-1]), (layer.out_features,))

    def run(context: Context, x: Array) -> Result | None:
        if not (tensors := values(*zip((layer.weight, layer.bias), expected))):
            return None
        weight, bias, activation = context.kept(tensors[0]), tensors[1], epilogue.activation(context)
        x = laid_out(x, last=False).reshape(-1, x_shape[-1])
        y = memory.empty((len(x), len(weight)))
        z = memory.empty(y.shape) if activation.keeps_x and context.backward else None
        _forward(activation.formula, y, z, x, weight, bias, as_array(activation.numbers))

        def backward(dy: Array, need_dx: bool) -> Array:
            dy = laid_out(checked_dy(dy, y_shape, y), last=False).reshape(y.shape)
            formula, numbers = gradient_of(activation)
            dx, pairs = memory.empty(x.shape) if need_dx else None, [(layer.weight, weight), (layer.bias, bias)]
            add_gradients(lambda *grads: _backward(formula, dx, *grads, x, weight, numbers, z, y, dy), *pairs)
            return None if dx is None else dx.reshape(x_shape)

        return Result(y.reshape(y_shape), backward)

    return Node(run, epilogue.layers) if len(x_shape) > 1 and x_shape[-1] == layer.in_features else None


def _blocks(shape: Shape, depth: int) -> list[tuple[slice, slice]]:
    """Of a product's rows and columns, each worth a task."""
    height, width = shape
    tasks = max(min(max(height, 4) * max(width, LANES) * depth // TASK, SHARES), height * width // CACHE, 1)
    columns = cut(width, min(tasks, max(width // (2 * WIDE), 1)), WIDE)
    return list(itertools.product(cut(height, -(-tasks // len(columns)), 4), columns))


@program
def _forward(formula: Formula, y: Array, z: Array, x: Array, weight: Array, bias: Array, numbers: Array) -> None:
    """It finds ``y.T = weight @ x.T``, so that the weight, which is usually the largest of the three, is not moved."""
    inputs = scratch("inputs", x.T.shape, shared=True, spaced_from=1 if len(x) > LANES else None)
    for features in in_parallel(pieces(x.shape[1], 2 * x.size, LANES)):
        transpose(stack(x[:, features]), out=stack(inputs[features]))
    for units, samples in in_parallel(_blocks(y.T.shape, x.shape[1])):
        block = y[samples, units]
        sums = scratch("sums", block.T.shape)
        multiply(stack(weight[units]), stack(inputs[:, samples]), out=stack(sums))
        transpose(stack(sums), out=stack(block))
        kept = None if z is None else z[samples, units]
        activate(formula, numbers, block, None if bias is None else bias[units], block, kept)


@program
def _backward(formula: Formula, dx: Array, dweight: Array, dbias: Array, x: Array, weight: Array, *rest: Array) -> None:
    numbers, *z_y_dy = rest
    dz = dy = z_y_dy[-1]
    if formula is not PASS_THROUGH:
        dz = scratch("dz", dy.shape, shared=True, spaced_from=1)
    for units in in_parallel(pieces(len(weight), 8 * dy.size, WIDE)):
        if dz is not dy:
            apply(formula, numbers, [None if a is None else a[:, units] for a in z_y_dy], out=[dz[:, units]])
        if dbias is not None:
            copy(0.0, out=(error := scratch("error", dbias[units].shape)))
            add_exactly(dz[:, units], dbias[units], error)
    tasks = [(dz.T[rows], x[:, cols], dweight[rows, cols], True) for rows, cols in _blocks(weight.shape, len(x))]
    if dx is not None:
        tasks += [(dz[rows], weight[:, cols], dx[rows, cols], False) for rows, cols in _blocks(x.shape, len(weight))]
    for a, b, out, add in in_parallel(tasks):
        multiply(stack(a), stack(_near(b) if len(a) > OFTEN and b.size <= 2 * CACHE else b), out=stack(out), add=add)


def _near(matrix: Array) -> Array:
    """A copy whose rows lie close together."""
    near = scratch("near", matrix.shape, spaced_from=1)
    copy(matrix, out=near)
    return near
