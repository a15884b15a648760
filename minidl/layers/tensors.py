"""The arrays that a layer owns, and the checks on those that it is given."""

from .. import errors
from ..backend import Array, array_module, device_for
from ..devices import device_of
from ..validation import as_floats, as_numbers
from .assignment import Habit, StaysFloat, refuse_as_array, set_state

Shape = tuple[int, ...]


class Buffer:
    """A ``value`` that is saved and moved with its layer, but not trained."""

    value: Array = StaysFloat()
    data, requires_grad, trainable = Habit(), Habit(), Habit()
    __array__, __setstate__ = refuse_as_array, set_state

    def __init__(self, value: Array):
        with device_for(value):
            self.value = as_numbers(value, "value").copy()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.value.dtype} {self.value.shape} on {device_of(self.value)})"


class Parameter(Buffer):
    """A ``value`` that is trained, and the ``grad`` that ``backward`` adds into."""

    def __init__(self, value: Array):
        with device_for(value):
            super().__init__(as_floats(value, "value"))
            self.grad = array_module(value).zeros_like(self.value)


def checked_inputs(x: Array, weight: Buffer, *others: Buffer | None) -> list[Array]:
    """``x``, and copies of the tensors' values in its type. A cache that holds those outlasts an optimizer's step."""
    x = checked_x(x, weight)
    return [x, *(None if tensor is None else tensor.value.astype(x.dtype) for tensor in (weight, *others))]


def checked_x(x: Array, weight: Buffer) -> Array:
    """``x`` in the wider of its own and the weight's float types."""
    x = as_numbers(x)
    if x.dtype == "uint8":
        raise errors.raw_pixels(x)
    if x.device != weight.value.device:
        raise errors.wrong_device(x, weight.value)
    return x.astype("float64" if x.dtype.kind == "f" and x.dtype.itemsize >= 8 else weight.value.dtype, copy=False)


def checked_dy(dy: Array, shape: Shape, like: Array = None) -> Array:
    """``dy``, checked against the output's shape so that it cannot broadcast, in the float type of ``like``."""
    dy = as_numbers(dy, "dy")
    if dy.shape != shape:
        raise ValueError(f"expected dy of the output's shape {shape}, got {dy.shape}")
    if like is not None and dy.device != like.device:
        raise errors.dy_elsewhere(dy, like)
    return as_floats(dy) if like is None else dy.astype(like.dtype, copy=False)
