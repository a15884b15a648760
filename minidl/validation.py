"""Checks on options and arrays, with messages that say what was expected and what came."""

import math
import numbers
from typing import Any, TypeAlias

import numpy as np

from .backend import Array, on_gpu

Size: TypeAlias = int | tuple[int, ...]  # one number for all axes, or one for each


def require_int(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be a whole number, got {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return int(value)


def require_sizes(name: str, value: Any, count: int = 2, least: int = 1) -> tuple[int, ...]:
    """A whole number for each of ``count`` axes, from one for all or one for each."""
    sizes = value if isinstance(value, tuple | list) else [value] * count
    if len(sizes) != count:
        raise ValueError(f"{name} must be a whole number, or one for each of {count} axes, got {value!r}")
    return tuple(require_int(name, size, least) for size in sizes)


def require_float(name: str, value: Any, low: float = 0, high: float = math.inf) -> float:
    """A finite Python float. A NumPy float64 would turn float32 arrays into float64."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not (math.isfinite(value) and low <= float(value) <= high):
        raise ValueError(f"{name} must be a finite number from {low} to {high}, got {value}")
    return float(value)


def as_numbers(x: Any, name: str = "x") -> Array:
    """``x`` as an array of real numbers, on the device where it is."""
    x = x if on_gpu(x) or isinstance(x, np.lib.mixins.NDArrayOperatorsMixin) else np.asarray(x)  # or a duck array
    if x.dtype.kind not in "biuf":
        hint = '; for a pandas table with columns of several types, use .to_numpy("float32")' * (x.dtype == object)
        raise TypeError(f"{name} must hold real numbers, got {x.dtype}{hint}")
    return x


def as_floats(x: Any, name: str = "x") -> Array:
    """``x`` as float32, unless it is float64 already."""
    x = as_numbers(x, name)
    return x.astype(np.float64 if x.dtype.kind == "f" and x.dtype.itemsize >= 8 else np.float32, copy=False)
