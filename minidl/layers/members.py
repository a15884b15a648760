"""How a layer finds its parameters and the layers inside it: by looking through its attributes."""

from collections.abc import Iterator
from typing import Any

from .assignment import check_assignment
from .tensors import Buffer, Parameter


class Members:
    """The part of ``Layer`` that knows what it holds."""

    _trainable = True  # whether parameters() looks inside
    _unnamed = ""  # an attribute that is left out of names: "0.weight", not "layers.0.weight"

    def parameters(self) -> list[Parameter]:
        """The parameters to train, each of them once."""
        return list(dict.fromkeys(item for _, item in self.walk(trainable=True) if isinstance(item, Parameter)))

    def tensors(self) -> dict[str, Buffer]:
        """Every parameter and buffer by name."""
        return {name: item for name, item in self.walk() if isinstance(item, Buffer)}

    def sublayers(self) -> list[tuple[str, Any]]:
        """Every layer inside this one, by name."""
        return [(name, item) for name, item in self.walk() if isinstance(item, Members)]

    def walk(self, *, trainable: bool = False) -> Iterator[tuple[str, Any]]:
        """Every layer, parameter and buffer inside this one, by name, in order of definition and with repeats."""
        return _walk(self, (), (), trainable)

    def _members(self) -> dict[str, Any]:
        return {"" if name == self._unnamed else name: value for name, value in vars(self).items()}

    def __setattr__(self, name: str, value: Any) -> None:
        check_assignment(self, name, value, Buffer)
        super().__setattr__(name, value)


def _walk(item: Any, path: tuple[str, ...], above: tuple[int, ...], trainable: bool) -> Iterator[tuple[str, Any]]:
    if id(item) in above:  # a child that refers back to its parent
        return
    if above and isinstance(item, Members | Buffer):
        yield ".".join(filter(None, path)), item
    members: Any = ()
    if isinstance(item, Members) and (item._trainable or not trainable):
        members = item._members().items()
    elif isinstance(item, dict | list | tuple):
        members = item.items() if isinstance(item, dict) else enumerate(item)
    for name, member in members:
        if isinstance(member, Members | Buffer | dict | list | tuple):
            yield from _walk(member, (*path, str(name)), (*above, id(item)), trainable)
