"""A net's structure as JSON, and back. Only layers in the table below are ever built from a file."""

from typing import Any, NamedTuple

from ..layers import activations, affine, containers, convolution, normalisation, pooling, shapes, spectral
from ..layers.base import Layer, constructor_arguments
from ..layers.tensors import Buffer

BUILT_IN: dict[str, type[Layer]] = {
    layer.__name__: layer
    for layer in (
        activations.Dropout, activations.LeakyReLU, activations.ReLU, activations.Sigmoid, activations.Tanh,
        affine.Affine,
        containers.Frozen, containers.Residual, containers.Sequential,
        convolution.AutoConv, convolution.Conv, convolution.FFTConv,
        normalisation.BatchNorm,
        pooling.AvgPool, pooling.GlobalAvgPool, pooling.MaxPool, pooling.Upsample,
        shapes.Flatten, shapes.Reshape,
        spectral.SpectralConv, spectral.SpectralPool, spectral.ToSpectrum,
    )
}  # fmt: skip
MOST_LAYERS, MOST_DEPTH = 10_000, 32


def describe(net: Layer) -> dict[str, Any]:
    """Each layer as its type and its constructor's arguments, which it keeps in attributes of the same names."""
    numbers: dict[int, int] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [encode(member) for member in value]
        if not isinstance(value, Layer):
            return value.item() if hasattr(value, "item") else value
        if id(value) in numbers:
            return {"same": numbers[id(value)]}
        if BUILT_IN.get(type(value).__name__) is not type(value):
            inside = [f"{name} {type(item).__name__}" for name, item in value.walk() if isinstance(item, Layer)]
            return {"custom": type(value).__name__, "layers": inside}
        arguments = {argument.name: getattr(value, argument.name) for argument in constructor_arguments(type(value))}
        if "bias" in arguments:
            arguments["bias"] = arguments["bias"] is not None
        description = {"type": type(value).__name__} | {name: encode(given) for name, given in arguments.items()}
        numbers[id(value)] = len(numbers)
        return description

    first: dict[Buffer, str] = {}
    ties = {name: first[tensor] for name, tensor in net.tensors().items() if first.setdefault(tensor, name) != name}
    return {"layers": encode(net), "ties": ties}


class _Built(NamedTuple):
    layer: Layer
    count: int  # type: ignore[assignment]  # of layers, with a shared one counted each time
    depth: int


def build(description: dict[str, Any]) -> Layer:
    built: list[_Built] = []
    total = 0

    def decode(value: Any, depth: int, children: list[_Built]) -> Any:
        nonlocal total
        if isinstance(value, list):
            return tuple(decode(member, depth, children) for member in value)
        if not isinstance(value, dict):
            return value
        if "custom" in value:
            raise ValueError(f"{value['custom']} is not a built-in layer: build the net, then load(path, into=net)")
        shared = built[value["same"]] if "same" in value else None
        total += shared.count if shared else 1
        if total > MOST_LAYERS or depth + (shared.depth if shared else 1) > MOST_DEPTH:
            raise ValueError(f"the net is over the limit of {MOST_LAYERS} layers, nested {MOST_DEPTH} deep")
        children.append(shared or construct(value, depth + 1))
        return children[-1].layer

    def construct(value: dict[str, Any], depth: int) -> _Built:
        if value["type"] not in BUILT_IN:
            raise ValueError(f"there is no layer called {value['type']!r}")
        kind, inside = BUILT_IN[value["type"]], list[_Built]()
        arguments = {name: decode(given, depth, inside) for name, given in value.items() if name != "type"}
        starred = [arguments.pop(a.name) for a in constructor_arguments(kind) if a.kind is a.VAR_POSITIONAL]
        layer = kind(*(starred[0] if starred else ()), **arguments)
        built.append(_Built(layer, 1 + sum(c.count for c in inside), 1 + max((c.depth for c in inside), default=0)))
        return built[-1]

    net = decode(description["layers"], 0, [])
    tensors = net.tensors()
    for prefix, layer in [("", net), *net.walk()]:
        for attribute in vars(layer) if isinstance(layer, Layer) else ():
            name = f"{prefix}.{attribute}".lstrip(".")
            if name in tensors and name in description["ties"] and isinstance(getattr(layer, attribute), Buffer):
                setattr(layer, attribute, tensors[description["ties"][name]])
    return net
