"""Watch a batch pass through a net, for ``summary`` and ``gradcheck``."""

import copy
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..backend import Array
from ..devices import move
from ..randomness import rng
from ..validation import require_int
from .mode import is_training
from .state import placement

Item = TypeVar("Item")


class Visit(NamedTuple):
    name: str
    layer: Any
    x: Array
    y: Array
    training: bool


def duplicate(layer: Item) -> Item:
    """A deep copy that still draws from the one generator. It shares modules too, as in ``self.xp = np``."""
    return copy.deepcopy(layer, {id(shared): shared for shared in (rng(), *sys.modules.values())})


def trace(net: Any, run: Callable[[], object]) -> list[Visit]:
    """Each call that ``run`` makes of ``forward``, on the net or a layer in it, with children before their parents.

    A user's layer calls its children itself, so the only way to see those calls is to wrap each child's ``forward`` for
    a while. Give it a ``duplicate``, which no other thread can be using.
    """
    layers, visits = [("", net), *net.sublayers()], list[Visit]()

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


def trace_sample(layer: Any, input_shape: Sequence[int]) -> tuple[Any, list[Visit]]:
    """A copy of the layer, and the way that one blank sample takes through it."""
    if isinstance(input_shape, int):
        raise TypeError(f"input_shape must be one sample's shape, such as ({input_shape},), got {input_shape}")
    shape = (1, *(require_int("each size in input_shape", size) for size in input_shape))

    def attempt(x: Array) -> tuple[Any, list[Visit]]:
        net = duplicate(layer)
        return net, trace(net, lambda: net(move(x, placement(net, x)[0])))

    try:
        return attempt(np.zeros(shape, np.float32))
    except (TypeError, IndexError):  # the net may look its input up
        return attempt(np.zeros(shape, np.int64))
