"""Keeps a step that fails from leaving a mark on the net."""

import copy
import math
from collections.abc import Iterable

import numpy as np

from .. import engine
from ..backend import Array, array_module, on_gpu
from ..layers.base import Layer
from ..layers.tensors import Parameter
from ..optim import Optimizer


class Guard:
    """Remembers the last state that is known to be good, during one epoch.

    On a CPU each step is checked before its update, so only the buffers can need putting back. Looking would make a GPU
    wait, so there the weights and the optimizer are remembered too, each time that the loss is read.
    """

    def __init__(self, net: Layer, optimizer: Optimizer, epoch: int):
        self.net, self.optimizer, self.epoch = net, optimizer, epoch
        self.on_gpu = on_gpu(optimizer.params[0].value)
        tensors = net.tensors()
        buffers = {name: tensor for name, tensor in tensors.items() if not isinstance(tensor, Parameter)}
        self.kept = [*buffers.values(), *(optimizer.params if self.on_gpu else ())]
        self.watched = {name: b for name, b in buffers.items() if math.isfinite(_largest([b.value]))}  # not a -inf mask
        self._remember()

    def step(self, loss: Array) -> None:
        """Apply the gradients. On a CPU, only if all is well."""
        if not self.on_gpu:
            self.require_finite("loss", loss)
        engine.step(self.optimizer, None if self.on_gpu else self._check_step)
        if not self.on_gpu:
            self._remember()

    def _check_step(self, squared_gradient: float) -> None:
        self.require_finite("squared gradient", squared_gradient)
        self._check_buffers()

    def check(self, loss: Array) -> None:
        """Look at everything, which waits for a GPU."""
        self.require_finite("loss", loss)
        self.require_finite("largest weight", _largest(parameter.value for parameter in self.optimizer.params))
        if self.on_gpu:
            slots = (array for state in self.optimizer._state for array in state.values())
            self.require_finite("squared gradient", _largest(slots))
            self._check_buffers()
            self._remember()

    def undo(self) -> None:
        for tensor, value in zip(self.kept, self.values):
            tensor.value = value
        if self.on_gpu:
            self.optimizer.steps, self.optimizer._state = self.optimizer_state
        for parameter in {*self.net.parameters(), *self.optimizer.params}:
            array_module(parameter.grad).copyto(parameter.grad, 0)

    def require_finite(self, what: str, value: Array) -> None:
        if not math.isfinite(value := float(value)):
            raise FloatingPointError(
                f"the {what} became {value} in epoch {self.epoch}: "
                "lower the learning rate, or look for NaN or huge values in the data"
            )

    def _check_buffers(self) -> None:
        for name, buffer in self.watched.items():
            self.require_finite(f"buffer {name}", _largest([buffer.value]))

    def _remember(self) -> None:
        self.values = [copy.deepcopy(tensor.value) for tensor in self.kept]
        if self.on_gpu:
            self.optimizer_state = self.optimizer.steps, copy.deepcopy(self.optimizer._state)


def _largest(arrays: Iterable[Array]) -> float:
    """The greatest absolute value, or NaN if there is one."""
    return float(np.max([float(array_module(a).abs(a).max()) for a in arrays if a.size], initial=0))
