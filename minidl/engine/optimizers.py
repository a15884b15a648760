"""What ``fit`` does to all the parameters at each step, in the engine."""

import sys
from typing import Any

import numpy as np

from ..backend import Array
from ..optim import SGD, Adam, AdamW, Optimizer
from .arrays import is_writable
from .switch import is_off, native

_AS_WRITTEN: dict[type, object] = {kind: (kind.step, kind.update) for kind in (SGD, Adam, AdamW)}
LEAST_NUMBERS = 1 << 12
AT_A_TIME = 256  # parameters: a program can have only so many arrays


def _takes(groups: list[tuple[Array, ...]]) -> bool:
    """An update alone is never worth waking the compiler for."""
    if is_off() or f"{__package__}.native" not in sys.modules or sum(g[0].size for g in groups) < LEAST_NUMBERS:
        return False
    return all(is_writable(array, group[0].shape) for group in groups for array in group)


def step(optimizer: Optimizer) -> None:
    """``optimizer.step()``, with the same bits."""
    kind = type(optimizer)
    ours = _AS_WRITTEN.get(kind) == (kind.step, kind.update) and vars(optimizer).keys().isdisjoint(("step", "update"))
    if not ours or not _takes(groups := list(optimizer.arrays())):
        return optimizer.step()
    name, settings = _formula(optimizer, optimizer.next_rate())
    for start in range(0, len(groups), AT_A_TIME):
        arrays = [array for group in groups[start : start + AT_A_TIME] for array in group]
        native().updates.update(name, np.array(settings, np.float32), *arrays)


def _formula(optimizer: Any, lr: float) -> tuple[str, list[float]]:
    decay = getattr(optimizer, "weight_decay", 0)
    if isinstance(optimizer, SGD):
        return "sgd with decay" if decay else "sgd", [lr, optimizer.momentum, decay]
    weights = [(1 - beta**optimizer.steps) / (1 - beta) for beta in optimizer.betas]
    return "adam", [lr, 1 - lr * decay if isinstance(optimizer, AdamW) else 1, *optimizer.betas, *weights, optimizer.eps]


def sum_of_squares(arrays: list[Array]) -> float:
    if len(arrays) <= AT_A_TIME and _takes([(array,) for array in arrays]):
        return native().elementwise.sum_of_squares(arrays)
    return sum(float(np.einsum("i,i", flat, flat)) for flat in (array.ravel("K") for array in arrays))
