"""Watch a batch pass through a net, and tabulate what each layer did with it."""

import copy
import functools
from typing import Any, NamedTuple

import numpy as np

from ..backend import Array, move, on_gpu
from ..ops.cost import choose_method
from ..randomness import rng
from ..validation import whole
from .base import Layer, checked_forward, placement
from .convolution import AutoConv
from .mode import eval_mode, is_training
from .tensors import Parameter, Shape


class Visit(NamedTuple):
    name: str
    layer: Layer
    x: Array
    y: Array
    training: bool


def duplicate(layer: Layer) -> Layer:
    """A deep copy that still draws from the one generator."""
    return copy.deepcopy(layer, {id(rng()): rng()})


def trace(net: Layer, x: Array) -> list[Visit]:
    """Each call of a ``forward`` in a copy of ``net``: children before their parents, and the net itself last."""
    net, visits = duplicate(net), []
    names: dict[int, tuple[Layer, list[str]]] = {}
    for name, layer in [("", net), *net.walk()]:
        if isinstance(layer, Layer):
            names.setdefault(id(layer), (layer, []))[1].append(name)

    def watch(layer: Layer, names: list[str], x: Array, *args: Any, **kwargs: Any) -> Any:
        before = copy.deepcopy(x)  # in case the layer writes into it
        result = type(layer).forward(layer, x, *args, **kwargs)
        if isinstance(result, tuple) and not args and not kwargs:
            visits.append(Visit(names[0], layer, before, result[0], is_training()))
            names.append(names.pop(0))  # a layer that stands twice has two names
        return result

    for layer, its_names in names.values():
        vars(layer)["forward"] = functools.partial(watch, layer, its_names)
    checked_forward(net, x)
    for layer, _ in names.values():
        del vars(layer)["forward"]
    return visits


def summary(net: Layer, input_shape: Shape, batch_size: int) -> str:
    x = np.zeros((1, *(whole("each size in input_shape", size) for size in input_shape)), np.float32)
    with eval_mode():
        visits = trace(net, move(x, placement(net, x)[0]))
    rows = [("", "layer", "output", "parameters", "")]
    for name, layer, x, y, _ in visits:
        if any(isinstance(item, Layer) for _, item in layer.walk()):
            continue
        method = ""
        if isinstance(layer, AutoConv):
            method = choose_method(layer.shape_for((batch_size, *x.shape[1:])), on_gpu(x))
        rows.append((name, repr(layer), str(y.shape[1:]), f"{_count(layer):,}", method))
    trainable = sum(parameter.value.size for parameter in net.parameters())
    frozen = f"({trainable:,} trainable)" if trainable != _count(net) else ""
    rows.append(("", "total", "", f"{_count(net):,}", frozen))
    a, b, c, d = (max(len(row[i]) for row in rows) for i in range(4))
    return "\n".join(f"{r[0]:<{a}}  {r[1]:<{b}}  {r[2]:<{c}}  {r[3]:>{d}}  {r[4]}".rstrip() for r in rows)


def _count(layer: Layer) -> int:
    return sum(tensor.value.size for tensor in set(layer.tensors().values()) if isinstance(tensor, Parameter))
