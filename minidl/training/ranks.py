"""Data-parallel training: several processes, the *ranks*, each take a share of every batch.

A rank that fails must tell the others, wherever they are waiting. So every meeting begins with the same all-reduce, of
one flat buffer: a flag for failure, the share's weight, the learning rate, and the gradients.
"""

import contextlib
import contextvars
import math
import numbers
import socket
import threading
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .. import engine
from ..backend import Array, device_of, move, to_numpy
from ..layers.base import Layer
from ..layers.tensors import Parameter
from ..optim import Optimizer
from ..randomness import rng
from .identity import difference

Result = TypeVar("Result")

FAILED, WEIGHT, RATE, GRADIENTS = range(4)  # places in the buffer
PATIENCE = 30  # seconds that a failed rank waits for the others, which may be stuck in a user's own MPI call
ALIKE = FloatingPointError, KeyboardInterrupt, MemoryError, OSError, TypeError, ValueError  # on the other ranks too


class Ranks:
    """Those of an mpi4py communicator. Without one, this process is rank 0 of 1."""

    def __init__(self, comm: Any):
        if comm is not None and not hasattr(comm, "Allreduce"):
            raise TypeError(f"comm must be an mpi4py communicator, such as MPI.COMM_WORLD, got {comm!r}")
        self.comm = comm
        self.rank: int = 0 if comm is None else comm.Get_rank()
        self.size: int = 1 if comm is None else comm.Get_size()
        self.mine, self.total = np.zeros((2, GRADIENTS))
        self.trained: tuple[Layer, Optimizer] | None = None
        self.parted = False

    def together(self, work: Callable[[], Result]) -> Result:
        """Call ``work`` on each rank. If it raises on one, it raises on all, and all are left with rank 0's state."""
        if self.size == 1:
            return work()
        try:
            result = contextvars.copy_context().run(work)
            engine.undisturbed(self._part)
        except BaseException as error:
            if self.parted:
                raise
            if not self.total[FAILED]:  # so the others do not know yet
                self._announce(error)
                self._exchange_failures(error)
                raise
            raise self._exchange_failures(None) from None
        return result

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

    def gather(self, value: Any) -> list[Any]:
        """Each rank's value."""

        def exchange() -> list[Any]:
            self._meet()
            return self.comm.allgather(value)

        return [value] if self.size == 1 else engine.undisturbed(exchange)  # a Ctrl-C must not come between the two

    def share(self, cut: slice, least: int = 1) -> slice:
        """This rank's part of some samples. Rather than give any fewer than ``least``, it gives the last ranks none."""
        count = cut.stop - cut.start
        busy = max(min(self.size, count // least), 1)
        start, stop = (min(-(-count * rank // busy), count) for rank in (self.rank, self.rank + 1))
        return slice(cut.start + start, cut.start + stop)

    def draw_apart(self) -> None:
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

    def join_gradients(self, optimizer: Optimizer, weight: float) -> None:
        """Replace each gradient with the mean over all shares, in which this one has that ``weight``."""
        grads, self.mine[WEIGHT] = [parameter.grad for parameter in optimizer.params], weight
        np.concatenate([to_numpy(grad).ravel() for grad in grads], out=self.mine[GRADIENTS:])
        self.mine[GRADIENTS:] *= weight
        self.mine[RATE] = sum(optimizer.rates())
        self._meet()
        if not math.isclose(self.total[RATE], self.size * self.mine[RATE], rel_tol=1e-4):
            raise ValueError(f"all ranks need the same schedule, but their rates differ at step {optimizer.steps}")
        means, start = move(self.total[GRADIENTS:] / self.total[WEIGHT], device_of(grads[0])), 0
        for grad in grads:
            grad[...], start = means[start : start + grad.size].reshape(grad.shape), start + grad.size

    def follow_first(self) -> None:
        """Take rank 0's weights, buffers, optimizer and generator."""
        self._take(self.gather(self._state())[0])

    def _announce(self, error: BaseException) -> None:
        def give_up() -> None:
            traceback.print_exception(error)
            self.comm.Abort(1)

        (timer := threading.Timer(PATIENCE, give_up)).start()
        self.mine[FAILED] = 1
        try:
            self.comm.Allreduce(self.mine, self.total)
        finally:
            timer.cancel()

    def _exchange_failures(self, error: BaseException | None) -> BaseException:
        """Take rank 0's state. Returns an error like that of the first rank that failed."""
        kind, state = next((kind for kind in ALIKE if isinstance(error, kind)), RuntimeError), None
        with contextlib.suppress(Exception):  # it may be the GPU that has failed
            state = self._state()
        errors, states = zip(*self.comm.allgather((error and kind(f"rank {self.rank} failed: {error!r}"), state)))
        self._take(states[0])
        return next(filter(None, errors))

    def _meet(self) -> None:
        self.comm.Allreduce(self.mine, self.total)
        if self.total[FAILED]:
            raise RuntimeError("another rank has failed")

    def _part(self) -> None:
        self._meet()
        self.parted = True

    def _state(self) -> Any:
        if self.trained and not self.rank:
            net, optimizer = self.trained
            values = [to_numpy(tensor.value) for tensor in (*net.tensors().values(), *optimizer.params)]
            options = [  # which on_epoch may have changed
                {name: option for name, option in each.items() if isinstance(option, numbers.Real | tuple)}
                for each in (vars(optimizer), *optimizer.groups)
            ]
            return values, optimizer.state_dict(), options, rng().bit_generator.state

    def _take(self, state: Any) -> None:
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
