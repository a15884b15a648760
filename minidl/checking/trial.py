"""A layer set up so that its forward pass is a repeatable, smooth function of its input and parameters."""

import contextlib
import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from ..backend import Array, array_module, device_of, move, to_numpy
from ..layers.base import Layer, checked_forward
from ..layers.mode import eval_mode
from ..layers.tensors import Parameter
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
        return array_module(x).asarray(result[0]), result[1]

    def backward(self, dy: Array, gradient: Array) -> Array:
        return dy * gradient


class Trial:
    """Owns ``layer``. ``point`` holds host arrays of the input and of each parameter, by name."""

    def __init__(self, layer: Layer, x: Array, training: bool):
        self.layer, self.device = layer, device_of(x)
        self.mode = contextlib.nullcontext if training else eval_mode  # a caller's own eval_mode still holds
        self.random = np.random.default_rng(20240229)  # not a seed that users draw their x with
        tensors = layer.tensors()
        names = {tensor: name for name, tensor in reversed(tensors.items())}
        self.parameters = {names[parameter]: parameter for parameter in layer.parameters()}
        self.buffers = {tensor: tensor.value for tensor in tensors.values() if not isinstance(tensor, Parameter)}
        given = {INPUT: to_numpy(x)} | {name: to_numpy(p.value) for name, p in self.parameters.items()}
        for size in (1e-2, 1e-6, 0):  # less jitter if it leaves the layer's domain, as for log(1 - x)
            self.point = {name: self._jitter(value, size) for name, value in given.items()}
            with np.errstate(all="ignore"):
                self.y = self.output()
            if np.isfinite(self.y).all():
                break
        else:
            raise GradientError("forward gives NaN or infinity, so there is no gradient to check")
        if self.y.dtype != np.float64:
            raise GradientError(f"forward turned float64 into {self.y.dtype}: compute in the input's type")
        self.dy = np.asarray(self.random.standard_normal(self.y.shape)) if self.y.ndim else np.array(1.0)

    def _jitter(self, value: Array, size: float) -> Array:
        """Move off ties and kinks, such as a blank background under MaxPool or ReLU, without changing any sign."""
        noise = size * self.random.standard_normal(value.shape)
        return np.asarray(value + noise * np.where(value == 0, typical(value), value))

    def device_copy(self, array: Array) -> Array:
        return move(np.array(array), self.device)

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
        return to_numpy(self.forward(values[INPUT])[0]).copy()


def typical(value: Array) -> float:
    """The root mean square, or 1 for all zeros."""
    return float(np.sqrt(np.mean(np.square(value)))) or 1.0
