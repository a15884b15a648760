"""A layer's tensors as a whole: copied out, loaded, moved or cast."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..backend import Array, device_for, to_numpy
from ..devices import device_of, move, resolve_device
from ..validation import as_numbers
from .tensors import Buffer, Parameter

PYTORCH_COUNTER = "num_batches_tracked"  # its BatchNorm saves one, and ours has no use for it


def load(tensors: dict[str, Buffer], state: Mapping[str, Array]) -> None:
    state = {name: a for name, a in state.items() if name in tensors or not name.endswith(PYTORCH_COUNTER)}
    values = matching_state(state, {name: tensor.value for name, tensor in tensors.items()})
    first: dict[Buffer, str] = {}
    for name, tensor in tensors.items():
        twin = first.setdefault(tensor, name)
        if twin != name and to_numpy(values[twin]).tobytes() != to_numpy(values[name]).tobytes():
            raise ValueError(f"the state does not fit: {twin} and {name} differ, but are one tensor in this net")
    for name, tensor in tensors.items():
        with device_for(tensor.value):
            tensor.value[...] = values[name]  # in place, since it may be a view of another


def move_all(tensors: dict[str, Buffer], device: str) -> None:
    device = resolve_device(device)
    for tensor in tensors.values():
        tensor.value = move(tensor.value, device)
        if isinstance(tensor, Parameter):
            tensor.grad = move(tensor.grad, device)


def cast_all(tensors: dict[str, Buffer], dtype: Any) -> None:
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise TypeError(f"dtype must be float32 or float64, got {np.dtype(dtype)}")
    for tensor in tensors.values():
        with device_for(tensor.value):
            if tensor.value.dtype.kind == "f":
                tensor.value = tensor.value.astype(dtype, copy=False)
            if isinstance(tensor, Parameter):
                tensor.grad = tensor.grad.astype(dtype, copy=False)


def placement(layer: Any, x: Array) -> tuple[str, Any]:
    """The device and float type of a layer's tensors, or of ``x`` if it has none."""
    values = (item.value for _, item in layer.walk() if isinstance(item, Buffer))
    like = next((value for value in values if value.dtype.kind == "f"), x)
    return device_of(like), like.dtype


def matching_state(state: Mapping[str, Array], current: Mapping[str, Array]) -> dict[str, Array]:
    """Copies of ``state``'s arrays in the types and on the devices of ``current``, if all names and shapes match."""
    given = {name: as_numbers(to_numpy(value), name) for name, value in state.items()}
    shapes = {name: value.shape for name, value in given.items() if name in current}
    problems = {
        "missing": [name for name in current if name not in given],
        "not expected": [name for name in given if name not in current],
        "of another shape": [
            f"{name} is {shape}, expected {current[name].shape}"
            for name, shape in shapes.items()
            if shape != current[name].shape
        ],
    }
    lines = [
        f"\n  {len(names)} {problem}: {', '.join(names[:4])}{', ...' * (len(names) > 4)}"
        for problem, names in problems.items()
        if names
    ]
    if lines:
        raise ValueError(
            f"the state does not fit. Of its {len(given)} tensors and the {len(current)} needed:{''.join(lines)}"
        )
    return {name: move(given[name].astype(like.dtype, order="C"), device_of(like)) for name, like in current.items()}
