"""Keeps a step that fails from leaving a mark on the net."""

import copy
import math
from collections.abc import Iterable

import numpy as np

from .. import engine
from ..backend import Array, device_for, on_gpu
from ..devices import device_of, on_its_device
from ..layers.base import Layer
from ..layers.tensors import Parameter
from ..optim import Optimizer
from .freezing import Idle

ADVICE = "lower the learning rate, or look for NaN or huge values in the data"


class Guard:
    """For one epoch. Each step is checked before its update, so only the buffers can need putting back."""

    def __init__(self, net: Layer, optimizer: Optimizer, epoch: int):
        self.net, self.optimizer, self.epoch, self.idle = net, optimizer, epoch, Idle(net, optimizer)
        buffers = {name: tensor for name, tensor in net.tensors().items() if not isinstance(tensor, Parameter)}
        self.buffers = list(dict.fromkeys(buffers.values()))
        self.watched = {name: b for name, b in buffers.items() if math.isfinite(_largest([b.value]))}  # not a -inf mask
        self._remember()

    def step(self, loss: Array) -> None:
        """Apply the gradients, if all is well."""
        self.require_finite("loss", loss)
        self.idle.spared_by(lambda: engine.step(self.optimizer, self._check_step))
        self._remember()

    def _check_step(self, squared_gradient: float) -> None:
        if math.isinf(squared_gradient) and self.optimizer.clip is not None:  # which takes the norm in float64
            squared_gradient = (peak := _largest(parameter.grad for parameter in self.optimizer.params)) * peak
        self.require_finite("squared gradient", squared_gradient)
        self._check_buffers()

    def check_share(self, loss: Array) -> None:
        """What only this rank can see, before any rank applies the step."""
        self.require_finite("loss", loss)
        self._check_buffers()

    def _check_buffers(self) -> None:
        values = [buffer.value for buffer in self.watched.values()]
        if not values or (not any(map(on_gpu, values)) and np.isfinite(np.concatenate(values, axis=None)).all()):
            return
        for name, buffer in self.watched.items():
            self.require_finite(f"buffer {name}", _largest([buffer.value]))

    def check(self) -> None:
        """Look at what is too slow to look at on each step."""
        self.require_finite("largest weight", _largest(parameter.value for parameter in self.optimizer.params))

    def zero_gradients(self) -> None:
        """Those that the optimizer lacks too, which have only piled up."""
        for parameter in {*self.net.parameters(), *self.optimizer.params}:
            with device_for(parameter.grad):
                parameter.grad.fill(0)

    def require_finite(self, what: str, value: Array) -> None:
        if not math.isfinite(value := float(value)):
            raise FloatingPointError(f"the {what} became {value} in epoch {self.epoch}: {ADVICE}")

    def _remember(self) -> None:
        self.values = [copy.deepcopy(buffer.value) for buffer in self.buffers]

    def undo(self) -> None:
        for buffer, value in zip(self.buffers, self.values):
            buffer.value = value


class GpuGuard(Guard):
    """Looking would make a GPU wait. So each step goes ahead, and the GPU skips every update after a bad one."""

    def step(self, loss: Array) -> None:
        grads = [parameter.grad for parameter in self.optimizer.params]
        self.finite.look(grads, power=2 if self.optimizer.clip is None else 1)
        self.finite.look([buffer.value for buffer in self.watched.values() if on_gpu(buffer.value)])
        self.finite.count(loss)
        self.idle.spared_by(lambda: engine.step(self.optimizer, watch=self))
        self.finite.keep([buffer.value for buffer in self.buffers])

    def wait(self) -> None:
        if (good := int(self.finite.good)) < self.finite.steps:
            raise FloatingPointError(
                f"the loss, a gradient or a buffer became NaN or too large at step {good + 1} "
                f"in epoch {self.epoch}: {ADVICE}"
            )

    def check(self) -> None:
        self.wait()
        self.finite.look([parameter.value for parameter in self.optimizer.params])
        if self.finite.flags.any():
            super().check()

    def _remember(self) -> None:
        trained = [array for row in self.optimizer.arrays() for array in row[:2]]  # which brings the state to the GPU
        self.finite = engine.FiniteCheck([buffer.value for buffer in self.buffers], trained)
        self.first_step, self.values = self.optimizer.steps, self.finite.copies

    def undo(self) -> None:
        super().undo()
        self.optimizer.steps = min(self.optimizer.steps, self.first_step + int(self.finite.good))


def guard_for(net: Layer, optimizer: Optimizer, epoch: int) -> Guard:
    devices = {device_of(tensor.value) for tensor in (*net.parameters(), *optimizer.params)}
    return (GpuGuard if len(devices) == 1 and devices != {"cpu"} else Guard)(net, optimizer, epoch)


def _largest(arrays: Iterable[Array]) -> float:
    """The greatest absolute value, or NaN if there is one."""
    return float(np.max([_peak(array) for array in arrays if array.size], initial=0))


@on_its_device
def _peak(array: Array) -> float:
    return float(abs(array).max())
