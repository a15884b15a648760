"""Kernels over many arrays at once: an optimizer's update, and what guards it.

A *table* on the GPU has a row for each set of arrays of one size: where their elements end, in a count over all rows,
and then their addresses. It is sent once, and serves for as long as the arrays stay where they are.
"""

import functools
import itertools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...backend import Array, on_gpu
from ..switch import is_off
from .kernels import elementwise, two_sums

FLAGS = 1 << 15  # one for each thread that looks at values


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

_FORMULAS = {
    "sgd": _on_table(
        "sgd", "float32 lr, float32 momentum, float32 decay", "", _EACH,
        """
        float &value = number(0), &grad = number(1), &velocity = number(2);
        velocity = momentum * velocity + (decay > 0 ? grad + decay * value : grad);
        value -= lr * velocity, grad = 0;
        """,
    ),
    "adam": _on_table(
        "adam", ", ".join(f"float32 {x}" for x in ("lr", "keep", "beta1", "beta2", "sum1", "sum2", "eps")), "", _EACH,
        """
        float &value = number(0), &grad = number(1), &total = number(2), &squares = number(3);
        total = beta1 * total + grad, squares = beta2 * squares + grad * grad;
        value = keep * value - lr * (total / sum1) / (sqrt(squares / sum2) + eps), grad = 0;
        """,
    ),
}  # fmt: skip

flag = _on_table(
    "flag", "int64 count, float32 limit", "bool flag", "for (long long j = i; j < count; j += _ind.size())",
    "if (!(fabsf(number(0)) <= limit)) flag = true;",
)  # fmt: skip

count_good = two_sums(
    "count_good", "bool flag, float64 loss", "int64 good", "flag || !isfinite(loss)", "good += a.first == 0"
)

copy_if_good = _on_table("copy", "raw int64 good, int64 step", "", _EACH, "if (good[0] > step) number(1) = number(0);")


def update(formula: str, settings: list[float], table: Any) -> None:
    _FORMULAS[formula.removesuffix(" with decay")](*table[:2], *settings, size=table[2])


def table_of(arrays: Sequence[Array], each: int = 1) -> tuple[Array, int, int] | None:
    """With ``each`` arrays a row: the table, its width and the count of elements. ``None`` if they do not suit."""
    if not (arrays and on_gpu(arrays[0])) or is_off() or set(map(type, arrays)) != {type(arrays[0])}:
        return None
    return _table(each, *[(a.data.ptr, a.shape, a.dtype, a.flags.c_contiguous, a.data.device_id) for a in arrays])


@functools.lru_cache(64)
def _table(each: int, *layouts: Any) -> tuple[Array, int, int] | None:
    addresses, shapes, types, contiguous, devices = zip(*layouts)
    alike = all(shapes[k::each] == shapes[::each] for k in range(each)) and {*types} == {np.dtype(np.float32)}
    apart = each == 1 or len({*addresses}) == len(addresses)
    if not (
        alike
        and apart
        and all(map(all, shapes))
        and all(contiguous)
        and {*devices} == {sys.modules["cupy"].cuda.Device().id}
    ):
        return None
    ends = list(itertools.accumulate(int(np.prod(shape)) for shape in shapes[::each]))
    table = np.column_stack([ends, np.reshape(addresses, (-1, each))])
    return sys.modules["cupy"].asarray(table.ravel(), np.int64), each + 1, ends[-1]
