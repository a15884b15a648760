"""Slips in a user's layer that leave its gradients right."""

import collections
import contextlib
import copy
import functools
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..backend import Array, on_gpu, to_numpy
from ..engine import switched_off
from ..layers.base import Layer, checked_forward
from ..layers.tensors import Buffer
from ..layers.tracing import duplicate, trace
from ..randomness import replayed, seed
from .trial import packed_like, parts

SAVED_FACTS = "classes", "input_shape", "notes"


def widening_layer(net: Layer, x: Any) -> str | None:
    """Says which layer is the first to turn float32 into float64, on a copy of the net."""
    visits = []
    with contextlib.suppress(Exception), switched_off():  # a layer may refuse float32, or may not be copied
        net, x = duplicate(net), packed_like(x, (a.astype("float32" if _is_float64(a) else a.dtype) for a in parts(x)))
        visits = trace(net, lambda: replayed(checked_forward, net, x))
    for name, layer, given, made, _ in visits:
        if any(map(_is_float64, parts(made))) and not any(map(_is_float64, parts(given))):
            wide = [key for key, tensor in layer.tensors().items() if _is_float64(tensor.value)]
            cure = f"make its {wide[0]} float32" if wide else "look for a new array or a scalar such as np.sqrt(2)"
            return f"{f'layer {name}, ' if name else ''}{type(layer).__name__} turns float32 into float64: {cure}"
    return None


def random_in_eval_mode(net: Layer, x: Any) -> list[str]:
    """A note on the first layer whose output depends on the generator even then."""
    runs = []
    for number in range(2):
        seed(number)
        twin = duplicate(net)
        with contextlib.suppress(Exception):  # a layer may be only for training
            runs.append(trace(twin, functools.partial(twin, copy.deepcopy(x))))
    for first, second in zip(*runs) if len(runs) == 2 else ():
        if [to_numpy(a).tobytes() for a in arrays_in(first.y)] != [to_numpy(a).tobytes() for a in arrays_in(second.y)]:
            what = f"layer {first.name}, " * bool(first.name) + type(first.layer).__name__
            return [f"{what} is random in eval mode too. If it should not be, as for dropout, ask is_training()"]
    return []


def _is_float64(array: Any) -> bool:
    return bool(getattr(array, "dtype", None) == np.float64)


def bare_arrays(net: Layer, kinds: str) -> list[str]:
    """The attributes with arrays of those kinds, such as ``"f"``, that are in no ``Parameter`` or ``Buffer``."""
    return [
        f"{prefix}.{name}".lstrip(".")
        for prefix, layer in [("", net), *net.sublayers()]
        for name, item in vars(layer).items()
        if name not in SAVED_FACTS and any(array.dtype.kind in kinds for array in arrays_in(item))
    ]


def arrays_in(item: Any, above: tuple[int, ...] = ()) -> Iterator[Array]:
    """However they are nested in containers and objects."""
    if isinstance(item, np.ndarray) or on_gpu(item):
        yield item
    elif not (id(item) in above or len(above) > 8 or isinstance(item, Layer | Buffer | type | types.ModuleType)):
        names = *getattr(item, "__dict__", ()), *getattr(item, "__slots__", ())
        members: Any = item.values() if isinstance(item, dict) else item
        if not isinstance(item, dict | list | tuple | collections.deque):
            members = [getattr(item, name, None) for name in names]
        for member in members:
            yield from arrays_in(member, (*above, id(item)))
