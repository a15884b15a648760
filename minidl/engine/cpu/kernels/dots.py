"""Dot products, whose sums run across the lanes."""

import functools
from typing import Any

from ....backend import Array
from ..runtime.llvm import LANES, Floats, Value, Vector, at, kernel, load, shuffle, store, unrolled, vector
from ..runtime.programs import record
from .elementwise import SHORT_SUM


@unrolled
def _zeros() -> Vector:
    return vector(0)


@unrolled
def _add_products(sums: Vector, a: Value, b: Value, start: Value, left: Value) -> Vector:
    return sums + load(a + start, left) * load(b + start, left)


@unrolled
def _add(a: Vector, b: Vector) -> Vector:
    return a + b


@unrolled
def _store_total(address: Value, sums: Vector, one: Value) -> None:
    for half in (LANES >> level for level in range(1, LANES.bit_length())):
        sums = sums + shuffle(sums, sums, range(half, half + LANES))
    store(address, sums, one)


@functools.cache
def _dot_kernel() -> Any:
    def loops(arguments: Any) -> None:
        rows, width, out, a, b, b_step = arguments[0]
        for row in range(rows):
            totals = _zeros()
            for first in range(0, width, SHORT_SUM * LANES):
                sums = _zeros()
                for start in range(first, min(first + SHORT_SUM * LANES, width), LANES):
                    sums = _add_products(sums, at(a, row * width), at(b, row * b_step), start, width - start)
                totals = _add(totals, sums)
            _store_total(at(out, row), totals, 1)

    return kernel(loops, [[(int, int, Floats, Floats, Floats, int)]])


def dots(a: Array, b: Array, *, out: Array) -> None:
    """``out = (a * b).sum(axis=1)``, for contiguous arrays. ``b`` may be one row for all."""
    assert out.size == len(a) and b.shape in (a.shape, a.shape[1:]) and all(x.flags.c_contiguous for x in (a, b, out))
    record(_dot_kernel(), *a.shape, out, a, b, a.shape[1] * (b.ndim == 2))
