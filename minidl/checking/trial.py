"""A layer set up so that its forward pass is a repeatable, smooth function of its input and parameters."""

import contextlib
import copy
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..backend import Array, array_module, to_numpy
from ..devices import device_of, move
from ..layers.base import Layer, checked_forward
from ..layers.mode import eval_mode
from ..layers.tensors import Parameter
from ..layers.tracing import duplicate
from ..randomness import seed

INPUT = "the input"  # its name among those of the parameters


class GradientError(AssertionError):
    """A ``backward`` that is wrong, or a layer that breaks the contract."""


class LossLayer(Layer):
    """A loss function as a layer with one output."""

    def __init__(self, function: Callable[..., Any], target: Array):
        self.function, self.target = function, target

    def forward(self, x: Array) -> tuple[Array, Array]:
        result = self.function(x, self.target.copy())
        if not (isinstance(result, tuple) and len(result) == 2) or to_numpy(result[0]).ndim or result[1] is None:
            raise TypeError("a loss function must return (one number, gradient)")
        return array_module(self.target).asarray(result[0]), result[1]

    def backward(self, dy: Array, gradient: Any) -> Any:
        return packed_like(gradient, (dy * part for part in parts(gradient)))


def is_several(item: Any) -> bool:
    return isinstance(item, tuple) and bool(item) and getattr(item[0], "ndim", 0) > 0


def parts(item: Any) -> tuple[Array, ...]:
    return item if isinstance(item, tuple) else (item,)


def packed_like(model: Any, arrays: Iterable[Array]) -> Any:
    """The arrays as a tuple if ``model`` is one, or else the only one."""
    return tuple(arrays) if isinstance(model, tuple) else next(iter(arrays))


def input_names(x: Any) -> list[str]:
    return [f"input {i}" for i in range(len(x))] if isinstance(x, tuple) else [INPUT]


def widened(layer: Layer, x: Any) -> Any:
    """``x`` in float64, but for whole numbers that the layer looks up: it refuses a fraction there, or ignores it."""
    given = [part.astype("float64") if part.dtype.kind == "f" else part for part in parts(x)]

    def outputs(arrays: list[Array]) -> list[Array] | None:
        with contextlib.suppress(TypeError, ValueError, IndexError), np.errstate(all="ignore"):
            seed(0)
            y, _ = checked_forward(duplicate(layer), packed_like(x, copy.deepcopy(arrays)))
            return list(map(to_numpy, parts(y)))
        return None

    def is_looked_up(i: int) -> bool:
        if given[i].dtype.kind == "f" or isinstance(layer, LossLayer) or (whole := outputs(given)) is None:
            return False
        moved = outputs([part + 0.25 if j == i else part for j, part in enumerate(given)])
        return moved is None or all(a.dtype == "float64" and np.array_equal(a, b) for a, b in zip(whole, moved))

    return packed_like(x, [part if is_looked_up(i) else part.astype("float64") for i, part in enumerate(given)])


class Trial:
    """Owns ``layer``. ``point`` holds host arrays of each input and parameter, by name.

    Several outputs are laid end to end in ``y`` and ``dy``.
    """

    def __init__(self, layer: Layer, x: Any, training: bool):
        self.layer, self.device, self.x, self.inputs = layer, device_of(parts(x)[0]), x, input_names(x)
        self.mode = contextlib.nullcontext if training else eval_mode  # a caller's own eval_mode still holds
        self.random = np.random.default_rng(20240229)  # not a seed that users draw their x with
        tensors = layer.tensors()
        names = {tensor: name for name, tensor in reversed(tensors.items())}
        self.parameters = {names[parameter]: parameter for parameter in layer.parameters()}
        self.buffers = {tensor: tensor.value for tensor in tensors.values() if not isinstance(tensor, Parameter)}
        given = dict(zip(self.inputs, map(to_numpy, parts(x))))
        self.whole = [name for name, value in given.items() if value.dtype.kind != "f"]
        given |= {name: to_numpy(p.value) for name, p in self.parameters.items()}
        for size in (1e-2, 1e-6, 0):  # less jitter if it leaves the layer's domain, as for log(1 - x)
            self.point = {name: a if name in self.whole else self._jitter(a, size) for name, a in given.items()}
            with np.errstate(all="ignore"):
                self.y = self.output()
            if np.isfinite(self.y).all():
                break
        else:
            raise GradientError("forward gives NaN or infinity, so there is no gradient to check")
        for part in parts(self.outputs) if len(self.whole) < len(self.point) else ():
            if part.dtype != np.float64:
                raise GradientError(f"forward turned float64 into {part.dtype}: compute in the input's type")
        self.dy = np.asarray(self.random.standard_normal(self.y.shape)) if self.y.ndim else np.array(1.0)

    def _jitter(self, value: Array, size: float) -> Array:
        """Move off ties and kinks, such as a blank background under MaxPool or ReLU, without changing any sign."""
        noise = size * self.random.standard_normal(value.shape)
        return np.asarray(value + noise * np.where(value == 0, typical(value), value))

    def device_copy(self, array: Array) -> Array:
        return move(np.array(array), self.device)

    def fresh_x(self, change: Callable[[Array], Array] = np.asarray) -> Any:
        return packed_like(self.x, (self.device_copy(change(self.point[name])) for name in self.inputs))

    def fresh_dy(self, times: int = 1) -> Any:
        shapes = [part.shape for part in parts(self.outputs)]
        pieces = np.split(times * self.dy.ravel(), np.cumsum([math.prod(shape) for shape in shapes])[:-1])
        return packed_like(self.outputs, map(self.device_copy, map(np.reshape, pieces, shapes)))

    def forward(self, x: Array, draws: int = 0) -> tuple[Array, Any]:
        """``layer.forward``, always from the same buffers and with the same random draws."""
        seed(draws)
        for buffer, value in self.buffers.items():
            buffer.value = copy.deepcopy(value)
        with self.mode():
            return checked_forward(self.layer, x)

    def output(self, name: str = "", step: Array = 0) -> Array:
        """``y`` on the host, with the named tensor moved by ``step``."""
        values = {key: self.device_copy(value + step if key == name else value) for key, value in self.point.items()}
        for key, parameter in self.parameters.items():
            parameter.value = values[key]
        self.outputs = self.forward(packed_like(self.x, (values[name] for name in self.inputs)))[0]
        if isinstance(self.outputs, tuple):
            return np.concatenate([to_numpy(part).ravel() for part in self.outputs])
        return to_numpy(self.outputs).copy()


def typical(value: Array) -> float:
    """The root mean square, or 1 for all zeros."""
    return float(np.sqrt(np.mean(np.square(value)))) or 1.0
