"""An optimizer's step on all cores."""

import functools

from ..optim import SGD, Adam, AdamW, Optimizer
from .switch import declines
from .tuned.pieces import in_step

_AS_WRITTEN: dict[type, object] = {kind: (kind.step, kind.update) for kind in (SGD, Adam, AdamW)}


def step(optimizer: Optimizer) -> None:
    """``optimizer.step()``, by its own ``update``, on pieces that stay in the cache. So the bits are the same."""
    kind = type(optimizer)
    ours = _AS_WRITTEN.get(kind) == (kind.step, kind.update) and vars(optimizer).keys().isdisjoint(("step", "update"))
    if not ours or any(declines(parameter.value) for parameter in optimizer.params):
        return optimizer.step()
    update = functools.partial(optimizer.update, optimizer.next_rate())
    for arrays in optimizer.arrays():
        in_step(update, *arrays)
    optimizer.zero_grad()
