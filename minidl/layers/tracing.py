"""Watch a batch pass through a net, for ``summary`` and ``gradcheck``."""

import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from ..backend import Array
from ..randomness import rng
from .mode import is_training

Item = TypeVar("Item")


class Visit(NamedTuple):
    name: str
    layer: Any
    x: Array
    y: Array
    training: bool


def duplicate(layer: Item) -> Item:
    """A deep copy that still draws from the one generator."""
    return copy.deepcopy(layer, {id(rng()): rng()})


def trace(layers: list[tuple[str, Any]], run: Callable[[], object]) -> list[Visit]:
    """Each call that ``run`` makes of these layers' ``forward``, with children before their parents.

    A user's layer calls its children itself, so the only way to see those calls is to wrap each child's ``forward`` for
    a while. Give it the layers of a ``duplicate``, which no other thread can be using.
    """
    visits: list[Visit] = []

    def watch(layer: Any, forward: Callable[..., Any], x: Array, *args: Any, **kwargs: Any) -> Any:
        before = copy.deepcopy(x)  # in case the layer writes into it
        result = forward(x, *args, **kwargs)
        if isinstance(result, tuple) and not args and not kwargs:
            names = [name for name, other in layers if other is layer]  # a layer that stands twice has two
            name = names[sum(visit.layer is layer for visit in visits) % len(names)]
            visits.append(Visit(name, layer, before, result[0], is_training()))
        return result

    originals = {id(layer): (layer, vars(layer).get("forward")) for _, layer in layers}
    for layer, _ in originals.values():
        layer.forward = functools.partial(watch, layer, layer.forward)
    run()
    for layer, own in originals.values():
        del layer.forward
        if own:
            layer.forward = own
    return visits
