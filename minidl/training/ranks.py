"""Data-parallel training: each rank takes a share of every batch, and one all-reduce joins their gradients."""

import math
import numbers
import socket
from typing import Any

import numpy as np

from .. import engine
from ..backend import Array, to_numpy
from ..devices import device_of, move
from ..layers.base import Layer
from ..layers.tensors import Parameter
from ..optim import Optimizer
from ..randomness import rng
from .collectives import Collectives
from .identity import difference

WEIGHT, RATE, GRADIENTS = 1, 2, 3  # places in the buffer, after the flag


class Ranks(Collectives):
    trained: tuple[Layer, Optimizer] | None = None  # once the ranks are known to agree

    def begin(self, net: Layer, optimizer: Optimizer, run: dict[str, Any]) -> None:
        """Refuse ranks that differ in their ``run``, and share out each machine's cores."""
        values = [parameter.value for parameter in optimizer.params]
        buffers = np.zeros((2, GRADIENTS + sum(a.size for a in values)), np.result_type(*(a.dtype for a in values)))
        everyone = self.gather((run, socket.gethostname(), engine.usable_cores()))
        for rank, (other, _, _) in enumerate(everyone):
            if detail := difference(everyone[0][0], other, "run", "{} is {!r} on rank 0, but {!r}"):
                raise ValueError(f"all ranks need the same net, data and options: {detail} on rank {rank}")
        (self.mine, self.total), self.trained, (_, host, cores) = buffers, (net, optimizer), everyone[self.rank]
        engine.core_sharers.set(sum(other == host and bool(theirs & cores) for _, other, theirs in everyone))

    def share(self, cut: slice, least: int = 1) -> slice:
        """This rank's part of some samples. Rather than give any fewer than ``least``, it gives the last ranks none."""
        count = cut.stop - cut.start
        busy = max(min(self.size, count // least), 1)
        start, stop = (min(-(-count * rank // busy), count) for rank in (self.rank, self.rank + 1))
        return slice(cut.start + start, cut.start + stop)

    def seed_each_rank(self) -> None:
        """From here on, each rank gets other random numbers."""
        if self.rank:
            rng().bit_generator.state = rng().bit_generator.jumped(self.rank).state  # type: ignore[attr-defined]

    def pool(self, output: Array, target: Array) -> tuple[Array, Array, slice]:
        """All shares' outputs and targets, and where this one's are among them. An empty share has no output."""
        if not (output is None or hasattr(output, "shape")):
            raise TypeError(f"on several ranks, the net's output must be one array, got a {type(output).__name__}")
        shares = self.gather(None if output is None else (to_numpy(output), to_numpy(target)))
        start = sum(len(share[0]) for share in shares[: self.rank] if share)
        outputs, targets = (move(np.concatenate(part), device_of(target)) for part in zip(*filter(None, shares)))
        return outputs, targets, slice(start, start + (0 if output is None else len(output)))

    def average_gradients(self, optimizer: Optimizer, weight: float) -> None:
        """Replace each gradient with the mean over all shares, in which this one has that ``weight``."""
        grads, self.mine[WEIGHT] = [parameter.grad for parameter in optimizer.params], weight
        np.concatenate([to_numpy(grad).ravel() for grad in grads], out=self.mine[GRADIENTS:])
        self.mine[GRADIENTS:] *= weight
        self.mine[RATE] = sum(optimizer.rates())
        self.all_reduce()
        if not math.isclose(self.total[RATE], self.size * self.mine[RATE], rel_tol=1e-4):
            raise ValueError(f"all ranks need the same schedule, but their rates differ at step {optimizer.steps}")
        means, start = move(self.total[GRADIENTS:] / (self.total[WEIGHT] or 1), device_of(grads[0])), 0
        for grad in grads:
            grad[...], start = means[start : start + grad.size].reshape(grad.shape), start + grad.size

    def broadcast(self) -> None:
        """Take rank 0's weights, buffers, optimizer and generator."""
        self.take(self.gather(self.state())[0])

    def state(self) -> Any:
        if self.trained and not self.rank:
            net, optimizer = self.trained
            values = [to_numpy(tensor.value) for tensor in (*net.tensors().values(), *optimizer.params)]
            options = [  # which on_epoch may have changed
                {name: option for name, option in each.items() if isinstance(option, numbers.Real | tuple)}
                for each in (vars(optimizer), *optimizer.groups)
            ]
            return values, optimizer.state_dict(), options, rng().bit_generator.state

    def take(self, state: Any) -> None:
        if self.trained and self.rank and state:
            (net, optimizer), (values, optimizer_state, options, generator) = self.trained, state
            for tensor, value in zip((*net.tensors().values(), *optimizer.params), values):
                value = move(value, device_of(tensor.value))
                if isinstance(tensor, Parameter):
                    tensor.value[...] = value  # in place, since it may be a view of another
                else:
                    tensor.value = value
            optimizer.load_state_dict(optimizer_state)
            for own, given in zip((vars(optimizer), *optimizer.groups), options):
                own.update(given)
            rng().bit_generator.state = generator
