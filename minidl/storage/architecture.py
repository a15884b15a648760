"""A net's structure as JSON, and back. Only built-in layers are ever built from a file."""

from typing import Any

from .. import engine, layers
from ..layers.base import Layer
from ..layers.description import constructor_arguments, constructor_values
from ..layers.tensors import Buffer

BUILT_IN: dict[str, Any] = {name: getattr(layers, name) for name in layers.__all__ if name != "Layer"}
BUILT_IN["AutoConv"] = engine.AutoConv
MOST_LAYERS, MOST_DEPTH = 10_000, 32
USE_INTO = "build the net, then load(path, into=net)"


def describe(net: Layer) -> dict[str, Any]:
    """Each layer as its type and its constructor's arguments, which it keeps in attributes of the same names."""
    numbers: dict[int, int] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [encode(member) for member in value]
        if not isinstance(value, Layer):
            return value.item() if hasattr(value, "item") else value
        value = engine.uncompiled(value)
        if id(value) in numbers:
            return {"same": numbers[id(value)]}
        if BUILT_IN.get(type(value).__name__) is not type(value):
            listed = (pair for pair in value.sublayers() if not isinstance(pair[1], engine.Compiled))
            inside = [f"{name} {type(item).__name__}" for name, item in listed]
            return {"custom": type(value).__name__, "layers": inside}
        arguments = constructor_values(value)
        if named := arguments.pop("named", None):
            arguments["named"] = list(named.items())  # in order
        if "bias" in arguments:
            arguments["bias"] = arguments["bias"] is not None
        description = {"type": type(value).__name__} | {name: encode(given) for name, given in arguments.items()}
        numbers[id(value)] = len(numbers)
        return description

    first: dict[Buffer, str] = {}
    ties = {name: first[tensor] for name, tensor in net.tensors().items() if first.setdefault(tensor, name) != name}
    return {"layers": encode(net), "ties": ties}


def with_defaults(value: Any) -> Any:
    """A description in which each layer also has the arguments that were added after the file was written."""
    if not isinstance(value, dict):
        return [with_defaults(member) for member in value] if isinstance(value, list) else value
    arguments = constructor_arguments(BUILT_IN[value["type"]]) if value.get("type") in tuple(BUILT_IN) else []
    defaults = {argument.name: argument.default for argument in arguments if argument.default is not argument.empty}
    return defaults | {key: member if key == "ties" else with_defaults(member) for key, member in value.items()}


def check_limits(description: dict[str, Any]) -> None:
    """Raise if the net is too large to rebuild. A shared layer counts each time that a forward pass would run it."""
    finished: list[tuple[int, int]] = []  # by the numbers that "same" uses

    def measure(value: Any) -> tuple[int, int]:
        """How many layers there are in a value, and how deep they are nested."""
        if isinstance(value, list):
            sizes = [measure(member) for member in value]
            count, depth = sum(count for count, _ in sizes), max((depth for _, depth in sizes), default=0)
        elif not isinstance(value, dict) or "custom" in value:
            count, depth = 0, 0
        elif "same" in value:
            count, depth = finished[value["same"]]
        else:
            count, depth = (inside + 1 for inside in measure(list(value.values())))
            finished.append((count, depth))
        if count > MOST_LAYERS or depth > MOST_DEPTH:
            raise ValueError(f"the net is over the limit of {MOST_LAYERS} layers, nested {MOST_DEPTH} deep: {USE_INTO}")
        return count, depth

    measure(description["layers"])


def build(description: dict[str, Any]) -> Layer:
    """The net that ``describe`` described, with new tensors."""
    check_limits(description)
    finished: list[Layer] = []

    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(decode(member) for member in value)
        if not isinstance(value, dict):
            return value
        if "custom" in value:
            raise ValueError(f"{value['custom']} is not a built-in layer: {USE_INTO}")
        if "same" in value:
            return finished[value["same"]]
        if value["type"] not in BUILT_IN:
            raise ValueError(f"there is no layer called {value['type']!r}")
        kind = BUILT_IN[value["type"]]
        arguments = {name: decode(given) for name, given in value.items() if name != "type"}
        starred = [arguments.pop(a.name) for a in constructor_arguments(kind) if a.kind is a.VAR_POSITIONAL]
        named = dict(arguments.pop("named", ()))
        finished.append(kind(*(starred[0] if starred else ()), **arguments, **named))
        return finished[-1]

    net = decode(description["layers"])
    _tie(net, description["ties"])
    return net


def _tie(net: Layer, ties: dict[str, str]) -> None:
    """Replace each tensor named in ``ties`` with the earlier one that it was the same object as."""
    tensors = net.tensors()
    for prefix, layer in [("", net), *net.walk()]:
        for attribute in vars(layer) if isinstance(layer, Layer) else ():
            name = f"{prefix}.{attribute}".lstrip(".")
            if name in tensors and name in ties and isinstance(getattr(layer, attribute), Buffer):
                setattr(layer, attribute, tensors[ties[name]])
