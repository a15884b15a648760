"""The one source of random numbers."""

import contextvars
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .backend import Array, array_module

_generator = np.random.Generator(np.random.PCG64())
substitute: contextvars.ContextVar[Any] = contextvars.ContextVar("substitute")  # for a trial call, on one thread


def rng() -> np.random.Generator:
    """The generator behind initial weights, batch order, dropout and augmentation."""
    return substitute.get(_generator)


def seed(n: int) -> None:
    """Restart ``rng()``, so that a run repeats."""
    _generator.bit_generator.state = np.random.PCG64(n).state


def uniform(shape: tuple[int, ...], like: Array) -> Array:
    """Float32 noise in [0, 1), made on the device of ``like`` and the same on every device.

    Two draws from ``rng()`` key a hash of each element's index, so no array has to travel to a GPU.
    """
    indices = array_module(like).arange(math.prod(shape), dtype=np.uint32)
    return hashed(indices, *hash_keys()).reshape(shape)


def hash_keys() -> Array:
    return rng().integers(2**32, size=2, dtype=np.uint32)


def hashed(indices: Array, stride: Array, offset: Array) -> Array:
    bits = indices * (stride | np.uint32(1)) + offset
    for shift, multiplier in (16, 0x85EBCA6B), (13, 0xC2B2AE35):  # MurmurHash3's mixing constants
        bits ^= bits >> np.uint32(shift)
        bits *= np.uint32(multiplier)
    return (bits >> np.uint32(8)).astype(np.float32) * 2.0**-24


def replayed(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call ``function``, and then put ``rng()`` back, so that its draws will be made again."""
    state = rng().bit_generator.state
    try:
        return function(*arguments)
    finally:
        rng().bit_generator.state = state
