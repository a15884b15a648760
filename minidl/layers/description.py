"""A layer as text: the call that makes it, and a table of what is in it."""

import inspect
import numbers
import textwrap
from collections.abc import Callable, Iterable
from typing import Any

from .tensors import Buffer, Parameter
from .tracing import Visit


def constructor_arguments(cls: type) -> list[inspect.Parameter]:
    init = cls.__init__  # type: ignore[misc]
    return [] if init is object.__init__ else list(inspect.signature(init).parameters.values())[1:]


def constructor_call(layer: Any) -> str:
    """Each argument that is not at its default, if the layer keeps it in an attribute of the same name."""
    shown: list[str] = []
    for argument in constructor_arguments(type(layer)):
        value, required = getattr(layer, argument.name, ...), argument.default is argument.empty
        if argument.default is True and value is None:  # as bias=False leaves it
            value = False
        if argument.kind is argument.VAR_POSITIONAL:
            shown += map(repr, value if isinstance(value, list | tuple) else ())
        elif isinstance(value, numbers.Number | str | tuple | list) or hasattr(value, "forward"):
            if required and argument.kind is not argument.KEYWORD_ONLY:
                shown.append(repr(value))
            elif repr(value) != repr(argument.default):
                shown.append(f"{argument.name}={value!r}")
        elif required and argument.kind is not argument.VAR_KEYWORD:
            shown.append("...")
    inside = ", ".join(shown)
    if len(inside) > 80 or "\n" in inside:
        inside = "\n" + textwrap.indent(",\n".join(shown), "    ") + ",\n"
    return f"{type(layer).__name__}({inside})"


def table(net: Any, visits: list[Visit], method: Callable[[Visit], str]) -> str:
    """A row for each innermost layer that a batch visited, and a total."""
    rows = [("", "layer", "output", "parameters", "")]
    for visit in visits:
        if not visit.layer.sublayers():
            count = _count(visit.layer.tensors().values())
            rows.append((visit.name, repr(visit.layer), str(visit.y.shape[1:]), f"{count:,}", method(visit)))
    total, trainable = _count(net.tensors().values()), _count(net.parameters())
    rows.append(("", "total", "", f"{total:,}", f"({trainable:,} trainable)" if trainable != total else ""))
    a, b, c, d = (max(len(row[i]) for row in rows) for i in range(4))
    return "\n".join(f"{r[0]:<{a}}  {r[1]:<{b}}  {r[2]:<{c}}  {r[3]:>{d}}  {r[4]}".rstrip() for r in rows)


def _count(tensors: Iterable[Buffer]) -> int:
    return sum(tensor.value.size for tensor in set(tensors) if isinstance(tensor, Parameter))
