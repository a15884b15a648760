"""Choosing a device that works, moving arrays to it by name, and SciPy's modules for it."""

import contextlib
import functools
import importlib
import re
import socket
import sys
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from .backend import Array, device_for, on_gpu, to_numpy

Function = TypeVar("Function", bound=Callable[..., Any])

MOST_PLAN_BYTES = 1 << 30  # in the work areas of a GPU's FFT plans
_proven: set[int] = set()  # the GPUs that are known to work


def device_of(x: Array) -> str:
    return f"cuda:{x.device.id}" if on_gpu(x) else "cpu"


def resolve_device(device: str, comm: Any = None) -> str:
    """Turn ``"cpu"``, ``"cuda"``, ``"cuda:1"`` or ``"auto"`` into the full name of a device that works.

    Given an mpi4py communicator, the ranks on each machine take its GPUs in turn.
    """
    if comm is not None:
        hosts = comm.allgather(socket.gethostname())
        if device in ("auto", "cuda") and (device := resolve_device(device)) != "cpu":
            turn = hosts[: comm.Get_rank()].count(socket.gethostname())
            device = f"cuda:{turn % sys.modules['cupy'].cuda.runtime.getDeviceCount()}"
    if device == "cpu":
        return device
    if device == "auto":
        try:
            return resolve_device("cuda")
        except RuntimeError as error:
            if "cupy" in sys.modules and _has_driver():
                warnings.warn(f'device "auto" is taking the CPU: {error}', stacklevel=2)
            return "cpu"
    match = re.fullmatch(r"cuda(?::(\d+))?", str(device))
    if not match:
        raise ValueError(f'device must be "cpu", "cuda", "cuda:N" or "auto", got {device!r}')
    index = int(match[1] or 0)
    _prove_gpu(index)
    return f"cuda:{index}"


def _has_driver() -> bool:
    with contextlib.suppress(Exception):
        return sys.modules["cupy"].cuda.runtime.driverGetVersion() > 0
    return False


def _prove_gpu(index: int) -> None:
    """Run a kernel, a product and a transform: CuPy can import, and even count GPUs, where none of them works."""
    try:
        import cupy
    except ImportError as error:
        raise RuntimeError(
            'device "cuda" needs CuPy: in the minidl folder run pip install ".[cuda12]" or ".[cuda13]", '
            'as docs/gpu.md explains, or use device "cpu"'
        ) from error
    if index in _proven:
        return
    try:
        count = cupy.cuda.runtime.getDeviceCount()
        if index >= count:
            raise IndexError(f"this machine has {count} GPU(s), numbered from 0")
        with cupy.cuda.Device(index):
            ones = cupy.ones((2, 2), np.float32)
            importlib.import_module("cupyx.scipy.fft").rfft(ones @ ones + 1).get()
    except Exception as error:  # the driver, the runtime and the compiler each have their own classes
        raise RuntimeError(
            f'cannot run on "cuda:{index}": {error}. Check the GPU and its NVIDIA driver with nvidia-smi, '
            'install the cuda12 extra for a card that CUDA 13 has dropped, or use device "cpu"'
        ) from error
    _proven.add(index)


def using(device: str) -> contextlib.AbstractContextManager[Any]:
    """Within this ``with`` block, CuPy's current GPU is ``device``."""
    if device == "cpu":
        return contextlib.nullcontext()
    return sys.modules["cupy"].cuda.Device(int(device.removeprefix("cuda:")))


def on_its_device(function: Function) -> Function:
    """A decorator: the function works on the GPU of its first argument that is on one, whichever is current."""

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        for x in (*arguments, *named.values()) if "cupy" in sys.modules else ():
            if not isinstance(scope := device_for(x), contextlib.nullcontext):
                with scope:
                    return function(*arguments, **named)
        return function(*arguments, **named)

    return cast(Function, call)


def move(x: Array, device: str) -> Array:
    """``to_device`` for a name that is already resolved."""
    if device == "cpu":
        return to_numpy(x)
    if device_of(x) == device:
        return x
    with using(device):
        return sys.modules["cupy"].asarray(to_numpy(x))


def to_device(x: Array, device: str) -> Array:
    """``x`` on ``device``, copied only if it is elsewhere."""
    there = on_gpu(x) and device_of(x) == ("cuda:0" if device in ("cuda", "auto") else device)
    return x if there else move(x, resolve_device(device))


def has_room(device: str, size: int) -> bool:
    """Whether so many bytes would leave half of a GPU's free memory for the net. The CPU never needs a copy."""
    if device == "cpu":
        return False
    with using(device) as gpu:
        return 2 * size < gpu.mem_info[0] + sys.modules["cupy"].get_default_memory_pool().free_bytes()


def synchronize() -> None:
    """Wait until the GPUs in use have finished their work. Call it before reading a clock."""
    try:
        busy = "cupy" in sys.modules and sys.modules["cupy"].cuda.is_available()
    except RuntimeError:  # CuPy without a usable driver has queued nothing
        return
    for index in {*_proven, sys.modules["cupy"].cuda.Device().id} if busy else ():
        sys.modules["cupy"].cuda.Device(index).synchronize()


def fft_module(x: Array) -> Any:
    """SciPy's FFTs or their cuFFT twins. Both keep float32 in single precision."""
    if not on_gpu(x):
        return importlib.import_module("scipy.fft")
    plans = sys.modules["cupy"].fft.config.get_plan_cache()  # each thread has its own
    if plans.get_size() == 16:  # as CuPy made it. One FFTConv needs about 9 on every step.
        plans.set_size(256)
    if plans.get_memsize() == -1 and plans.get_curr_memsize() > MOST_PLAN_BYTES:
        plans.set_memsize(MOST_PLAN_BYTES)  # which drops the oldest, but would refuse a larger plan if it stayed
        plans.set_memsize(-1)
    return importlib.import_module("cupyx.scipy.fft")


def special_module(x: Array) -> Any:
    """SciPy's special functions, or CuPy's."""
    return importlib.import_module("cupyx.scipy.special" if on_gpu(x) else "scipy.special")


def in_type(x: Array, dtype: Any) -> Array:
    """``x`` as a net of that float type should get it. Whole numbers stay whole, since they may be looked up."""
    return x if x.dtype.kind in "iu" else x.astype(dtype, copy=False)
