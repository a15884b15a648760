"""Turn a formula on vectors into a kernel that sweeps over arrays, as a NumPy ufunc does."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ....backend import Array
from ....layers.tensors import Shape
from ...formula import Formula
from ..runtime.llvm import (
    LANES,
    Floats,
    Table,
    Value,
    Vector,
    cases,
    interleaved,
    kernel,
    load,
    store,
    unrolled,
    vector,
)
from ..runtime.programs import constant, offsets, record

TOGETHER = 4  # the vectors at a time, for a formula with a long chain of steps such as exp's


class Block(NamedTuple):
    """An array whose first two axes go to the formula whole, as a small NumPy array of vectors."""

    array: Array


class Columns(Block):
    """A block of any width. The formula gets their count, and a function that gives the column of a number."""


_BLOCK_AXES = {Block: 2, Columns: 1}  # whose lengths are compiled in


class _Operand(NamedTuple):
    data: Floats
    planes: Table
    row_step: int
    block_down: int
    block_across: int
    block_width: int


class _Form(NamedTuple):
    """What the kernel's code depends on, for one operand."""

    block: Shape  # () for a single vector, and (height,) for columns
    one_number: bool  # which stands for a whole row


class _Unread(Vector):
    """It is loaded where it is first used, so that a large block need not be in registers all at once."""

    def __init__(self, read: Callable[..., Vector], *place: Any):
        self.read = functools.partial(read, *place)

    @functools.cached_property
    def code(self) -> Any:
        return self.read().code


def sweep(formula: Callable[..., Any]) -> Callable[..., None]:
    """Call the result as ``f(*inputs, out=outputs)``. All broadcast, and ``add`` makes it ``out +=``.

    An output that broadcasts is written many times, so with ``add`` it is a sum. Other keywords go to the formula.
    """

    @functools.wraps(formula)
    def call(*inputs: Any, out: Any, add: bool = False, **options: Any) -> None:
        operands = [*inputs, *(out if isinstance(out, list) else [out])]
        arrays = [each.array if isinstance(each, Block) else _as_array(each) for each in operands]
        layouts = [
            (array.shape, array.strides, _BLOCK_AXES.get(type(each), 0)) for each, array in zip(operands, arrays)
        ]
        sizes, forms, steps = _loops(tuple(layouts), len(inputs))
        ragged = sizes[2] % LANES > 0 or all(
            form.one_number or not form.block for form in forms
        )  # small ones serve both
        code = _kernel(formula, tuple(options.items()), forms, len(inputs), add, ragged)
        record(code, *sizes, *[word for array, words in zip(arrays, steps) for word in (array, *words)])

    return call


def _as_array(operand: Any) -> Array:
    return operand if isinstance(operand, np.ndarray) else _number(operand)


_number = functools.lru_cache(64)(constant)


@functools.lru_cache(1024)
def _loops(layouts: tuple[tuple[Shape, Shape, int], ...], inputs: int) -> tuple[Shape, tuple[_Form, ...], list[Any]]:
    """Fit any number of axes into three loops: planes, rows, and the numbers of a row, which lie side by side."""
    swept = [(sizes[2:], strides[2:]) if block else (sizes, strides) for sizes, strides, block in layouts]
    shape = np.broadcast_shapes(*(sizes for sizes, _ in swept))
    columns = [
        [0] * (len(shape) - len(sizes)) + [step * (size > 1) for size, step in zip(sizes, strides)]
        for sizes, strides in swept
    ]
    nowhere = (1, (0,) * len(layouts))
    axes = [nowhere]
    for size, steps in zip(shape, zip(*columns)):
        if size != 1 and axes[-1][1] == tuple(size * step for step in steps):
            axes[-1] = axes[-1][0] * size, steps
        elif size != 1:
            axes.append((size, steps))
    if not ({*axes[-1][1][:inputs]} <= {0, 4} and {*axes[-1][1][inputs:]} == {4}):
        axes.append((1, (4,) * len(layouts)))  # one lane at a time
    *planes, (rows, row_steps), (width, steps) = nowhere, *axes
    forms, words = [], []
    for i, (sizes, strides, block) in enumerate(layouts):
        table = offsets(tuple(size for size, _ in planes), tuple(each[i] for _, each in planes))
        down, across, length = (*strides[:2], sizes[1]) if block else (0, 0, 1)
        forms.append(_Form(sizes[:block], steps[i] == 0))
        words.append([table, row_steps[i] // 4, down // 4, across // 4, length])
    return (math.prod(size for size, _ in planes), rows, width), tuple(forms), words


@functools.cache
def _kernel(formula: Any, options: Any, forms: tuple[_Form, ...], inputs: int, add: bool, ragged: bool) -> Any:
    named = (each for _, option in options for each in (option if isinstance(option, tuple) else [option]))
    costly = any(isinstance(each, Formula) and each.is_costly for each in named)

    @unrolled
    def find_plane(operands: list[_Operand], plane: Value) -> list[Value]:
        return [operand.data + operand.planes[plane] for operand in operands]

    def apply(operands: list[_Operand], starts: list[Value], row: Value, column: Value, lanes: Value | None) -> None:
        def address(i: int, down: int, across: Any) -> Value:
            operand, form = operands[i], forms[i]
            first = starts[i] + row * operand.row_step + operand.block_down * down + (0 if form.one_number else column)
            return first + operand.block_across * across

        def read(i: int, down: int, across: Any) -> Vector:
            return vector(address(i, down, across)[0]) if forms[i].one_number else load(address(i, down, across), lanes)

        def given(i: int) -> Any:
            block = forms[i].block
            if len(block) == 1:
                return operands[i].block_width, lambda j: [_Unread(read, i, down, j) for down in range(block[0])]
            return np.reshape([_Unread(read, i, *place) for place in np.ndindex(block or (1, 1))], block)[()]

        results = formula(*map(given, range(inputs)), **dict(options))
        for i, result in enumerate(results if isinstance(results, tuple) else [results], inputs):
            for place, value in zip(np.ndindex(forms[i].block or (1, 1)), np.ravel(result), strict=True):
                store(address(i, *place), read(i, *place) + value if add else value, lanes)

    @unrolled
    def step(operands: list[_Operand], starts: list[Value], row: Value, column: Value, left: Value) -> None:
        for whole in cases(left > LANES - 1) if ragged else [True]:
            apply(operands, starts, row, column, None if whole else left)

    @unrolled
    def long_step(operands: list[_Operand], starts: list[Value], row: Value, column: Value) -> None:
        if costly:
            with interleaved(TOGETHER):
                apply(operands, starts, row, column, None)

    def loops(arguments: Any) -> None:
        planes, rows, width, operands = arguments[0]
        for plane in range(planes):
            starts = find_plane(operands, plane)
            for row in range(rows):
                column = 0
                while costly and column + TOGETHER * LANES <= width:
                    long_step(operands, starts, row, column)
                    column += TOGETHER * LANES
                while column < width:
                    step(operands, starts, row, column, width - column)
                    column += LANES

    signature = [[(int, int, int, (_Operand,) * len(forms))]]
    return kernel(loops, signature, formula.__module__, formula.__name__, options, forms, inputs, add, ragged)
