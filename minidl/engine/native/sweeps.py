"""Turn a formula on vectors into a kernel that sweeps over arrays, as a NumPy ufunc does."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...backend import Array
from ...layers.tensors import Shape
from .llvm import LANES, Floats, Table, Value, Vector, cases, kernel, load, store, unrolled, vector
from .programs import constant, offsets, record


class Block(NamedTuple):
    """An array whose first two axes go to the formula whole, as a small NumPy array of vectors."""

    array: Array
    fixed: bool = False  # for a first input: compile in the step along its rows if it is a usual one, to free registers


class _Operand(NamedTuple):
    data: Floats
    planes: Table
    row_step: int
    block_down: int
    block_across: int


class _Form(NamedTuple):
    """What the kernel's code depends on, for one operand."""

    block: Shape  # () for a single vector
    one_number: bool  # which stands for a whole row
    across: int | None  # the step along a block's rows, if it is fixed


class _Unread(Vector):
    """It is loaded where it is first used, so that a large block need not be in registers all at once."""

    def __init__(self, read: Callable[[], Vector]):
        self.read = read

    @functools.cached_property
    def code(self) -> Any:  # type: ignore[override]
        return self.read().code


def sweep(formula: Callable[..., Any]) -> Callable[..., None]:
    """Call the result as ``f(*inputs, out=outputs)``. All broadcast, and ``add`` makes it ``out +=``.

    An output that broadcasts is written many times, so with ``add`` it is a sum. Other keywords go to the formula.
    """

    @functools.wraps(formula)
    def call(*inputs: Any, out: Any, add: bool = False, **options: Any) -> None:
        operands = [*inputs, *(out if isinstance(out, list) else [out])]
        arrays = [each.array if isinstance(each, Block) else _as_array(each) for each in operands]
        layouts = [(array.shape, array.strides, 2 * isinstance(each, Block)) for each, array in zip(operands, arrays)]
        sizes, forms, steps = _loops(tuple(layouts), len(inputs), getattr(inputs[0], "fixed", False))
        ragged = sizes[2] % LANES > 0 or not any(form.block for form in forms)  # small formulas compile once for both
        code = _kernel(formula, tuple(options.items()), forms, len(inputs), add, ragged)
        record(code, *sizes, *[word for array, words in zip(arrays, steps) for word in (array, *words)])

    return call


def _as_array(operand: Any) -> Array:
    return operand if isinstance(operand, np.ndarray) else _number(operand)


_number = functools.lru_cache(64)(constant)


@functools.lru_cache(1024)
def _loops(
    layouts: tuple[tuple[Shape, Shape, int], ...], inputs: int, fixed: bool
) -> tuple[Shape, tuple[_Form, ...], list[Any]]:
    """Fit any number of axes into three loops: planes, rows, and the numbers of a row, which lie side by side."""
    shape = np.broadcast_shapes(*(sizes[skip:] for sizes, _, skip in layouts))
    columns = [
        [0] * (len(shape) + skip - len(sizes)) + [step * (size > 1) for size, step in zip(sizes, strides)][skip:]
        for sizes, strides, skip in layouts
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
    for i, (sizes, strides, skip) in enumerate(layouts):
        table = offsets(tuple(size for size, _ in planes), tuple(each[i] for _, each in planes))
        across = strides[1] // 4 if fixed and i == 0 and strides[1] // 4 in (1, 32, 64) else None
        forms.append(_Form(sizes[:skip], steps[i] == 0, across))
        words.append([table, *(step // 4 for step in (row_steps[i], *(strides[:2] if skip else (0, 0))))])
    return (math.prod(size for size, _ in planes), rows, width), tuple(forms), words


@functools.cache
def _kernel(formula: Any, options: Any, forms: tuple[_Form, ...], inputs: int, add: bool, ragged: bool) -> Any:
    @unrolled
    def find_plane(operands: list[_Operand], plane: Value) -> list[Value]:
        return [operand.data + operand.planes[plane] for operand in operands]

    def apply(operands: list[_Operand], starts: list[Value], row: Value, column: Value, lanes: Value | None) -> None:
        def address(i: int, down: int, across: int) -> Value:
            operand, form = operands[i], forms[i]
            first = starts[i] + row * operand.row_step + operand.block_down * down + (0 if form.one_number else column)
            return first + (form.across or operand.block_across) * across

        def read(i: int, down: int, across: int) -> Vector:
            return vector(address(i, down, across)[0]) if forms[i].one_number else load(address(i, down, across), lanes)

        places = [list(np.ndindex(form.block or (1, 1))) for form in forms]
        values = [[_Unread(functools.partial(read, i, *place)) for place in places[i]] for i in range(inputs)]
        results = formula(*(np.reshape(each, form.block)[()] for each, form in zip(values, forms)), **dict(options))
        for i, result in enumerate(results if isinstance(results, tuple) else [results], inputs):
            for place, value in zip(places[i], np.ravel(result), strict=True):
                store(address(i, *place), read(i, *place) + value if add else value, lanes)

    @unrolled
    def step(operands: list[_Operand], starts: list[Value], row: Value, column: Value, left: Value) -> None:
        for whole in cases(left > LANES - 1) if ragged else [True]:
            apply(operands, starts, row, column, None if whole else left)

    def loops(arguments: Any) -> None:
        planes, rows, width, operands = arguments[0]
        for plane in range(planes):
            starts = find_plane(operands, plane)
            for row in range(rows):
                column = 0
                while column < width:
                    step(operands, starts, row, column, width - column)
                    column += LANES

    signature = [[(int, int, int, (_Operand,) * len(forms))]]
    return kernel(loops, signature, formula.__module__, formula.__name__, options, forms, inputs, add, ragged)
