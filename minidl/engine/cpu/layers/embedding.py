"""``Embedding``: a copy of the rows that are named, and a sum in float64 for each row's gradient."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....backend import Array
from ....layers.tensors import Shape
from ...nodes import Context, Node, Result
from ..arrays import add_gradients, matching_dy, values
from ..kernels.elementwise import copy, pieces
from ..runtime import memory
from ..runtime.llvm import Doubles, Floats, Table, kernel
from ..runtime.programs import LINE, in_parallel, program, record, scratch


def embedding(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node:
    def run(context: Context, x: Array) -> Result | None:
        tensors = x.dtype.kind in "iu" and values((layer.weight, (layer.count, layer.features)))
        ids = x.astype(np.int64).ravel() if tensors else None  # a copy, which nobody can change once it is checked
        if not tensors or ids is None or not 0 <= ids.min() <= ids.max() < len(tensors[0]):
            return None
        _look_up(None, y := memory.empty((*x.shape, layer.features)), tensors[0], ids.view(np.float32))

        def backward(dy: Array, need_dx: bool) -> None:
            dy = matching_dy(dy, y, last=False)
            order = np.argsort(ids.astype(np.min_scalar_type(len(tensors[0]))), kind="stable")  # a radix sort, if short
            tables = (array.astype(np.int64).view(np.float32) for array in (order, ids[order]))
            add_gradients(lambda grad: _add_rows(None, grad, dy, *tables), (layer.weight, tensors[0]))

        return Result(y, backward)

    return Node(run)


def _gather(arguments: Any) -> None:
    count, width, y, weight, ids = arguments[0]
    for i in range(count):
        first = ids[i] * width
        for j in range(width):
            y[i * width + j] = weight[first + j]


def _scatter(arguments: Any) -> None:
    """The ``ids`` are sorted, and ``order`` says where each one's ``dy`` is."""
    count, width, columns, grad, dy, order, ids, sums = arguments[0]
    for i in range(count):
        first = order[i] * width
        for j in range(columns):
            sums[j] += dy[first + j]
        if i == count - 1 or ids[i + 1] != ids[i]:
            first = ids[i] * width
            for j in range(columns):
                grad[first + j] += sums[j]
                sums[j] = 0


@functools.cache
def _kernel(function: Any, *arguments: Any) -> Any:
    return kernel(function, [[arguments]])


@program
def _look_up(_: None, y: Array, weight: Array, ids: Array) -> None:
    """``ids`` is a view of int64."""
    y, code = y.reshape(-1, weight.shape[1]), _kernel(_gather, int, int, Floats, Floats, Table)
    for rows in in_parallel(pieces(len(y), y.size)):
        record(code, *y[rows].shape, y[rows], weight, ids[2 * rows.start :])


@program
def _add_rows(_: None, grad: Array, dy: Array, order: Array, ids: Array) -> None:
    dy, code = dy.reshape(-1, grad.shape[1]), _kernel(_scatter, int, int, int, Floats, Floats, Table, Table, Doubles)
    for cols in in_parallel(pieces(grad.shape[1], dy.size, 2 * LINE)):
        copy(0.0, out=(sums := scratch("sums", (2 * (cols.stop - cols.start),))))
        record(code, *dy.shape, cols.stop - cols.start, grad[:, cols], dy[:, cols], order, ids, sums)
