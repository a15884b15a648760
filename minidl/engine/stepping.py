"""The rest of a step of ``fit``, in the engine: the loss, the check on the gradients, and the update."""

import itertools
from collections.abc import Callable
from typing import Any

from ..backend import Array, array_module
from ..devices import on_its_device
from ..optim import Optimizer
from . import policy
from .formula import FLOAT, NoFormula
from .originals import why_own_code
from .plan import spec_of
from .tracing import update_formula

MOST_SLOTS = 6  # of an optimizer's state, since a kernel has only so many arguments


def _backend_for(x: Array) -> Any:
    device, dtype, shape = spec_of(x)
    return dtype == FLOAT and 0 not in shape and policy.allows(device) and policy.backend(device)


def add_loss(
    kind: Any, y: Array, target: Array, totals: tuple[Any, Any], **options: Any
) -> tuple[Array, Any, Any] | None:
    """A built-in loss's gradient, and the ``totals`` of the loss and of the right answers with this batch added.

    The loss is added once for each sample, or for ``softmax_loss`` each label. ``None`` if the engine declines.
    """
    backend = _backend_for(y)
    add = backend and spec_of(target)[0] == spec_of(y)[0] and backend.LOSSES.get(kind)
    return add(y, target, totals, **options) if add else None


def step(optimizer: Optimizer, check: Callable[[float], None] | None = None, watch: Any = None) -> None:
    """``optimizer.step()``, sooner. First, ``check`` gets the sum of the gradients' squares.

    Or else a GPU's kernels skip a step that its ``watch`` has found bad, and any other code waits to ask about it.
    """
    gate, wait = ((watch.finite.good, watch.finite.steps - 1), watch.wait) if watch else ((), lambda: None)
    backend = _backend_for(optimizer.params[0].value)
    rows = [(p.value, p.grad, *state.values()) for p, state in zip(optimizer.params, optimizer._state)]
    supported = backend and _is_formula(optimizer) and len(rows[0]) <= 2 + MOST_SLOTS and backend.can_update(rows)
    if check:
        grads = [parameter.grad for parameter in optimizer.params]
        quick = supported and getattr(backend, "sum_of_squares", None)
        check(quick(grads) if quick else sum(map(_sum_of_squares, grads)))
    if not supported:
        wait()
        return optimizer.step()
    for (lr, decay), pairs in itertools.groupby(zip(optimizer.begin_step(), rows), lambda pair: pair[0]):
        alike = [row for _, row in pairs]
        try:
            backend.update(*update_formula(optimizer, lr, decay, len(rows[0]) - 2), alike, *gate)
        except NoFormula as error:
            policy.notice(f"{type(optimizer).__name__}.update runs as written, since {error}")
            wait()
            for value, grad, *state in alike:
                optimizer.update(lr, decay, value, grad, *state)
                grad.fill(0)


def _is_formula(optimizer: Optimizer) -> bool:
    """Only ``update`` is traced, so the rest of a step must be the base class's. The plan has looked for edits."""
    steps = (getattr(type(optimizer), name) is getattr(Optimizer, name) for name in ("step", "zero_grad", "arrays"))
    return not why_own_code(optimizer) and all(steps)


@on_its_device
def _sum_of_squares(grad: Array) -> float:
    return float(array_module(grad).einsum("i,i", flat := grad.ravel(), flat))
