"""Training or evaluation. The mode belongs to a scope in a thread, so there is no switch to forget."""

import contextlib
import contextvars
from collections.abc import Iterator

_training = contextvars.ContextVar("training", default=True)


def is_training() -> bool:
    """False inside ``eval_mode()`` and inside ``layer(x)``."""
    return _training.get()


@contextlib.contextmanager
def eval_mode() -> Iterator[None]:
    """Within this block, on this thread, Dropout is off and BatchNorm uses its running statistics."""
    token = _training.set(False)
    try:
        yield
    finally:
        _training.reset(token)
