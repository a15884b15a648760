"""The matrix product and the transpose, on matrices whose rows and columns are found through tables.

An element is at ``data + rows[i] + columns[j]``. So any strided view is a matrix, and im2col needs no copy.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from ....backend import Array
from ..runtime.llvm import (
    LANES,
    Floats,
    Table,
    Value,
    Vector,
    at,
    cases,
    helper,
    kernel,
    load,
    shuffle,
    store,
    unrolled,
    vector,
    when,
)
from ..runtime.programs import constant, in_parallel, offsets, program, record, scratch
from .elementwise import pieces

WIDE = 2 * LANES  # six rows of two vectors are twelve sums, which with their factors fill AVX2's sixteen registers
DEPTH = 256  # the rows of b at a time, which stay in the fastest cache while the rows of a pass by
OFTEN, FEW_ROWS = 24, 32  # so many rows of a pay for *packing* more than a few rows of b side by side


class Stack(NamedTuple):
    """Matrices of one shape."""

    data: Floats
    starts: Table
    rows: Table
    columns: Table


def stack(view: Array, row_axes: int = 1, column_axes: int = 1) -> Stack:
    """The last axes of ``view`` count the columns, those before them the rows, and any others the matrices."""
    middle, last = view.ndim - column_axes - row_axes, view.ndim - column_axes
    parts = slice(0, middle), slice(middle, last), slice(last, None)
    return Stack(view, *(offsets(view.shape[part], view.strides[part]) for part in parts))


def multiply(a: Stack, b: Stack, *, out: Stack, add: bool = False) -> None:
    """``out = a @ b`` for each matrix. The columns of ``b`` and ``out`` must lie side by side."""
    count, height, depth, width = len(out.starts), len(out.rows), len(b.rows), len(b.columns)
    _require([*map(len, (a.starts, b.starts, a.rows, a.columns, out.columns))] == [count, count, height, depth, width])
    _require(_side_by_side(b.columns) and _side_by_side(out.columns))
    panel = scratch("panel", (DEPTH, WIDE))
    packs = height >= OFTEN and depth > FEW_ROWS and b.rows[1] != WIDE
    record(_product_kernel(), count, height, depth, width, add, packs, *a, *b, *out, panel, _panel_rows(depth))


@functools.lru_cache(256)
def _panel_rows(depth: int) -> Array:
    return constant(np.arange(depth) % DEPTH * WIDE, np.int64)


def _require(condition: bool) -> None:
    if not condition:
        raise RuntimeError("the matrices do not fit together")


def _side_by_side(columns: Array) -> bool:
    return len(columns) == 1 or bool(columns[1] == 1 and columns[-1] == len(columns) - 1)


def _block(height: int, vectors: int, ragged: bool) -> Any:
    """Code for a block of ``out`` whose sums stay in registers. If ``ragged``, its last vector is not full."""

    @unrolled
    def find_rows(first: Value, rows: Value, top: Value, last: Value) -> list[Value]:
        return [first + rows[(top + i).at_most(last)] for i in range(height)]  # spare rows repeat the last

    @unrolled
    def zeros() -> list[list[Vector]]:
        return [[vector(0)] * vectors] * height

    @unrolled
    def add_products(sums: Any, a_rows: list[Value], a_column: Value, b_row: Value, lanes: Value) -> Any:
        right = [load(b_row + j * LANES, lanes if ragged and j == vectors - 1 else None) for j in range(vectors)]
        left = (vector(row[a_column]) for row in a_rows)
        return [[total + a * b for total, b in zip(totals, right)] for totals, a in zip(sums, left)]

    @unrolled
    def write(sums: Any, first: Value, rows: Value, top: Value, end: Value, lanes: Value, add: Value) -> None:
        for adding in cases(add > 0):
            for whole in cases(lanes > LANES - 1) if ragged else [True]:
                for i, totals in enumerate(sums):
                    with when(end > top + i):
                        row = first + rows[top + i]
                        for j, total in enumerate(totals):
                            some = None if whole or j < vectors - 1 else lanes
                            store(row + j * LANES, total + (load(row + j * LANES, some) if adding else 0), some)

    def block(a: Stack, b: Stack, out: Stack, top: int, end: int, near: int, far: int, lanes: int, add: int) -> None:
        a_rows, sums = find_rows(a.data, a.rows, top, end - 1), zeros()
        for k in range(near, far):
            sums = add_products(sums, a_rows, a.columns[k], at(b.data, b.rows[k]), lanes)
        write(sums, out.data, out.rows, top, end, lanes, add)

    return helper(block, height, vectors, ragged)


@helper
def _from(matrices: Stack, index: int, column: int) -> Stack:
    """One of the matrices, from a column on."""
    return Stack(at(matrices.data, matrices.starts[index] + column), matrices.starts, matrices.rows, matrices.columns)


@unrolled
def _copy_wide(source: Value, out: Value) -> None:
    for start in 0, LANES:
        store(out + start, load(source + start))


@functools.cache
def _product_kernel() -> Any:
    six_wide, four_wide = _block(6, 2, False), _block(4, 2, False)
    six_ragged, eight_narrow = _block(6, 2, True), _block(8, 1, True)

    def product(arguments: Any) -> None:
        count, height, depth, width, add, packs, all_a, all_b, all_out, panel, panel_rows = arguments[0]
        for i in range(count):
            for near in range(0, depth, DEPTH):
                far, left = min(near + DEPTH, depth), 0
                while left < width:
                    a, b, out = _from(all_a, i, 0), _from(all_b, i, left), _from(all_out, i, left)
                    if packs and width - left >= WIDE:
                        for k in range(near, far):
                            _copy_wide(at(b.data, b.rows[k]), at(panel, panel_rows[k]))
                        b = Stack(panel, b.starts, panel_rows, b.columns)
                    top = 0
                    while top < height:
                        if width - left <= LANES:
                            eight_narrow(a, b, out, top, height, near, far, width - left, add + near)
                            top += 8
                        elif width - left < WIDE:
                            six_ragged(a, b, out, top, height, near, far, width - left - LANES, add + near)
                            top += 6
                        elif height - top <= 4 or height - top == 8:
                            four_wide(a, b, out, top, height, near, far, WIDE, add + near)
                            top += 4
                        else:
                            six_wide(a, b, out, top, height, near, far, WIDE, add + near)
                            top += 6
                    left += WIDE

    return kernel(product, [[(*[int] * 6, Stack, Stack, Stack, Floats, Table)]])


def transpose(source: Stack, *, out: Stack, add: bool = False) -> None:
    """``out = source.T`` for each matrix. The columns of both must lie side by side."""
    sizes = len(source.starts), len(source.rows), len(source.columns)
    _require(sizes == (len(out.starts), len(out.columns), len(out.rows)))
    _require(_side_by_side(source.columns) and _side_by_side(out.columns))
    record(_transpose_kernel(), *sizes, add, *source, *out)


@unrolled
def _transpose_square(source: Stack, out: Stack, top: Value, left: Value, add: Value) -> None:
    """Swap the two off-diagonal quarters of the square, then those of each quarter, and so on."""
    rows = [load(source.data + source.rows[top + i] + left) for i in range(LANES)]
    for half in (LANES >> level for level in range(1, int(math.log2(LANES)) + 1)):
        upper = [j - half + LANES if j & half else j for j in range(LANES)]
        lower = [j + LANES if j & half else j + half for j in range(LANES)]
        rows = [shuffle(rows[i & ~half], rows[i | half], lower if i & half else upper) for i in range(LANES)]
    for adding in cases(add > 0):
        for j, row in enumerate(rows):
            address = out.data + out.rows[left + j] + top
            store(address, load(address) + row if adding else row)


@functools.cache
def _transpose_kernel() -> Any:
    def transpose(arguments: Any) -> None:
        count, height, width, add, sources, outs = arguments[0]
        tall, wide = height // LANES * LANES, width // LANES * LANES
        for index in range(count):
            source, out = _from(sources, index, 0), _from(outs, index, 0)
            for left in range(0, wide, LANES):
                for top in range(0, tall, LANES):
                    _transpose_square(source, out, top, left, add)
            for j in range(0 if tall < height else wide, width):  # the edges, a number at a time
                row = at(out.data, out.rows[j])
                for i in range(tall if j < wide else 0, height):
                    value = source.data[source.rows[i] + j]
                    row[i] = row[i] + value if add else value

    return kernel(transpose, [[(int, int, int, int, Stack, Stack)]])


@program
def transpose_samples(_: None, out: Array, x: Array) -> None:
    """``out[n] = x[n].T``, which moves the channels to the front or the back."""
    for samples in in_parallel(pieces(len(x), x.size)) if len(x) > 1 else []:
        transpose(stack(x[samples]), out=stack(out[samples]))
    for rows in in_parallel(pieces(x.shape[1], x.size, LANES)) if len(x) == 1 else []:
        transpose(stack(x[:, rows]), out=stack(out[:, :, rows]))
