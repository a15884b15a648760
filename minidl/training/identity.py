"""What makes one run the same as another, as JSON for its checkpoint and its ranks."""

import functools
import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..backend import device_for, on_gpu, to_numpy
from ..data.dataset import Dataset
from ..data.keys import checksum
from ..layers.base import Layer
from ..layers.description import constructor_arguments
from ..layers.state import placement
from ..optim import SGD, Adam, AdamW, Optimizer
from ..storage.architecture import describe
from ..storage.files import as_json

SIMPLE = bool | int | float | str | np.generic
OPTIONS = {SGD: ["momentum", "weight_decay", "nesterov"], Adam: ["betas", "eps"], AdamW: ["weight_decay"]}
FEW_SAMPLES = 8
FUNCTIONS = ("loss", "augment", "metric", "watch")


def describe_run(
    net: Layer,
    train: Dataset,
    validation: Dataset | None,
    batch_size: int,
    patience: int | None,
    **functions: Callable[..., Any] | None,
) -> dict[str, Any]:
    layers = [("", net), *net.sublayers()]
    return {
        "classes": train.classes,
        "training data": _fingerprint(train),
        "validation data": None if validation is None else _fingerprint(validation),
        "validation classes": None if validation is None else validation.classes,
        "batch size": batch_size,
        "precision": str(placement(net, train.take(slice(1))[0])[1]),
        "patience": patience,
        **{name: None if function is None else _function(function) for name, function in functions.items()},
        **{f"{key} of layer {name}".strip(): value for name, layer in layers for key, value in _options(layer).items()},
    }


def describe_optimizer(optimizer: Optimizer) -> dict[str, Any]:
    def shown(option: Any) -> Any:
        return "schedule" if callable(option) else option

    groups = [{key: len(x) if key == "params" else shown(x) for key, x in group.items()} for group in optimizer.groups]
    rare = {"clip": optimizer.clip, "groups": None if groups == [{"params": len(optimizer.params)}] else groups}
    names = [name for kind, own in OPTIONS.items() if isinstance(optimizer, kind) for name in own]
    usual = {"type": type(optimizer).__name__, "lr": shown(optimizer.lr)}
    return usual | {key: x for key, x in rare.items() if x} | {name: getattr(optimizer, name) for name in names}


def describe_rank(net: Layer, optimizer: Optimizer, run: dict[str, Any]) -> dict[str, Any]:
    """All that the ranks of a run must agree on, but not their weights."""
    names = {tensor: name for name, tensor in net.tensors().items()}
    shapes = {f"the shape of {name}": str(tensor.value.shape) for tensor, name in names.items()}
    trained = [names.get(parameter, str(parameter.value.shape)) for parameter in optimizer.params]
    return as_json(run | describe(net) | shapes | describe_optimizer(optimizer) | {"trained parameters": trained})


def difference(then: Any, now: Any, name: str, wording: str = "{} was {!r}, now {!r}") -> str | None:
    """The first place where two pieces of JSON differ."""
    if isinstance(then, dict) and isinstance(now, dict):
        then = {key: False for key in now if now[key] is False} | then  # a switch that the file predates was off
        places = [(then.get(key), now.get(key), f"{name}'s {key}" if name in FUNCTIONS else key) for key in then | now]
    elif isinstance(then, list) and isinstance(now, list):
        if len(then) != len(now):
            return wording.format(f"the number of {name}", len(then), len(now))
        places = [(a, b, name) for a, b in zip(then, now)]
    else:
        same = then == now or json.dumps(then) == json.dumps(now)  # NaN is not equal to itself
        return None if same else wording.format(name, then, now)
    return next(filter(None, (difference(*place, wording) for place in places)), None)


def _fingerprint(dataset: Dataset) -> str:
    """Data that is read is known by its keys, its labels and a few samples."""
    arrays = [array for array in (dataset.x, dataset.y) if array is not None]
    total, step = 0, max((1 << 20) * len(dataset) // max(sum(math.prod(array.shape) for array in arrays), 1), 1)
    for start in range(0, len(dataset), step):
        with device_for(dataset.x):
            x, *labels = (to_numpy(array[start : start + step]) for array in arrays)
        for array in x, *(y if dataset.makes_targets else y.astype(np.float64) for y in labels):  # of whatever type
            total = checksum(array, total)
    for start in np.linspace(0, len(dataset) - 1, FEW_SAMPLES, dtype=int).tolist() if dataset.read else ():
        total = checksum(dataset.take(slice(start, start + 1)), total)
    kind = f" in a {type(dataset).__name__}" * dataset.has_own_batches
    return f"{len(dataset)} samples of {dataset.input_shape[1:]} with checksum {total:08x}{kind}"


def _function(function: Callable[..., Any]) -> dict[str, Any]:
    """Its name, and the simple options of a ``partial`` or of an object such as a ``RandomAffine``."""
    if isinstance(function, functools.partial):
        given = {f"argument {i + 1}": value for i, value in enumerate(function.args)} | function.keywords
        return _function(function.func) | {name: value for name, value in given.items() if _is_simple(value)}
    if hasattr(function, "__name__"):
        return {"function": function.__name__}
    return {"function": type(function).__name__} | _options(function)


def _options(thing: object) -> dict[str, Any]:
    """The constructor's simple arguments. A file's description of the net lacks those in a user's layer."""
    options = {argument.name: getattr(thing, argument.name, None) for argument in constructor_arguments(type(thing))}
    return {name: value for name, value in options.items() if isinstance(value, SIMPLE)}


def _is_simple(value: Any) -> bool:
    """A number, a text, or a short list or array of them."""
    if isinstance(value, list | tuple):
        return len(value) <= 1000 and all(isinstance(item, SIMPLE) for item in value)
    return isinstance(value, SIMPLE) or ((isinstance(value, np.ndarray) or on_gpu(value)) and value.size <= 1000)
