"""The arrays that a layer owns, and how built-in layers make them and match their inputs to them."""

import collections
import contextvars
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..backend import Array, array_module, device_of, on_its_device
from ..randomness import rng
from ..validation import as_floats, as_numbers, refuse_raw_pixels
from .assignment import Habit, StaysFloat

Shape = tuple[int, ...]


class Buffer:
    """A ``value`` that is saved and moved with its layer, but not trained."""

    value: Array = StaysFloat()
    data, requires_grad, trainable = Habit(), Habit(), Habit()

    @on_its_device
    def __init__(self, value: Array):
        self.value = as_numbers(value, "value").copy()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.value.dtype} {self.value.shape} on {device_of(self.value)})"


class Parameter(Buffer):
    """A ``value`` that is trained, and the ``grad`` that ``backward`` adds into."""

    classes: list[str] | None = None  # on a net's last one: what ``fit`` trained its outputs to stand for

    @on_its_device
    def __init__(self, value: Array):
        super().__init__(as_floats(value, "value"))
        self.grad = array_module(self.value).zeros_like(self.value)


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


def checked_inputs(x: Array, weight: Buffer, *others: Buffer | None) -> list[Array]:
    """``x``, and copies of the tensors' values in its type. A cache that holds those outlasts an optimizer's step."""
    x = checked_x(x, weight)
    return [x, *(None if tensor is None else tensor.value.astype(x.dtype) for tensor in (weight, *others))]


def checked_x(x: Array, weight: Buffer) -> Array:
    """``x`` in the wider of its own and the weight's float types, checked to be on the weight's device."""
    x = as_numbers(x)
    if x.dtype == np.uint8:
        refuse_raw_pixels(x)
    if x.device != weight.value.device:
        here, there = device_of(x), device_of(weight.value)
        raise ValueError(
            f'the input is on "{here}" but the parameters are on "{there}": '
            f'use to_device(x, "{there}") or net.to("{here}")'
        )
    return x.astype(np.float64 if x.dtype.kind == "f" and x.dtype.itemsize >= 8 else weight.value.dtype, copy=False)


def checked_dy(dy: Array, shape: Shape, like: Array = None) -> Array:
    """``dy``, checked against the output's shape so that it cannot broadcast, in the float type of ``like``."""
    dy = as_numbers(dy, "dy")
    if dy.shape != shape:
        raise ValueError(f"expected dy of the output's shape {shape}, got {dy.shape}")
    if like is None:
        return as_floats(dy)
    if dy.device != like.device:
        raise ValueError(f'dy is on "{device_of(dy)}" but the output was on "{device_of(like)}": use to_device')
    return dy.astype(like.dtype, copy=False)
