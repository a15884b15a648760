"""Optimizers and a learning-rate schedule. The updates are PyTorch's."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from .backend import Array, array_module, device_of, move, on_its_device, to_numpy, using
from .layers.base import matching_state
from .layers.tensors import Parameter
from .validation import require_float, require_int

Rate: TypeAlias = float | Callable[[int], float]
Params: TypeAlias = Iterable[Parameter] | Iterable[dict[str, Any]]


class Optimizer:
    """Holds the parameters, counts the steps, and keeps one array for each name in ``slots`` beside each parameter.

    Each of the ``groups`` is a dict of some ``params``, and of any ``lr`` or ``weight_decay`` that is their own.
    """

    weight_decay = 0.0

    def __init__(self, params: Params, lr: Rate, slots: tuple[str, ...], clip: float | None = None):
        given = [params] if isinstance(params, dict) else list(params)
        grouped = bool(given) and all(isinstance(item, dict) for item in given)
        self.groups = [self._checked_group(group) for group in (given if grouped else [{"params": given}])]
        self.params: list[Parameter] = [parameter for group in self.groups for parameter in group["params"]]
        if not self.params:
            raise ValueError("there are no parameters to optimize")
        if len(set(self.params)) < len(self.params):
            raise ValueError("a parameter is in more than one group")
        self.lr = lr if callable(lr) else require_float("lr", lr)
        self.clip = None if clip is None else require_float("clip", clip, low=1e-30)
        self.steps = 0
        self._state = [{slot: _zeros_like(p.value) for slot in slots} for p in self.params]

    def _checked_group(self, group: Any) -> dict[str, Any]:
        options = {"lr", "weight_decay"} & {"lr", *vars(self)}
        if "params" not in group or not group.keys() <= {"params", *options}:
            raise ValueError(
                f"a group of {type(self).__name__} has params and may have {sorted(options)}, got {list(group)}"
            )
        params = list(group["params"]) if isinstance(group["params"], Iterable) else [group["params"]]
        for parameter in params:
            if not isinstance(parameter, Parameter):
                raise TypeError(f"expected Parameters, as from net.parameters(), got a {type(parameter).__name__}")
        checked = {
            k: group[k] if k == "lr" and callable(group[k]) else require_float(k, group[k])
            for k in sorted(options & group.keys())
        }
        return {"params": list(dict.fromkeys(params)), **checked}

    def step(self) -> None:
        """Apply the gradients, then zero them."""
        for (lr, decay), (value, grad, *state) in zip(self.begin_step(), self.arrays()):
            with using(device_of(value)):
                self.update(lr, decay, value, grad, *state)
        self.zero_grad()

    def rates(self) -> list[float]:
        """Each group's learning rate for the next step."""
        given = (group.get("lr", self.lr) for group in self.groups)
        return [require_float("lr", lr(self.steps) if callable(lr) else lr) for lr in given]

    def begin_step(self) -> list[tuple[float, float]]:
        """Count a step, and clip the gradients. Returns each parameter's learning rate and weight decay."""
        options = []
        for group, lr in zip(self.groups, self.rates()):
            options += [(lr, group.get("weight_decay", self.weight_decay))] * len(group["params"])
        if self.clip is not None:
            _clip(self.clip, *(parameter.grad for parameter in self.params))
        self.steps += 1
        return options

    def arrays(self) -> Iterator[tuple[Array, ...]]:
        """Each parameter's value, gradient and state. The state follows it through ``to`` and ``astype``."""
        for parameter, state in zip(self.params, self._state):
            with using(device := device_of(parameter.value)):
                state.update({k: move(a, device).astype(parameter.value.dtype, copy=False) for k, a in state.items()})
            yield parameter.value, parameter.grad, *state.values()

    def update(self, lr: float, decay: float, value: Array, grad: Array, *state: Array) -> None:
        """Change ``value`` and ``state`` in place."""
        raise NotImplementedError

    def zero_grad(self) -> None:
        for parameter in self.params:
            with using(device_of(parameter.grad)):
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
        groups = [{key: len(x) if key == "params" else _shown(x) for key, x in group.items()} for group in self.groups]
        rare = {"clip": self.clip, "groups": None if groups == [{"params": len(self.params)}] else groups}
        return {"type": type(self).__name__, "lr": _shown(self.lr)} | {key: x for key, x in rare.items() if x}


@on_its_device
def _zeros_like(x: Array) -> Array:
    return array_module(x).zeros_like(x)


@on_its_device
def _clip(limit: float, *grads: Array) -> None:
    norm = sum((grad.astype("float64") ** 2).sum() for grad in grads) ** 0.5
    scale = array_module(norm).minimum(limit / (norm + 1e-6), 1)
    for grad in grads:
        grad *= scale.astype(grad.dtype)


def _shown(rate: Rate) -> float | str:
    return "schedule" if callable(rate) else rate


class SGD(Optimizer):
    """``velocity = momentum * velocity + grad + weight_decay * value``, then ``value -= lr * velocity``."""

    def __init__(
        self, params: Params, lr: Rate, momentum: float = 0, weight_decay: float = 0, *, clip: float | None = None
    ):
        self.momentum, self.weight_decay = (
            require_float("momentum", momentum, high=1),
            require_float("weight_decay", weight_decay),
        )
        super().__init__(params, lr, ("velocity",), clip)

    def update(self, lr: float, decay: float, value: Array, grad: Array, *state: Array) -> None:
        (velocity,) = state
        velocity *= self.momentum
        velocity += grad + decay * value if decay else grad
        value -= lr * velocity

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "momentum": self.momentum, "weight_decay": self.weight_decay}


class Adam(Optimizer):
    """``value -= lr * mean / (sqrt(mean_square) + eps)``, from fading averages of ``grad`` and ``grad²``."""

    def __init__(
        self,
        params: Params,
        lr: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        *,
        clip: float | None = None,
    ):
        self.betas, self.eps = (
            tuple(require_float("each of betas", beta, high=1) for beta in betas),
            require_float("eps", eps),
        )
        if len(self.betas) != 2 or 1 in self.betas:
            raise ValueError(f"betas must be two numbers below 1, got {betas}")
        super().__init__(params, lr, ("total", "squares"), clip)

    def begin_step(self) -> list[tuple[float, float]]:
        if type(self).update is Adam.update and any(g.get("weight_decay", self.weight_decay) for g in self.groups):
            raise ValueError("Adam has no weight_decay: use AdamW, which shrinks the weights apart from the gradient")
        return super().begin_step()

    def update(self, lr: float, decay: float, value: Array, grad: Array, *state: Array) -> None:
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
        params: Params,
        lr: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        *,
        clip: float | None = None,
    ):
        self.weight_decay = require_float("weight_decay", weight_decay)
        super().__init__(params, lr, betas, eps, clip=clip)

    def update(self, lr: float, decay: float, value: Array, grad: Array, *state: Array) -> None:
        value *= 1 - lr * decay
        super().update(lr, decay, value, grad, *state)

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
