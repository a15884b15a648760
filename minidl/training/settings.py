"""The plain numbers that a user's function holds or reads. They tell one lambda from another.

Bytecode differs between versions of Python. So constants are put in the order of the source, and all else goes by name.
"""

import argparse
import contextlib
import dataclasses
import dis
import functools
import inspect
import itertools
import sys
import types
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..backend import Array, on_gpu, to_numpy
from ..data.augment import RandomAffine

MOST_NUMBERS = 1000  # in a list or an array. A longer one is data, and not a setting.
CONSTANTS = "LOAD_CONST", "LOAD_SMALL_INT", "RETURN_CONST"
NAMESPACES = types.SimpleNamespace, argparse.Namespace
LOCALS = "LOAD_DEREF", "LOAD_FAST", "STORE_FAST_LOAD_FAST"  # and the names that start like these


def settings_in(thing: Any, name: str, above: tuple[Any, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Each with a name. A function of the user's own is searched too, and any other is known by its name."""
    if thing is None or is_numbers(thing):
        values = to_numpy(thing)
        yield name, thing if values.size <= 16 else f"{values.size} numbers with checksum {_checksum(values)}"
    elif isinstance(thing, str) and isinstance(above[-1], RandomAffine):
        yield name, thing
    elif any(thing is other for other in above) or len(above) > 8:
        return
    elif isinstance(thing, dict | list | tuple) and len(thing) <= MOST_NUMBERS:
        yield name, f"{len(thing)} items"
        for key, item in thing.items() if isinstance(thing, dict) else enumerate(thing):
            if isinstance(key, str | int):
                yield from settings_in(item, f"{name}[{key!r}]", (*above, thing))
    elif callable(thing) or isinstance(thing, NAMESPACES) or dataclasses.is_dataclass(thing):
        yield name, getattr(thing, "__name__", type(thing).__name__)
        for key, item in _held_by(thing).items():
            yield from settings_in(item, f"{name}'s {key}", (*above, thing))


def _checksum(values: Array) -> str:
    return f"{zlib.crc32(values.astype('<f8').tobytes()):08x}"


def is_numbers(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic) or on_gpu(value):
        return bool(value.size <= MOST_NUMBERS and value.dtype.kind in "biuf")
    if isinstance(value, list | tuple):
        return len(value) <= MOST_NUMBERS and all(isinstance(item, int | float | np.number) for item in value)
    return isinstance(value, int | float)


def _held_by(thing: Any) -> dict[str, Any]:
    if isinstance(thing, functools.partial):
        return {"function": thing.func, "arguments": thing.args, **thing.keywords}
    if isinstance(thing, types.FunctionType):
        return _read_by(thing)
    if isinstance(thing, types.MethodType):
        return _read_by(thing.__func__, thing.__self__)
    if isinstance(thing, RandomAffine) or not callable(thing):
        return getattr(thing, "__dict__", {})
    return _read_by(type(thing).__call__, thing)


def _read_by(function: Any, *self: Any) -> dict[str, Any]:
    if not isinstance(function, types.FunctionType) or _is_from_a_library(function):
        return {}
    arguments = inspect.signature(function, follow_wrapped=False).parameters
    found = {name: each.default for name, each in arguments.items() if each.default is not each.empty}
    outer, scope = dict(function.__globals__), found | dict(zip(arguments, self))
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # it has no value yet
            scope[name] = cell.cell_contents
    steps = list(_instructions(function.__code__))
    for step in steps:
        if step.opname in ("STORE_GLOBAL", "STORE_DEREF"):  # a counter, and not a setting
            (outer if step.opname == "STORE_GLOBAL" else scope).pop(step.argval, None)
    for i, step in enumerate(steps):
        name = step.argval[-1] if isinstance(step.argval, tuple) and step.argval else step.argval
        known = outer if step.opname == "LOAD_GLOBAL" else scope if step.opname.startswith(LOCALS) else None
        if known and name in known:
            found.update([_followed(name, known[name], steps[i + 1 :])])
    places = {_place(step): list(_flat(step.argval)) for step in steps if step.opname in CONSTANTS}
    return found | {"constants": [number for place in sorted(places) for number in places[place]]}


def _followed(name: str, value: Any, steps: list[dis.Instruction]) -> tuple[str, Any]:
    """Through attributes and fixed keys, as in ``args.rate`` or ``config["rate"]``. The rest of those may change."""
    for step, after in itertools.pairwise(steps):
        is_attribute = step.opname in ("LOAD_ATTR", "LOAD_METHOD")
        if is_attribute and isinstance(value, dict) and step.argval == "get" and after.opname in CONSTANTS:
            return f"{name}[{after.argval!r}]", value.get(after.argval)
        if is_attribute and not is_numbers(value) and not isinstance(value, dict | list):
            name, value = f"{name}.{step.argval}", getattr(value, step.argval, None)
        elif step.opname in CONSTANTS and isinstance(value, dict) and _is_subscript(after):
            name, value = f"{name}[{step.argval!r}]", value.get(step.argval)
        elif not _is_subscript(step):
            break
    return name, value


def _is_subscript(step: dis.Instruction) -> bool:
    return step.opname == "BINARY_SUBSCR" or step.argrepr == "[]"


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _instructions(inner)


def _place(step: dis.Instruction) -> tuple[int, int, str]:
    where = step.positions or dis.Positions()
    return where.lineno or 0, where.col_offset or 0, repr(list(_flat(step.argval)))


def _flat(constant: Any) -> Iterator[Any]:
    if isinstance(constant, slice):
        constant = constant.start, constant.stop, constant.step
    if isinstance(constant, tuple | frozenset):
        for item in constant if isinstance(constant, tuple) else sorted(constant, key=repr):
            yield from _flat(item)
    elif isinstance(constant, int | float):
        yield constant


def _is_from_a_library(function: types.FunctionType) -> bool:
    """Its insides may change with any upgrade."""
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    return package in {"minidl", *sys.stdlib_module_names} or "-packages" in function.__code__.co_filename
