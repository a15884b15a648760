"""A layer as text: the call that makes it, and a table of what is in it."""

import inspect
import textwrap
from typing import TYPE_CHECKING

from .tensors import Parameter
from .tracing import Visit

if TYPE_CHECKING:
    from .base import Layer


def constructor_arguments(cls: type) -> list[inspect.Parameter]:
    init = cls.__init__  # type: ignore[misc]
    return [] if init is object.__init__ else list(inspect.signature(init).parameters.values())[1:]


def constructor_call(layer: "Layer") -> str:
    """Each argument that is not at its default: from the attribute of its name, or else as it was given."""
    shown: list[str] = []
    for argument in constructor_arguments(type(layer)):
        value = getattr(layer, argument.name, ...)
        if argument.kind is argument.VAR_POSITIONAL and isinstance(value, list | tuple):
            shown += map(repr, value)
            continue
        plain = isinstance(value, int | float | str | tuple) or any(value is child for _, child in layer._descendants())
        text = repr(value) if plain else layer._given.get(argument.name)
        if text is not None and text != repr(argument.default):
            by_position = argument.default is argument.empty and argument.kind is not argument.KEYWORD_ONLY
            shown.append(text if by_position else f"{argument.name}={text}")
    inside = ", ".join(shown)
    if len(inside) > 80 or "\n" in inside:
        inside = "\n" + textwrap.indent(",\n".join(shown), "    ") + ",\n"
    return f"{type(layer).__name__}({inside})"


def table(net: "Layer", visits: list[Visit], batch_size: int) -> str:
    """A row for each innermost layer that a batch visited, and a total."""
    rows = [("", "layer", "output", "parameters", "")]
    for name, layer, x, y, _ in visits:
        if not layer._descendants():
            rows.append((name, repr(layer), str(y.shape[1:]), f"{_count(layer):,}", layer._remark(x, batch_size)))
    trainable = sum(parameter.value.size for parameter in net.parameters())
    frozen = f"({trainable:,} trainable)" if trainable != _count(net) else ""
    rows.append(("", "total", "", f"{_count(net):,}", frozen))
    a, b, c, d = (max(len(row[i]) for row in rows) for i in range(4))
    return "\n".join(f"{r[0]:<{a}}  {r[1]:<{b}}  {r[2]:<{c}}  {r[3]:>{d}}  {r[4]}".rstrip() for r in rows)


def _count(layer: "Layer") -> int:
    return sum(tensor.value.size for tensor in set(layer.tensors().values()) if isinstance(tensor, Parameter))
