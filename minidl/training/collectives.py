"""MPI's *collectives*, in which all ranks take part, made so that an error on one never leaves the others waiting.

A rank that fails must tell the others, wherever they have got to. So every exchange begins with the same all-reduce, of
one flat buffer, whose first number is a flag for failure.
"""

import contextlib
import contextvars
import pickle
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ..engine import before_ctrl_c

Result = TypeVar("Result")

FAILED = 0  # the flag's place
PATIENCE = 30  # seconds that a failed rank waits for the others, which may be stuck in a user's own MPI call
ALIKE = FloatingPointError, KeyboardInterrupt, MemoryError, OSError, TypeError, ValueError  # on the other ranks too


class Collectives:
    """Among the ranks of an mpi4py communicator. Without one, this process is rank 0 of 1."""

    def __init__(self, comm: Any):
        if comm is not None and not hasattr(comm, "Allreduce"):
            raise TypeError(f"comm must be an mpi4py communicator, such as MPI.COMM_WORLD, got {comm!r}")
        self.comm, self.parted = comm, False
        self.rank: int = 0 if comm is None else comm.Get_rank()
        self.size: int = 1 if comm is None else comm.Get_size()
        self.mine, self.total = np.zeros((2, 1))  # the buffer, before and after an all-reduce

    def together(self, work: Callable[[], Result]) -> Result:
        """Call ``work`` on each rank. If it raises on one, it raises on all, and all take rank 0's ``state``."""
        if self.size == 1:
            return work()
        try:
            result = contextvars.copy_context().run(work)
            before_ctrl_c(self._part)
        except BaseException as error:
            if self.parted:
                raise
            if not self.total[FAILED]:  # so the others do not know yet
                self._announce(error)
                self._exchange_failures(error)
                raise
            raise self._exchange_failures(None) from None
        return result

    def all_reduce(self) -> None:
        self.comm.Allreduce(self.mine, self.total)
        if self.total[FAILED]:
            raise RuntimeError("another rank has failed")

    def gather(self, value: Any) -> list[Any]:
        """Each rank's value. Nothing that can fail comes between the all-reduce and the exchange."""
        if self.size == 1:
            return [value]
        packed = pickle.dumps(value)

        def exchange() -> list[bytes]:
            self.all_reduce()
            return self.comm.allgather(packed)

        return list(map(pickle.loads, before_ctrl_c(exchange)))

    def state(self) -> Any:
        """What rank 0 gives the others to ``take``."""

    def take(self, state: Any) -> None:
        pass

    def _part(self) -> None:
        self.all_reduce()
        self.parted = True

    def _announce(self, error: BaseException) -> None:
        def give_up() -> None:
            traceback.print_exception(error)
            time.sleep(1)  # an abort makes mpiexec drop any output that it has not yet passed on
            self.comm.Abort(1)

        (timer := threading.Timer(PATIENCE, give_up)).start()
        self.mine[FAILED] = 1
        try:
            self.comm.Allreduce(self.mine, self.total)
        finally:
            timer.cancel()

    def _exchange_failures(self, error: BaseException | None) -> BaseException:
        """Returns an error like that of the first rank that failed."""
        kind, state = next((kind for kind in ALIKE if isinstance(error, kind)), RuntimeError), pickle.dumps(None)
        with contextlib.suppress(Exception):  # it may be the GPU that has failed
            state = pickle.dumps(self.state())
        message = " ".join([f"rank {self.rank} failed: {error!r}", *getattr(error, "__notes__", ())])
        errors, states = zip(*self.comm.allgather((error and kind(message), state)))
        self.take(pickle.loads(states[0]))
        return next(filter(None, errors))
