"""Assignments to layers and their tensors that would do nothing, or would lose a weight."""

from typing import Any, NoReturn

import numpy as np

from ..backend import Array, device_for
from ..validation import as_numbers

FREEZE = "to stop a layer from learning, wrap it, as in net[0] = Frozen(net[0])"
HABITS = {  # from other frameworks
    "data": "a tensor's array is its .value",
    "requires_grad": FREEZE,
    "trainable": FREEZE,
    "training": "the mode is set by `with eval_mode():`, or for one layer by Frozen(layer)",
}


class StaysFloat:
    """For a tensor's ``value``: if it holds floats, whatever is assigned to it becomes floats, and writable."""

    def __set__(self, tensor: Any, value: Array) -> None:
        value, old = as_numbers(value, "value"), vars(tensor).get("value")
        if old is not None and old.dtype.kind == "f" and value.dtype not in (np.float32, np.float64):
            with device_for(value):
                value = value.astype(old.dtype)
        vars(tensor)["value"] = writable(value)


def writable(array: Array) -> Array:
    """A copy, if need be. joblib sends large arrays to its workers as read-only memory maps."""
    return np.array(array) if isinstance(array, np.ndarray) and not array.flags.writeable else array


def set_state(tensor: Any, state: dict[str, Any]) -> None:
    vars(tensor).update({name: writable(item) for name, item in state.items()})


def refuse_as_array(tensor: object, *_: object, **__: object) -> NoReturn:
    raise TypeError(f"a {type(tensor).__name__} is no array: compute with its .value")


class Habit:
    """An attribute that tensors have in other frameworks."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, tensor: object, _: object) -> NoReturn:
        raise _no_such(tensor, self.name)

    __set__ = __get__


def check_assignment(layer: Any, name: str, value: Any, tensor_class: type) -> None:
    """A user's own class may have a use for the habits' names."""
    built_in, old = type(layer).__module__.startswith("minidl."), vars(layer).get(name, ...)
    if built_in and name in HABITS:
        raise _no_such(layer, name)
    is_tensor = isinstance(old, tensor_class) or (built_in and name == "bias" and old is None)
    if is_tensor and not isinstance(value, tensor_class | None):
        raise TypeError(
            f"{type(layer).__name__}.{name} must be a Parameter or a Buffer, got a {type(value).__name__}: "
            f"write layer.{name}.value = array, or layer.{name} = Parameter(array)"
        )


def _no_such(owner: object, name: str) -> AttributeError:
    return AttributeError(f"a {type(owner).__name__} has no {name}: {HABITS[name]}")
