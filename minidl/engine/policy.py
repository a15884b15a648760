"""Whether the engine runs at all: the switch, the backends, and jobs that are too small to be worth compiling."""

import contextlib
import contextvars
import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from tqdm import tqdm

from ..layers.base import Layer
from ..layers.mode import Mode
from ..layers.tensors import Shape
from .cost import takes_at_least
from .interrupts import undisturbed

Value = TypeVar("Value")

# The seconds that the plain layers must need. Training has more kernels to compile, and is seldom repeated.
LEAST_SECONDS, LEAST_TRAINING_SECONDS = 0.005, 0.1

_off = Mode()
is_off = _off.is_on
in_large_job = contextvars.ContextVar("in_large_job", default=False)


def switched_off(off: bool = True) -> contextlib.AbstractContextManager[object]:
    """Within this ``with`` block, on this thread, only plain layers run, even for ``AutoConv`` and a compiled net."""
    return _off.block() if off else contextlib.nullcontext()


@functools.cache
def notice(message: str) -> None:
    """Say it once, above any progress bar."""
    tqdm.write(f"minidl: {message}", sys.stderr)


@functools.cache
def backend(device: str) -> Any:
    """The package for ``"cpu"`` or ``"gpu"``; or ``None`` if it cannot be used."""
    try:
        return undisturbed(lambda: importlib.import_module(f".{device}", __package__))
    except Exception as error:  # a compiler that does not suit its libraries can fail in any way
        cause = str(error).strip().partition("\n")[0] or repr(error)
        return notice(f"the engine cannot run, so the slower plain layers do the work: {cause}")


def as_one_job(
    net: Layer, x_shape: Shape, work: Callable[[], Value], compile: bool, epochs: int = 0, batches: int = 0
) -> Value:
    """Call ``work``, which passes all of ``x`` through ``net``. In training, it is the last of so many ``epochs``."""
    context = contextvars.copy_context()
    if not compile:
        return context.run(_off.call, work)
    least = LEAST_TRAINING_SECONDS / (3 * epochs) if epochs else LEAST_SECONDS  # a step is about three passes
    context.run(in_large_job.set, takes_at_least(least, net, x_shape, batches))
    return context.run(work)


def allows(device: str, layer: Layer | None = None, x_shape: Shape = ()) -> bool:
    """Whether kernels may run for a caller that can do without. A GPU's are quick to compile."""
    large = device == "gpu" or in_large_job.get()
    return not is_off() and (large or (layer is not None and takes_at_least(LEAST_SECONDS, layer, x_shape)))
