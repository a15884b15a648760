"""*Keys* stand for samples that are read only when a batch needs them."""

import inspect
import numbers
import os
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ..backend import Array, on_gpu, to_numpy


class Rows:
    """Some rows of a memory map. NumPy's own indexing would read them all into memory."""

    def __init__(self, mapped: Any, positions: Array):
        self.mapped: Any = mapped.mapped if isinstance(mapped, Rows) else mapped
        self.positions: Array = mapped.positions[positions] if isinstance(mapped, Rows) else positions
        self.shape, self.ndim, self.dtype = (len(positions), *mapped.shape[1:]), mapped.ndim, mapped.dtype

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: Any) -> Array:
        return self.mapped[self.positions[index]]


def as_keys(keys: Any) -> Array:
    """An array. The items of a list stay the objects that they are, unless they are numbers."""
    if isinstance(keys, list | tuple) and not all(isinstance(key, numbers.Number) for key in keys):
        return np.fromiter(keys, object)
    return keys if on_gpu(keys) or isinstance(keys, Rows | np.memmap) else np.asarray(keys)


def pick(keys: Any, index: Any) -> Any:
    if isinstance(keys, Rows | np.memmap):
        return Rows(keys, np.arange(len(keys))[index])
    return None if keys is None else keys[index]


def checksum(keys: Any, start: int = 0) -> int:
    """Of an array, or of whatever is in it. An object of another class is known only by its class."""
    if isinstance(keys, str | bytes | os.PathLike):
        return zlib.crc32(os.fsencode(keys) + b"\0", start)
    holds_numbers = on_gpu(keys) or (isinstance(keys, np.ndarray) and keys.dtype.kind not in "OUT")
    if holds_numbers or isinstance(keys, numbers.Number):
        return zlib.crc32(np.ascontiguousarray(to_numpy(keys)).tobytes(), start)
    if not isinstance(keys, list | tuple | dict | np.ndarray):
        return checksum(type(keys).__name__, start)
    for key in keys.items() if isinstance(keys, dict) else keys:
        start = checksum(key, start)
    return start


def needs_two_arguments(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind("x")
    except (TypeError, ValueError) as error:  # the second is for a function with no signature, such as a ufunc
        return isinstance(error, TypeError)
    return False
