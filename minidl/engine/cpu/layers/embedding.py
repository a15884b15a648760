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
from ..runtime.tape import live


def embedding(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node:
    def check(x: Array, ids: Array) -> None:
        """``ids`` gets a copy, which nobody can change once it is checked."""
        (ids := ids.view(np.int64))[:] = x.ravel()
        if not 0 <= ids.min() <= ids.max() < layer.count:
            layer.forward(ids)  # which raises

    def sort(ids: Array, order: Array, in_order: Array) -> None:
        ids, order = ids.view(np.int64), order.view(np.int64)
        order[:] = np.argsort(ids.astype(np.min_scalar_type(layer.count)), kind="stable")  # a radix sort, if short
        in_order.view(np.int64)[:] = ids[order]

    def run(context: Context, x: Array) -> Result | None:
        if x.dtype.kind not in "iu" or not (tensors := values((layer.weight, (layer.count, layer.features)))):
            return None
        live(check, x, ids := memory.empty((2 * x.size,)))
        _look_up(None, y := memory.empty((*x.shape, layer.features)), tensors[0], ids)

        def backward(dy: Array, need_dx: bool) -> None:
            dy, tables = matching_dy(dy, y, last=False), (memory.empty(ids.shape), memory.empty(ids.shape))
            live(sort, ids, *tables)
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
