"""Watch a batch pass through a net."""

import contextlib
import copy
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from ..backend import Array
from ..randomness import rng
from .mode import is_training

if TYPE_CHECKING:
    from .base import Layer


class Visit(NamedTuple):
    name: str
    layer: "Layer"
    x: Array
    y: Array
    training: bool


def duplicate(layer: "Layer") -> "Layer":
    """A deep copy that still draws from the one generator."""
    return copy.deepcopy(layer, {id(rng()): rng()})


@contextlib.contextmanager
def tracing(net: "Layer") -> Iterator[list[Visit]]:
    """A list that gains each call of a ``forward`` in ``net``: children before their parents, and the net last."""
    visits: list[Visit] = []
    names: dict[int, tuple[Layer, list[str]]] = {}
    for name, layer in [("", net), *net._descendants()]:
        names.setdefault(id(layer), (layer, []))[1].append(name)

    def watch(layer: "Layer", names: list[str], x: Array, *args: Any, **kwargs: Any) -> Any:
        before = copy.deepcopy(x)  # in case the layer writes into it
        result = type(layer).forward(layer, x, *args, **kwargs)
        if isinstance(result, tuple) and not args and not kwargs:
            visits.append(Visit(names[0], layer, before, result[0], is_training()))
            names.append(names.pop(0))  # a layer that stands twice has two names
        return result

    for layer, its_names in names.values():
        vars(layer)["forward"] = functools.partial(watch, layer, its_names)
    try:
        yield visits
    finally:
        for layer, _ in names.values():
            del vars(layer)["forward"]
