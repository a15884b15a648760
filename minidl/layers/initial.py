"""A built-in layer's first weights."""

import collections
import contextvars
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..backend import Array
from ..randomness import rng
from .tensors import Shape

_stored_shapes: contextvars.ContextVar[collections.Counter[Shape]] = contextvars.ContextVar("stored_shapes")


def initial(shape: Shape, *, fan_in: int = 0, fill: float = 0, normal: bool = False) -> Array:
    """A new float32 tensor: uniform in ``±1/√fan_in`` as in PyTorch, standard ``normal``, or else all ``fill``."""
    stored = _stored_shapes.get(None)
    if stored is not None:
        if stored[shape] < 1:
            raise ValueError(f"a layer needs a tensor of shape {shape}, which the file does not hold")
        stored[shape] -= 1
    if stored is not None or not (fan_in or normal):
        return np.full(shape, fill, np.float32)
    if normal:
        return rng().standard_normal(shape, np.float32)
    bound = 1 / math.sqrt(fan_in)
    return rng().uniform(-bound, bound, shape).astype(np.float32)


def rebuilding(shapes: Iterable[Shape], build: Callable[[], Any]) -> Any:
    """Call ``build`` for a file: new layers draw no random numbers, and can allocate only tensors of these shapes."""
    context = contextvars.copy_context()
    context.run(_stored_shapes.set, collections.Counter(shapes))
    return context.run(build)
