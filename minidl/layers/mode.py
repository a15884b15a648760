"""Training or evaluation. The mode belongs to a call or a ``with`` block, so there is no switch to forget."""

import contextvars
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any


class Mode:
    """A Ctrl-C could skip a line that set a flag back. So a mode is on while a lock is held, as Python frees that."""

    def __init__(self) -> None:
        self.locks = contextvars.ContextVar[tuple[Any, ...]]("locks", default=())  # weak references

    def is_on(self) -> bool:
        return any((lock := reference()) and lock.locked() for reference in self.locks.get())

    def block(self) -> AbstractContextManager[object]:
        lock = threading.Lock()
        self.locks.set((*(reference for reference in self.locks.get() if reference()), weakref.ref(lock)))
        return lock

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """In a copy of the context, which is dropped however the call ends."""
        context = contextvars.copy_context()
        with context.run(self.block):
            return context.run(function, *arguments)


evaluating = Mode()


def is_training() -> bool:
    """False inside ``eval_mode()`` and inside ``layer(x)``."""
    return not evaluating.is_on()


def eval_mode() -> AbstractContextManager[object]:
    """Within this ``with`` block, on this thread, Dropout is off and BatchNorm uses its running statistics."""
    return evaluating.block()
