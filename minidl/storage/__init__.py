"""Model files. ``docs/files.md`` describes the format."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..backend import Array
from ..checking import bare_arrays
from ..classes import head, name_outputs, output_names
from ..engine import uncompiled
from ..layers import Affine, Layer, Sequential
from ..layers.initial import rebuilding
from ..layers.state import PYTORCH_COUNTER
from ..validation import require_int
from .architecture import USE_INTO, build, check_limits, describe
from .files import PathLike, blaming_file, check_writable, reading, write

__all__ = ["check_writable", "load", "save"]

OPTIMIZER = "optimizer/"  # before the names of a checkpoint's extra tensors


def save(
    net: Layer, path: PathLike, *, classes: Sequence[str] | None = None, input_shape: Sequence[int] | None = None
) -> None:
    """Write ``net`` to exactly ``path``, atomically. ``classes`` and ``input_shape`` default to the net's own."""
    if not isinstance(net, Layer):
        raise TypeError(f"call save(net, path), got a {type(net).__name__} for net")
    net = uncompiled(net)
    header = model_header(net, classes, input_shape)
    write(path, net.state_dict(), header)
    warn_of_bare_arrays(net, path)
    try:  # only a warning, and after writing, since an error here would cost the weights of a finished run
        check_limits(header["net"])
        if classes is not None:
            _check_classes(net, len(header["classes"]))
    except ValueError as error:
        warnings.warn(f"wrote {path}, but {error}", stacklevel=2)


def warn_of_bare_arrays(net: Layer, path: PathLike) -> None:
    if names := bare_arrays(net, "biufc"):
        message = f"{path} will lack {', '.join(names[:4])}: to have an array saved with its layer, wrap it in a Buffer"
        warnings.warn(message, stacklevel=3)


def load(path: PathLike, *, into: Layer | None = None, rename: Callable[[str], str | None] | None = None) -> Layer:
    """Rebuild the net in a model file or checkpoint, on the CPU; or fill ``into`` with its weights, all or nothing.

    ``rename(key)`` gives the name in ``into`` for each of the file's, or ``None`` to skip it.
    """
    if rename is not None and (into is None or not callable(rename)):
        raise TypeError(
            "rename needs a function, and a net whose names to match: load(path, into=net, rename=function)"
        )
    with reading(path) as (tensors, header):
        facts = _facts(header.get("classes"), header.get("input_shape"), header.get("notes"))
        state = model_state(tensors)
        net = _rebuild(header, state) if into is None else into
    if rename is not None:  # not while reading, which would take an error in it for damage to the file
        own = net.tensors()
        names = {key: rename(key) for key in state if key in own or not key.endswith(PYTORCH_COUNTER)}
        state = _renamed(state, names, net)
        skipped = {key for key, name in names.items() if name is None}
        if skipped - own.keys() or head(net) in map(own.get, skipped):  # so the net may not have the file's head
            facts["classes"] = None
    with blaming_file(path):
        net.load_state_dict(state)
    for name, fact in facts.items():
        if fact is not None:
            setattr(net, name, fact)
    name_outputs(net, facts["classes"])
    return net


def _renamed(state: dict[str, Array], names: dict[str, str | None], net: Layer) -> dict[str, Array]:
    """A tensor of the net that has a skipped key's name keeps its value, as a new head should."""
    keys: dict[str, str] = {}
    for key, name in names.items():
        if not isinstance(name, str | None):
            raise TypeError(f"rename must return a name or None, got {name!r} for {key}")
        if name is not None and keys.setdefault(name, key) != key:
            raise ValueError(f"rename gives both {keys[name]} and {key} the name {name}")
    if not keys:
        raise ValueError("rename skipped every tensor in the file: does it return the new name?")
    kept = {key: tensor.value for key, tensor in net.tensors().items() if names.get(key, "") is None}
    if len(kept) > len(keys):
        warnings.warn(
            f"rename returned None for {len(kept)} of the net's tensors, so only {len(keys)} load", stacklevel=3
        )
    return kept | {name: state[key] for name, key in keys.items()}


def model_header(net: Layer, classes: Any, input_shape: Any) -> dict[str, Any]:
    classes = (output_names(net) or None) if classes is None else classes
    return {"net": describe(net), **_facts(classes, net.input_shape if input_shape is None else input_shape, net.notes)}


def model_state(tensors: dict[str, Array]) -> dict[str, Array]:
    """Without a checkpoint's optimizer."""
    return {name: array for name, array in tensors.items() if not name.startswith(OPTIMIZER)}


def _facts(classes: Any, input_shape: Any, notes: Any) -> dict[str, Any]:
    if isinstance(classes, str):
        raise TypeError(f"classes must be a list of names, got the text {classes!r}")
    if not isinstance(notes, dict | None):
        raise TypeError(f"notes must be a dict, got a {type(notes).__name__}")
    return {
        "classes": None if classes is None else [str(name) for name in classes],
        "input_shape": None if input_shape is None else tuple(require_int("input_shape", size) for size in input_shape),
        "notes": notes,
    }


def _check_classes(net: Layer, count: int) -> None:
    """Where a last ``Affine`` tells the number of outputs without running the net. One output can score two classes."""
    while isinstance(net, Sequential) and len(net):
        net = net[-1]
    if isinstance(net, Affine) and count not in (net.out_features, max(net.out_features, 2)):
        raise ValueError(f"it names {count} classes for a net with {net.out_features} outputs")


def _rebuild(header: dict[str, Any], state: dict[str, Array]) -> Layer:
    if not header:
        raise ValueError(f"it holds weights but no architecture: {USE_INTO}")
    net = rebuilding((array.shape for array in state.values()), lambda: build(header["net"]))
    return net.astype(np.float64) if any(array.dtype == np.float64 for array in state.values()) else net
