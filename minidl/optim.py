"""Optimizers. The updates are PyTorch's."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from . import optim_state
from .backend import Array, array_module, device_for
from .clipping import clip_norm
from .layers.tensors import Parameter
from .validation import require_float

Rate: TypeAlias = float | Callable[[int], float]
Params: TypeAlias = Iterable[Parameter] | Iterable[dict[str, Any]]  # or groups of them, with their own options


class Optimizer:
    """Holds the parameters, counts the steps, and keeps one array for each name in ``slots`` beside each parameter."""

    weight_decay = 0.0
    __setstate__ = optim_state.unpickle

    def __init__(self, params: Params, lr: Rate, slots: tuple[str, ...] = (), clip: float | None = None):
        self.groups = optim_state.checked_groups(self, params)
        self.params: list[Parameter] = [parameter for group in self.groups for parameter in group["params"]]
        self.lr = lr if callable(lr) else require_float("lr", lr)
        self.clip = None if clip is None else require_float("clip", clip, low=1e-30)
        self.steps = 0
        self._state = optim_state.zeros(self.params, slots)

    def step(self) -> None:
        """Apply the gradients, then zero them."""
        for (lr, decay), (value, grad, *state) in zip(self.begin_step(), self.arrays()):
            with device_for(value):
                self.update(lr, decay, value, grad, *state)
        self.zero_grad()

    def update(self, lr: float, decay: float, value: Array, grad: Array, *state: Array) -> None:
        """Change ``value`` and ``state`` in place."""
        raise NotImplementedError

    def zero_grad(self) -> None:
        for parameter in self.params:
            with device_for(parameter.grad):
                array_module(parameter.grad).copyto(parameter.grad, 0)

    def begin_step(self) -> list[tuple[float, float]]:
        """Count a step, and clip the gradients. Returns each parameter's learning rate and weight decay."""
        options = []
        for group, lr in zip(self.groups, self.rates()):
            options += [(lr, group.get("weight_decay", self.weight_decay))] * len(group["params"])
        if type(self).update is Adam.update and any(decay for _, decay in options):
            raise ValueError("Adam has no weight_decay: use AdamW, which shrinks the weights apart from the gradient")
        if self.clip is not None:
            clip_norm([parameter.grad for parameter in self.params], self.clip)
        self.steps += 1
        return options

    def rates(self) -> list[float]:
        """Each group's learning rate for the next step."""
        given = (group.get("lr", self.lr) for group in self.groups)
        return [require_float("lr", lr(self.steps) if callable(lr) else lr) for lr in given]

    def arrays(self) -> Iterator[tuple[Array, ...]]:
        """Each parameter's value, gradient and state. The state follows it through ``to`` and ``astype``."""
        for parameter, state in zip(self.params, self._state):
            if any((a.dtype, a.device) != (parameter.value.dtype, parameter.value.device) for a in state.values()):
                optim_state.follow(parameter.value, state)
            yield parameter.value, parameter.grad, *state.values()

    def state_dict(self) -> dict[str, Array]:
        """Host copies of the step count and of each parameter's state."""
        return optim_state.saved(self)

    def load_state_dict(self, state: Mapping[str, Array]) -> None:
        """Copy in exactly what ``state_dict`` gives, or change nothing."""
        optim_state.load(self, state)


class SGD(Optimizer):
    """``velocity = momentum * velocity + grad + weight_decay * value``, then ``value -= lr * velocity``.

    With ``nesterov`` it looks ahead, and steps by the velocity that the same gradient would give once more.
    """

    elementwise = True

    def __init__(
        self,
        params: Params,
        lr: Rate,
        momentum: float = 0,
        weight_decay: float = 0,
        *,
        nesterov: bool = False,
        clip: float | None = None,
    ):
        self.momentum = require_float("momentum", momentum, high=1)
        self.weight_decay = require_float("weight_decay", weight_decay)
        self.nesterov = bool(nesterov)
        if nesterov and not momentum:
            raise ValueError("nesterov needs a momentum above 0, such as momentum=0.9")
        super().__init__(params, lr, ("velocity",), clip)

    def update(self, lr: float, decay: float, value: Array, grad: Array, *state: Array) -> None:
        (velocity,) = state
        grad = grad + decay * value if decay else grad
        velocity *= self.momentum
        velocity += grad
        value -= lr * (grad + self.momentum * velocity if self.nesterov else velocity)


class Adam(Optimizer):
    """``value -= lr * mean / (sqrt(mean_square) + eps)``, from fading averages of ``grad`` and ``grad²``."""

    elementwise = True

    def __init__(
        self,
        params: Params,
        lr: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        *,
        clip: float | None = None,
    ):
        self.betas = tuple(require_float("each of betas", beta, high=1) for beta in betas)
        if len(self.betas) != 2 or 1 in self.betas:
            raise ValueError(f"betas must be two numbers below 1, got {betas}")
        self.eps = require_float("eps", eps)
        super().__init__(params, lr, ("total", "squares"), clip)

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


class AdamW(Adam):
    """Adam, after shrinking each value by ``lr * weight_decay``."""

    elementwise = True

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
