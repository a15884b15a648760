"""Optimizers and a learning-rate schedule. The updates are PyTorch's."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from .backend import Array, array_module, device_of, move, to_numpy
from .layers.base import matching_state
from .layers.tensors import Parameter
from .ops.pieces import in_step
from .validation import real, whole

Rate: TypeAlias = float | Callable[[int], float]


class Optimizer:
    """Holds the parameters, counts the steps, and keeps one array for each name in ``slots`` beside each parameter."""

    def __init__(self, params: Iterable[Parameter], lr: Rate, slots: tuple[str, ...]):
        self.params = list(dict.fromkeys(params))
        if not self.params:
            raise ValueError("there are no parameters to optimize")
        for parameter in self.params:
            if not isinstance(parameter, Parameter):
                raise TypeError(f"expected Parameters, as from net.parameters(), got a {type(parameter).__name__}")
        self.lr = lr if callable(lr) else real("lr", lr)
        self.steps = 0
        self._state = [{slot: array_module(p.value).zeros_like(p.value) for slot in slots} for p in self.params]

    def step(self) -> None:
        """Apply the gradients, then zero them."""
        lr = real("lr", self.lr(self.steps) if callable(self.lr) else self.lr)
        self.steps += 1

        def update(value: Array, grad: Array, *state: Array) -> None:
            self._update(lr, value, grad, *state)
            grad[...] = 0

        for parameter, state in zip(self.params, self._state):
            value = parameter.value
            for slot in state:  # the state follows its parameter through .to and .astype
                state[slot] = move(state[slot], device_of(value)).astype(value.dtype, copy=False)
            in_step(update, value, parameter.grad, *state.values())

    def _update(self, lr: float, value: Array, grad: Array, *state: Array) -> None:
        """Change ``value`` and ``state`` in place. ``grad`` is free to use as scratch."""
        raise NotImplementedError

    def zero_grad(self) -> None:
        for parameter in self.params:
            array_module(parameter.grad).copyto(parameter.grad, 0)

    def state_dict(self) -> dict[str, Array]:
        """Host copies of the step count and of each parameter's state."""
        return {name: to_numpy(array).copy() for name, array in self._named_state().items()}

    def load_state_dict(self, state: Mapping[str, Array]) -> None:
        """Copy in exactly what ``state_dict`` gives, or change nothing."""
        like = {f"{i}.{slot}": p.value for i, p in enumerate(self.params) for slot in self._state[i]}
        values = matching_state(state, {**self._named_state(), **like})
        self.steps = whole("steps", int(values["steps"]), least=0)
        self._state = [{slot: values[f"{i}.{slot}"] for slot in slots} for i, slots in enumerate(self._state)]

    def _named_state(self) -> dict[str, Array]:
        arrays = {f"{i}.{slot}": array for i, state in enumerate(self._state) for slot, array in state.items()}
        return {"steps": np.array(self.steps, np.int64), **arrays}

    def settings(self) -> dict[str, Any]:
        """The options, by which a checkpoint tells one optimizer from another."""
        return {"type": type(self).__name__, "lr": "schedule" if callable(self.lr) else self.lr}


class SGD(Optimizer):
    """``velocity = momentum * velocity + grad + weight_decay * value``, then ``value -= lr * velocity``."""

    def __init__(self, params: Iterable[Parameter], lr: Rate, momentum: float = 0, weight_decay: float = 0):
        self.momentum, self.weight_decay = real("momentum", momentum, high=1), real("weight_decay", weight_decay)
        super().__init__(params, lr, ("velocity",))

    def _update(self, lr: float, value: Array, grad: Array, *state: Array) -> None:
        (velocity,) = state
        if self.weight_decay:
            grad += self.weight_decay * value
        velocity *= self.momentum
        velocity += grad
        value -= lr * velocity

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "momentum": self.momentum, "weight_decay": self.weight_decay}


class Adam(Optimizer):
    """``value -= lr * mean / (sqrt(square) + eps)``, from bias-corrected running means of ``grad`` and ``grad²``."""

    def __init__(
        self, params: Iterable[Parameter], lr: Rate = 1e-3, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8
    ):
        self.betas, self.eps = tuple(real("each of betas", beta, high=1) for beta in betas), real("eps", eps)
        if len(self.betas) != 2 or 1 in self.betas:
            raise ValueError(f"betas must be two numbers below 1, got {betas}")
        super().__init__(params, lr, ("total", "squares"))

    def _update(self, lr: float, value: Array, grad: Array, *state: Array) -> None:
        xp, (total, squares), (beta1, beta2) = array_module(value), state, self.betas
        total *= beta1
        total += grad
        grad *= grad
        squares *= beta2
        squares += grad
        # The state is decayed sums. Dividing by the sums of their weights, as scalars, makes them means.
        weight1, weight2 = ((1 - beta**self.steps) / (1 - beta) for beta in self.betas)
        change = xp.sqrt(squares, out=grad)
        change += self.eps * math.sqrt(weight2)
        xp.divide(total, change, out=change)
        change *= lr * math.sqrt(weight2) / weight1
        value -= change

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "betas": list(self.betas), "eps": self.eps}


class AdamW(Adam):
    """Adam, after shrinking each value by ``lr * weight_decay``."""

    def __init__(
        self,
        params: Iterable[Parameter],
        lr: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ):
        self.weight_decay = real("weight_decay", weight_decay)
        super().__init__(params, lr, betas, eps)

    def _update(self, lr: float, value: Array, grad: Array, *state: Array) -> None:
        value *= 1 - lr * self.weight_decay
        super()._update(lr, value, grad, *state)

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "weight_decay": self.weight_decay}


def cosine_schedule(peak: float, *, steps: int, warmup: int = 0) -> Callable[[int], float]:
    """A rate for each step from 0: a straight rise over ``warmup`` steps, then half a cosine to 0 at ``steps``."""
    peak = real("peak", peak)
    if whole("warmup", warmup, least=0) >= whole("steps", steps):
        raise ValueError(f"warmup must be less than steps ({steps}), got {warmup}")
    return functools.partial(_cosine_rate, peak, steps, warmup)  # unlike an inner function, it can be pickled


def _cosine_rate(peak: float, steps: int, warmup: int, step: int) -> float:
    if step < warmup:
        return peak * (step + 1) / warmup
    return peak * (1 + math.cos(math.pi * min((step - warmup) / (steps - warmup), 1))) / 2
