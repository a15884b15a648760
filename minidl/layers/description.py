"""A layer as text: the call that makes it, and a table of what is in it."""

import inspect
import numbers
import reprlib
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .tensors import Buffer, Parameter
from .tracing import Visit, trace_sample


def constructor_arguments(cls: type) -> list[inspect.Parameter]:
    init = cls.__init__  # type: ignore[misc]
    return [] if init is object.__init__ else list(inspect.signature(init).parameters.values())[1:]


def constructor_values(layer: Any) -> dict[str, Any]:
    """What the layer keeps in attributes named like its arguments, with ``...`` for any that it does not."""
    arguments = constructor_arguments(type(layer))
    values: dict[str, Any] = {argument.name: getattr(layer, argument.name, ...) for argument in arguments}
    if "named" in values and hasattr(layer, "_by_kind"):  # a Sequential keeps both kinds in one list
        values["layers"], values["named"] = layer._by_kind()
    return values


@reprlib.recursive_repr()
def constructor_call(layer: Any) -> str:
    """Each argument that is not at its default, if the layer keeps it in an attribute of the same name."""
    shown: list[str] = []
    for argument, value in zip(constructor_arguments(type(layer)), constructor_values(layer).values()):
        required = argument.default is argument.empty
        if argument.default is True and value is None:  # as bias=False leaves it
            value = False
        if argument.kind is argument.VAR_POSITIONAL:
            shown += map(repr, value if isinstance(value, list | tuple) else ())
        elif argument.kind is argument.VAR_KEYWORD:
            shown += (f"{name}={item!r}" for name, item in (value.items() if isinstance(value, dict) else ()))
        elif isinstance(value, numbers.Number | str | tuple | list) or hasattr(value, "forward"):
            if required and argument.kind is not argument.KEYWORD_ONLY:
                shown.append(repr(value))
            elif repr(value) != repr(argument.default):
                shown.append(f"{argument.name}={value!r}")
        elif required:
            shown.append("...")
    inside = ", ".join(shown)
    if len(inside) > 80 or "\n" in inside:
        inside = "\n" + textwrap.indent(",\n".join(shown), "    ") + ",\n"
    return f"{type(layer).__name__}({inside})"


class Table(str):
    """Text that a prompt or a notebook shows as it is, without quotes."""

    def __repr__(self) -> str:
        return str(self)


def summary(net: Any, input_shape: Sequence[int], batch_size: int) -> str:
    """A layer that has a choice of methods says which it would take by its ``method_for``."""

    def method(visit: Visit) -> str:
        return visit.layer.method_for(visit.x, batch_size) if hasattr(visit.layer, "method_for") else ""

    return table(*trace_sample(net, input_shape), method)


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
    return Table("\n".join(f"{r[0]:<{a}}  {r[1]:<{b}}  {r[2]:<{c}}  {r[3]:>{d}}  {r[4]}".rstrip() for r in rows))


def _count(tensors: Iterable[Buffer]) -> int:
    return sum(tensor.value.size for tensor in set(tensors) if isinstance(tensor, Parameter))
