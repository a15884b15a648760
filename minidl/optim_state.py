"""An optimizer's bookkeeping: its groups of parameters, and the state that it keeps for each parameter."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .backend import Array, array_module, device_for, to_numpy
from .devices import device_of, move
from .layers.assignment import writable
from .layers.state import matching_state
from .layers.tensors import Parameter
from .validation import require_float, require_int


def checked_groups(optimizer: object, params: Any) -> list[dict[str, Any]]:
    """From parameters, or from dicts of some ``params`` and their own options."""
    given = [params] if isinstance(params, dict) else list(params)
    grouped = bool(given) and all(isinstance(item, dict) for item in given)
    groups = [_checked_group(optimizer, group) for group in (given if grouped else [{"params": given}])]
    everything = [parameter for group in groups for parameter in group["params"]]
    if not everything:
        raise ValueError("there are no parameters to optimize")
    if len(set(everything)) < len(everything):
        raise ValueError("a parameter is in more than one group")
    return groups


def _checked_group(optimizer: object, group: Any) -> dict[str, Any]:
    options = {"lr", "weight_decay"} & {"lr", *vars(optimizer)}
    if "params" not in group or not group.keys() <= {"params", *options}:
        raise ValueError(
            f"a group of {type(optimizer).__name__} has params and may have {sorted(options)}, got {list(group)}"
        )
    params = list(group["params"]) if isinstance(group["params"], Iterable) else [group["params"]]
    for parameter in params:
        if not isinstance(parameter, Parameter):
            raise TypeError(f"expected Parameters, as from net.parameters(), got a {type(parameter).__name__}")
    checked = {
        k: group[k] if k == "lr" and callable(group[k]) else require_float(k, group[k])
        for k in sorted(options & group.keys())
    }
    return {"params": list(dict.fromkeys(params)), **checked}


def zeros(params: list[Parameter], slots: tuple[str, ...]) -> list[dict[str, Array]]:
    if isinstance(slots, str):
        raise TypeError(f'slots must be a tuple of names, such as ("{slots}",)')
    return [{slot: _zeros_like(parameter.value) for slot in slots} for parameter in params]


def _zeros_like(value: Array) -> Array:
    with device_for(value):
        return array_module(value).zeros_like(value)


def follow(value: Array, state: dict[str, Array]) -> None:
    """Bring the state to the device and the float type of its parameter's ``value``."""
    with device_for(value):
        state.update({k: move(a, device_of(value)).astype(value.dtype, copy=False) for k, a in state.items()})


def unpickle(optimizer: Any, attributes: dict[str, Any]) -> None:
    vars(optimizer).update(attributes)
    for state in attributes.get("_state", ()):
        state.update({slot: writable(array) for slot, array in state.items()})


def saved(optimizer: Any) -> dict[str, Array]:
    arrays = {f"{i}.{slot}": array for i, state in enumerate(optimizer._state) for slot, array in state.items()}
    return {"steps": np.array(optimizer.steps, np.int64)} | {name: to_numpy(a).copy() for name, a in arrays.items()}


def load(optimizer: Any, state: Mapping[str, Array]) -> None:
    like = {f"{i}.{slot}": p.value for i, p in enumerate(optimizer.params) for slot in optimizer._state[i]}
    values = matching_state(state, {"steps": np.array(0, np.int64), **like})
    optimizer.steps = require_int("steps", int(values["steps"]), least=0)
    optimizer._state = [{slot: values[f"{i}.{slot}"] for slot in slots} for i, slots in enumerate(optimizer._state)]
