"""The rest of a step of ``fit``, in the engine: the loss, the check on the gradients, and the update."""

import functools
import itertools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import losses
from ..backend import Array, array_module
from ..devices import on_its_device
from ..labels import Checked
from ..optim import SGD, Adam, AdamW, Optimizer
from ..validation import require_float
from . import gpu
from .originals import has_own_methods, is_original
from .switch import in_large_job, is_off, native, suits

_NATIVE = f"{__package__}.native"  # an update alone is never worth importing it for
_layout = operator.attrgetter("shape", "__class__", "dtype", "flags.c_contiguous", "flags.writeable")
LEAST_NUMBERS = 1 << 12
AT_A_TIME = 1200  # arrays, since a program has only so many slots


def cross_entropy(
    logits: Array, checked: Checked, *, label_smoothing: float = 0, **options: Any
) -> tuple[Array, Array]:
    """``softmax_loss``."""
    labels = checked.labels
    usual = logits.ndim == 2 and labels.shape == logits.shape[:1] and not options
    if not (usual and in_large_job() and suits(logits) and native()):
        return losses.softmax_loss(logits, checked, label_smoothing=label_smoothing, **options)
    smoothing = require_float("label_smoothing", label_smoothing, high=1)
    each, gradient = np.empty(len(logits), np.float32), np.empty(logits.shape, np.float32)
    native().softmax.cross_entropy(smoothing, each, gradient, np.ascontiguousarray(logits), labels.astype(np.float32))
    return np.array(sum(each.tolist()) / len(each)), gradient


def step(optimizer: Optimizer, check: Callable[[float], None] | None = None) -> None:
    """``optimizer.step()``, sooner. First, ``check`` gets the sum of the gradients' squares."""
    arrays, each = _arrays(optimizer), 3 if type(optimizer) is SGD else 4  # for each parameter
    on_cpu = _NATIVE in sys.modules and arrays and suits(arrays[0]) and _can_update(tuple(map(_layout, arrays)), each)
    if check and on_cpu and len(arrays) <= AT_A_TIME:
        check(native().elementwise.sum_of_squares(arrays[1::each]))
    elif check:
        check(sum(_sum_of_squares(parameter.grad) for parameter in optimizer.params))
    if not (on_cpu or (table := gpu.updates.table_of(arrays, each))):
        return optimizer.step()
    first = 0
    for options, alike in itertools.groupby(optimizer.begin_step()):
        (name, settings), end = _formula(optimizer, *options), first + each * len(list(alike))
        some, first = arrays[first:end], end
        if on_cpu:
            for start in range(0, len(some), AT_A_TIME):
                native().updates.update(name, np.array(settings, np.float32), *some[start : start + AT_A_TIME])
        else:
            gpu.updates.update(name, settings, table if len(some) == len(arrays) else gpu.updates.table_of(some, each))


@on_its_device
def _sum_of_squares(grad: Array) -> float:
    return float(array_module(grad).einsum("i,i", flat := grad.ravel(), flat))


def _arrays(optimizer: Optimizer) -> list[Array]:
    """Empty, unless the optimizer is as we wrote it."""
    if is_off() or type(optimizer) not in (SGD, Adam, AdamW) or not is_original(type(optimizer)):
        return []
    if has_own_methods(optimizer):
        return []
    return [a for p, state in zip(optimizer.params, optimizer._state) for a in (p.value, p.grad, *state.values())]


@functools.lru_cache(16)
def _can_update(layouts: tuple[Any, ...], each: int) -> bool:
    sizes = [math.prod(shape) for shape, *_ in layouts[::each]]
    usable = [(shape, np.ndarray, np.float32, True, True) for shape, *_ in layouts[::each] for _ in range(each)]
    return list(layouts) == usable and all(sizes) and sum(sizes) >= LEAST_NUMBERS


def _formula(optimizer: Any, lr: float, decay: float) -> tuple[str, list[float]]:
    if isinstance(optimizer, SGD):
        return "sgd with decay" if decay else "sgd", [lr, optimizer.momentum, decay]
    weights = [(1 - beta**optimizer.steps) / (1 - beta) for beta in optimizer.betas]
    return "adam", [lr, 1 - lr * decay, *optimizer.betas, *weights, optimizer.eps]
