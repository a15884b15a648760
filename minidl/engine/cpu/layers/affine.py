"""The fully connected layer."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from ....backend import Array
from ....layers.tensors import Shape, checked_dy
from ....layers.windows import Axis
from ...formula import Formula
from ...geometry import ConvPlan, ConvShape, Grid
from ...nodes import Context, Node, Result, epilogue_of
from ...originals import is_elementwise
from ...tracing import PASS_THROUGH
from ..arrays import add_gradients, gradient_of, laid_out, matching_dy, values
from ..conv.direct import TASK
from ..kernels.boxes import CACHE
from ..kernels.dots import dots
from ..kernels.elementwise import add_exactly, copy, pieces
from ..kernels.formulas import activate, apply, as_array
from ..kernels.matrices import WIDE, multiply, stack, transpose
from ..runtime import memory
from ..runtime.llvm import LANES
from ..runtime.programs import SHARES, cut, in_parallel, program, scratch
from .convolution import Convolution

MANY_ROWS = 128
FEW_SAMPLES = 3  # would leave most of a vector's lanes idle


def affine(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    x_shape, epilogue = shapes[0], epilogue_of(following)
    y_shape, expected = (*x_shape[:-1], layer.out_features), ((layer.out_features, x_shape[-1]), (layer.out_features,))

    if len(x_shape) < 2 or x_shape[-1] != layer.in_features:
        return None
    if math.prod(x_shape[:-1]) >= 2 * math.prod(expected[0]) / sum(expected[0]) + MANY_ROWS:
        return _as_convolution(layer, x_shape, following)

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

    return Node(run, epilogue.layers)


def _as_convolution(layer: Any, x_shape: Shape, following: Sequence[Any]) -> Node:
    """With many rows, it is the weight that should move. So each row is taken for an image of one pixel."""
    rows, pixel = math.prod(x_shape[:-1]), Axis(1, 1, 1, 0, 0)
    shape = ConvShape(rows, 1, layer.in_features, layer.out_features, Grid(pixel, pixel, (1, 1), (1, 1)))
    in_epilogue = [each for each in following[:1] if is_elementwise(each)]
    work = Convolution(layer, ConvPlan(shape, "direct", "filters"), slice(0), in_epilogue, auto=False)

    def run(context: Context, x: Array) -> Result | None:
        if not (result := work.run(context, laid_out(x, last=False).reshape(rows, -1))):
            return None
        y = result.y.reshape(*x_shape[:-1], -1)

        def backward(dy: Array, need_dx: bool) -> Array:
            dx = result.backward(matching_dy(dy, y, last=False).reshape(rows, -1), need_dx)
            return None if dx is None else dx.reshape(x_shape)

        return Result(y, backward)

    return Node(run, work.epilogue.layers)


def _blocks(shape: Shape, depth: int) -> list[tuple[slice, slice]]:
    """Of a product's rows and columns, each worth a task. Square blocks fetch the least."""
    height, width = shape
    tasks = max(min(max(height, 4) * max(width, LANES) * depth // TASK, SHARES), height * width // CACHE, 1)
    columns = cut(width, min(tasks, round(math.sqrt(tasks * width / height))), WIDE)
    return list(itertools.product(cut(height, -(-tasks // len(columns)), 4), columns))


@program
def _forward(formula: Formula, y: Array, z: Array, x: Array, weight: Array, bias: Array, numbers: Array) -> None:
    """It finds ``y.T = weight @ x.T``, so that the weight, which is usually the largest of the three, is not moved."""
    if len(x) <= FEW_SAMPLES:
        for units in in_parallel(pieces(len(weight), weight.size // 4, LANES)):
            for sample, outputs in zip(x, y):
                dots(weight[units], sample, out=outputs[units])
            activate(
                formula,
                numbers,
                y[:, units],
                None if bias is None else bias[units],
                y[:, units],
                None if z is None else z[:, units],
            )
        return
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
    by_unit = scratch("by unit", dy.T.shape, shared=True, spaced_from=1)
    for units in in_parallel(pieces(len(weight), 8 * dy.size, WIDE)):
        if dz is not dy:
            apply(formula, numbers, [None if a is None else a[:, units] for a in z_y_dy], out=[dz[:, units]])
        if dbias is not None:
            copy(0.0, out=(error := scratch("error", dbias[units].shape)))
            add_exactly(dz[:, units], dbias[units], error)
        transpose(stack(dz[:, units]), out=stack(by_unit[units]))
    tasks = [(by_unit[rows], x[:, cols], dweight[rows, cols], True) for rows, cols in _blocks(weight.shape, len(x))]
    if dx is not None:
        tasks += [(dz[rows], weight[:, cols], dx[rows, cols], False) for rows, cols in _blocks(x.shape, len(weight))]
    for a, b, out, add in in_parallel(tasks):
        multiply(stack(a), stack(b), out=stack(out), add=add)
