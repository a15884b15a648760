"""Keep an optimizer from moving parameters that were frozen after it was made."""

import functools
from collections.abc import Callable
from typing import TypeVar

from ..backend import Array, device_of, move, to_numpy
from ..layers.base import Layer
from ..layers.tensors import Parameter
from ..optim import Optimizer

Result = TypeVar("Result")


def sparing_frozen(net: Layer, optimizer: Optimizer, work: Callable[[], Result]) -> Result:
    """Call ``work`` while the optimizer holds throwaway copies of those parameters, and of its state for them.

    A gradient of zero would not be enough, since momentum and weight decay move a parameter all the same.
    """
    frozen = {*net.tensors().values()} - {item for _, item in net.walk(trainable=True)}
    copies: dict[Parameter, Parameter] = {p: Parameter(p.value) for p in optimizer.params if p in frozen}
    if not copies:
        return work()
    own = {name: getattr(optimizer, name) for name in ("params", "groups", "_state")}
    restore = functools.partial(vars(optimizer).update, own)  # one step, which a Ctrl-C cannot cut short
    try:
        vars(optimizer).update(
            params=[copies.get(p, p) for p in own["params"]],
            groups=[group | {"params": [copies.get(p, p) for p in group["params"]]} for group in own["groups"]],
            _state=[_copied(state) if p in copies else state for p, state in zip(own["params"], own["_state"])],
        )
        return work()
    finally:
        restore()


def _copied(state: dict[str, Array]) -> dict[str, Array]:
    return {name: move(to_numpy(array).copy(), device_of(array)) for name, array in state.items()}
