"""When the engine declines, and leaves the work to the plain layers.

Unless a net is compiled by name, small jobs run plain, so that they never wait for the compiler. That depends on
shapes alone, and never on what has been compiled already, so a run repeats to the last bit.
"""

import contextlib
import contextvars
import functools
import importlib
import math
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from tqdm import tqdm

from ..backend import Array
from ..layers.base import Layer
from ..layers.conv_base import ConvBase
from ..layers.mode import Mode
from ..layers.pooling import AvgPool, MaxPool
from ..layers.tensors import Buffer, Shape
from ..layers.transposed import ConvTranspose
from .interrupts import undisturbed

Result = TypeVar("Result")

_FLOAT32 = np.dtype(np.float32)

# The least ``effort`` that the engine takes on: in a bare call of *auto*; and in all of a data set, or in each sample.
CALL, JOB, SAMPLE = 5e6, 3e8, 2e7
NUMBAS = (0, 61), (0, 68)  # the oldest and the newest that are tested. The kernels use its insides.


_off = Mode()
_large_job: contextvars.ContextVar[bool | None] = contextvars.ContextVar("large_job", default=None)


def switched_off(off: bool = True) -> contextlib.AbstractContextManager[object]:
    """Within this ``with`` block, on this thread, only plain layers run, even for ``AutoConv`` and a compiled net."""
    return _off.block() if off else contextlib.nullcontext()


is_off = _off.is_on


@functools.cache
def notice(message: str) -> None:
    """Say it once, above any progress bar."""
    tqdm.write(f"minidl: {message}", sys.stderr)


def suits(array: Array) -> bool:
    """Whether it is float32 on the CPU, and not empty."""
    return type(array) is np.ndarray and array.dtype == _FLOAT32 and array.size > 0


@functools.cache
def native() -> Any:
    """The kernels' package, or ``None`` where Numba cannot be used."""
    return undisturbed(_import_native)


def _import_native() -> Any:
    try:
        numba = importlib.import_module("numba")
        if not NUMBAS[0] <= tuple(map(int, numba.__version__.split(".")[:2])) <= NUMBAS[1]:
            raise ImportError("it needs Numba {}.{} to {}.{}, not {}".format(*NUMBAS[0], *NUMBAS[1], numba.__version__))
        if numba.config.DISABLE_JIT:
            raise ImportError("NUMBA_DISABLE_JIT is set")
        return importlib.import_module(".native", __package__)
    except Exception as error:  # a Numba that does not suit its NumPy or its llvmlite can fail in any way
        cause = str(error).strip().partition("\n")[0] or repr(error)
        return notice(f"the engine cannot run, so the slower plain layers do the work: {cause}")


def is_worth_it(net: Layer, x_shape: Shape) -> bool:
    """Within a job, what counts is the whole job's size."""
    job = _large_job.get()
    return not is_off() and (job or effort(net, x_shape) >= (CALL if job is None else JOB))


def in_large_job() -> bool:
    return bool(_large_job.get()) and not is_off()


def as_one_job(net: Layer, x_shape: Shape, work: Callable[[], Result], compile: bool, passes: int = 1) -> Result:
    """Call ``work``, a part of a job that passes all of ``x`` through ``net`` so many times, a batch at a time."""
    context, one_pass = contextvars.copy_context(), effort(net, x_shape)
    context.run(_large_job.set, passes * one_pass >= JOB or one_pass >= SAMPLE * max(x_shape[0], 1))
    return context.run(work) if compile else context.run(_off.call, work)


def effort(net: Any, x_shape: Shape) -> float:
    """Roughly the nanoseconds that the plain layers would take for a forward pass."""
    samples, pixels, total = math.prod(x_shape[:1]), math.prod(x_shape[2:]), 0.0
    for layer in _innermost(net):
        weights = layer.weight.value.size if isinstance(getattr(layer, "weight", None), Buffer) else 0
        if isinstance(layer, ConvBase | MaxPool | AvgPool) and not isinstance(layer, ConvTranspose):
            pixels = math.ceil(pixels / _stride(layer, len(x_shape) - 2))
        if isinstance(layer, ConvBase):
            copies, products, calls = layer.groups / layer.out_channels, 1 / 16, 5e4 * layer.groups
            total += samples * pixels * weights * (copies + products) + calls
        else:
            total += (samples / 16 + 1) * weights + math.prod(x_shape)
    return total


def _stride(layer: Any, axes: int) -> int:
    stride = layer.stride or layer.kernel_size
    return math.prod(stride if isinstance(stride, tuple | list) else [stride] * axes)


def _innermost(net: Layer) -> Iterable[Any]:
    return [net] if isinstance(net, ConvBase) else [net, *(layer for _, layer in net.sublayers())]
