"""Kernels over many arrays at once: an optimizer's update, and what guards it.

A *table* on the GPU has a row for each set of arrays of one size: where their elements end, in a count over all rows,
and then their addresses. It is sent once, and serves for as long as the arrays stay where they are.
"""

import functools
import itertools
import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...backend import Array, on_gpu
from ..formula import Formula
from ..policy import is_off
from .kernels import elementwise, two_sums

FLAGS = 1 << 15  # one for each thread that looks at values


class Table(NamedTuple):
    rows: Array  # laid end to end
    width: int
    total: int  # of elements, counting one array of each row


def _on_table(name: str, inputs: str, outputs: str, loop: str, code: str) -> Any:
    """In ``code``, ``number(k)`` is element ``j`` of its row's k-th array."""
    find = """
    int row = 0;
    for (int last = table.size() / width - 1; row < last;) {
        int middle = (row + last) / 2;
        if (j < table[middle * width]) last = middle; else row = middle + 1;
    }
    long long offset = j - (row ? table[(row - 1) * width] : 0);
    auto number = [&](int k) -> float& { return reinterpret_cast<float*>(table[row * width + 1 + k])[offset]; };
    """
    return elementwise(name, f"raw int64 table, int32 width, {inputs}", outputs, f"{loop} {{ {find} {code} }}")


_EACH = "long long j = i;"

_update = _on_table(
    "update", "raw int64 good, int64 step", "", _EACH,
    """
    if (step >= 0 && good[0] <= step) continue;
    auto old = [&](int k) { return k + 1 < width ? number(k) : 0.f; };
    Outputs updated = FORMULA(old(0), old(1), old(2), old(3), old(4), old(5), old(6), old(7));
    for (int k = 0; k < sizeof(Outputs) / sizeof(float); k++) number(k) = updated.each[k];
    """,
)  # fmt: skip

flag = _on_table(
    "flag", "int64 count, float32 limit", "bool flag", "for (long long j = i; j < count; j += _ind.size())",
    "if (!(fabsf(number(0)) <= limit)) flag = true;",
)  # fmt: skip

count_good = two_sums(
    "count_good", "bool flag, float64 loss", "int64 good", "flag || !isfinite(loss)", "good += a.first == 0"
)

copy_if_good = _on_table("copy", "raw int64 good, int64 step", "", _EACH, "if (good[0] > step) number(1) = number(0);")


def can_update(rows: Sequence[Sequence[Array]]) -> bool:
    return table_of(list(itertools.chain(*rows)), len(rows[0])) is not None


def update(
    formula: Formula, numbers: Sequence[float], rows: Sequence[Sequence[Array]], good: Array = None, step: int = -1
) -> None:
    """Each row is a parameter's value, gradient and state. A ``step`` past the count of ``good`` ones is skipped."""
    table = table_of(list(itertools.chain(*rows)), len(rows[0]))
    assert table
    _update(
        table.rows, table.width, table.rows if good is None else good, step, using=(formula, numbers), size=table.total
    )


def table_of(arrays: Sequence[Array], each: int = 1) -> Table | None:
    """With ``each`` arrays to a row; or ``None`` if they are not all contiguous float32 on this GPU."""
    if not (arrays and on_gpu(arrays[0])) or is_off() or set(map(type, arrays)) != {type(arrays[0])}:
        return None
    return _table(each, *[(a.data.ptr, a.shape, a.dtype, a.flags.c_contiguous, a.data.device_id) for a in arrays])


@functools.lru_cache(64)
def _table(each: int, *layouts: Any) -> Table | None:
    addresses, shapes, types, contiguous, devices = zip(*layouts)
    cupy, sizes = sys.modules["cupy"], list(map(math.prod, shapes))
    usable = all(contiguous) and all(sizes) and {*types} == {np.dtype("f")} and {*devices} == {cupy.cuda.Device().id}
    alike = all(shapes[k::each] == shapes[::each] for k in range(each))
    overlap = any(a + 4 * size > b for (a, size), (b, _) in itertools.pairwise(sorted(zip(addresses, sizes))))
    if not (usable and alike) or overlap:  # two threads could write to one place
        return None
    ends = list(itertools.accumulate(sizes[::each]))
    rows = np.column_stack([ends, np.reshape(addresses, (-1, each))])
    return Table(cupy.asarray(rows.ravel(), np.int64), each + 1, ends[-1])
