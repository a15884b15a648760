"""Optimizers and a learning-rate schedule. The updates are PyTorch's."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from .backend import Array, array_module, device_of, move, to_numpy
from .layers.base import matching_state
from .layers.tensors import Parameter
from .validation import require_float, require_int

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
        self.lr = lr if callable(lr) else require_float("lr", lr)
        self.steps = 0
        self._state = [{slot: array_module(p.value).zeros_like(p.value) for slot in slots} for p in self.params]

    def step(self) -> None:
        """Apply the gradients, then zero them."""
        lr = self.next_rate()
        for value, grad, *state in self.arrays():
            self.update(lr, value, grad, *state)
        self.zero_grad()

    def next_rate(self) -> float:
        """Count a step, and return its learning rate."""
        lr = require_float("lr", self.lr(self.steps) if callable(self.lr) else self.lr)
        self.steps += 1
        return lr

    def arrays(self) -> Iterator[tuple[Array, ...]]:
        """Each parameter's value, gradient and state. The state follows it through ``to`` and ``astype``."""
        for parameter, state in zip(self.params, self._state):
            for slot in state:
                state[slot] = move(state[slot], device_of(parameter.value)).astype(parameter.value.dtype, copy=False)
            yield parameter.value, parameter.grad, *state.values()

    def update(self, lr: float, value: Array, grad: Array, *state: Array) -> None:
        """Change ``value`` and ``state`` in place."""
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
        self.steps = require_int("steps", int(values["steps"]), least=0)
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
        self.momentum, self.weight_decay = (
            require_float("momentum", momentum, high=1),
            require_float("weight_decay", weight_decay),
        )
        super().__init__(params, lr, ("velocity",))

    def update(self, lr: float, value: Array, grad: Array, *state: Array) -> None:
        (velocity,) = state
        velocity *= self.momentum
        velocity += grad + self.weight_decay * value if self.weight_decay else grad
        value -= lr * velocity

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "momentum": self.momentum, "weight_decay": self.weight_decay}


class Adam(Optimizer):
    """``value -= lr * mean / (sqrt(mean_square) + eps)``, from fading averages of ``grad`` and ``grad²``."""

    def __init__(
        self, params: Iterable[Parameter], lr: Rate = 1e-3, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8
    ):
        self.betas, self.eps = (
            tuple(require_float("each of betas", beta, high=1) for beta in betas),
            require_float("eps", eps),
        )
        if len(self.betas) != 2 or 1 in self.betas:
            raise ValueError(f"betas must be two numbers below 1, got {betas}")
        super().__init__(params, lr, ("total", "squares"))

    def update(self, lr: float, value: Array, grad: Array, *state: Array) -> None:
        (total, squares), (beta1, beta2) = state, self.betas
        total *= beta1
        total += grad
        squares *= beta2
        squares += grad**2
        # Each sum weighs its terms by 1, beta, beta²... Dividing by those weights' sum is Adam's "bias correction".
        mean = total / ((1 - beta1**self.steps) / (1 - beta1))
        mean_square = squares / ((1 - beta2**self.steps) / (1 - beta2))
        value -= lr * mean / (array_module(value).sqrt(mean_square) + self.eps)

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
        self.weight_decay = require_float("weight_decay", weight_decay)
        super().__init__(params, lr, betas, eps)

    def update(self, lr: float, value: Array, grad: Array, *state: Array) -> None:
        value *= 1 - lr * self.weight_decay
        super().update(lr, value, grad, *state)

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "weight_decay": self.weight_decay}


def cosine_schedule(peak: float, *, steps: int, warmup: int = 0) -> Callable[[int], float]:
    """A rate for each step from 0: a straight rise over ``warmup`` steps, then half a cosine to 0 at ``steps``."""
    peak = require_float("peak", peak)
    if require_int("warmup", warmup, least=0) >= require_int("steps", steps):
        raise ValueError(f"warmup must be less than steps ({steps}), got {warmup}")
    return functools.partial(_cosine_rate, peak, steps, warmup)  # unlike an inner function, it can be pickled


def _cosine_rate(peak: float, steps: int, warmup: int, step: int) -> float:
    if step < warmup:
        return peak * (step + 1) / warmup
    return peak * (1 + math.cos(math.pi * min((step - warmup) / (steps - warmup), 1))) / 2
