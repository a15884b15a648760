"""What ``fit`` does to all the parameters at each step, in the engine."""

import functools
import itertools
import math
import operator
import sys
from typing import Any

import numpy as np

from ..backend import Array
from ..optim import SGD, Adam, AdamW, Optimizer
from .switch import is_off, native

_AS_WRITTEN: dict[type, object] = {kind: (kind.step, kind.update) for kind in (SGD, Adam, AdamW)}
_NATIVE = f"{__package__}.native"
_layout = operator.attrgetter("shape", "__class__", "dtype", "flags.c_contiguous", "flags.writeable")
LEAST_NUMBERS = 1 << 12
AT_A_TIME = 1200  # arrays, since a program has only so many slots


def _takes(arrays: list[Array], each: int) -> bool:
    """``each`` parameter has so many of the arrays. An update alone is never worth waking the compiler for."""
    awake = not is_off() and _NATIVE in sys.modules and all(map(np.ndarray.__instancecheck__, arrays))
    return awake and _can_update(tuple(map(_layout, arrays)), each)


@functools.lru_cache(16)
def _can_update(layouts: tuple[Any, ...], each: int) -> bool:
    sizes = [math.prod(shape) for shape, *_ in layouts[::each]]
    usable = [(shape, np.ndarray, np.float32, True, True) for shape, *_ in layouts[::each] for _ in range(each)]
    return list(layouts) == usable and all(sizes) and sum(sizes) >= LEAST_NUMBERS


def step(optimizer: Optimizer) -> None:
    """``optimizer.step()``, with the same bits."""
    kind = type(optimizer)
    ours = _AS_WRITTEN.get(kind) == (kind.step, kind.update) and vars(optimizer).keys().isdisjoint(("step", "update"))
    arrays, each = list(itertools.chain(*optimizer.arrays())) if ours else [], 3 if kind is SGD else 4
    if not ours or not _takes(arrays, each):
        return optimizer.step()
    name, settings = _formula(optimizer, optimizer.next_rate())
    for start in range(0, len(arrays), AT_A_TIME):
        native().updates.update(name, np.array(settings, np.float32), *arrays[start : start + AT_A_TIME])


def _formula(optimizer: Any, lr: float) -> tuple[str, list[float]]:
    decay = getattr(optimizer, "weight_decay", 0)
    if isinstance(optimizer, SGD):
        return "sgd with decay" if decay else "sgd", [lr, optimizer.momentum, decay]
    weights = [(1 - beta**optimizer.steps) / (1 - beta) for beta in optimizer.betas]
    return "adam", [lr, 1 - lr * decay if isinstance(optimizer, AdamW) else 1, *optimizer.betas, *weights, optimizer.eps]


def sum_of_squares(arrays: list[Array]) -> float:
    if len(arrays) <= AT_A_TIME and _takes(arrays, 1):
        return native().elementwise.sum_of_squares(arrays)
    return sum(float(np.einsum("i,i", flat, flat)) for flat in (array.ravel("K") for array in arrays))
