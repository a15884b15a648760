"""Where arrays live: NumPy on ``"cpu"``, CuPy on ``"cuda"``. No other file imports CuPy."""

import importlib
import re
import sys
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # a numpy.ndarray or a cupy.ndarray


def on_gpu(x: Array) -> bool:
    cupy = sys.modules.get("cupy")  # if nobody has imported CuPy, x is not one of its arrays
    return cupy is not None and isinstance(x, cupy.ndarray)


def array_module(x: Array) -> Any:
    """``numpy`` or ``cupy``, whichever holds ``x``. CuPy is also pointed at the GPU that ``x`` is on."""
    if not on_gpu(x):
        return np
    x.device.use()
    return sys.modules["cupy"]


def fft_module(x: Array) -> Any:
    """SciPy's FFTs or their cuFFT twins. Both keep float32 in single precision."""
    return importlib.import_module("cupyx.scipy.fft" if on_gpu(x) else "scipy.fft")


def special_module(x: Array) -> Any:
    """SciPy's special functions, or CuPy's."""
    return importlib.import_module("cupyx.scipy.special" if on_gpu(x) else "scipy.special")


def device_of(x: Array) -> str:
    return f"cuda:{x.device.id}" if on_gpu(x) else "cpu"


def resolve_device(device: str) -> str:
    """Turn ``"cpu"``, ``"cuda"``, ``"cuda:1"`` or ``"auto"`` into the full name of a device that works."""
    if device == "cpu":
        return device
    if device == "auto":
        try:
            return resolve_device("cuda")
        except RuntimeError:
            return "cpu"
    match = re.fullmatch(r"cuda(?::(\d+))?", str(device))
    if not match:
        raise ValueError(f'device must be "cpu", "cuda", "cuda:N" or "auto", got {device!r}')
    index = int(match[1] or 0)
    _prove_gpu(index)
    return f"cuda:{index}"


def _prove_gpu(index: int) -> None:
    """Run a small kernel: CuPy can import, and even count GPUs, where no kernel compiles."""
    try:
        import cupy
    except ImportError as error:
        raise RuntimeError(
            'device "cuda" needs CuPy: in the minidl folder run pip install ".[cuda12]" or ".[cuda13]", '
            'to match your driver, or use device "cpu"'
        ) from error
    try:
        count = cupy.cuda.runtime.getDeviceCount()
        if index >= count:
            raise IndexError(f"this machine has {count} GPU(s), numbered from 0")
        with cupy.cuda.Device(index):
            float((cupy.ones(2) + 1).sum())
            plans = cupy.fft.config.get_plan_cache()
            plans.set_size(max(plans.get_size(), 256))  # it holds 16, and one FFTConv needs about 9 on every step
    except Exception as error:  # the driver, the runtime and the compiler each have their own classes
        raise RuntimeError(
            f'cannot run on "cuda:{index}": {error}. Check the GPU and its NVIDIA driver with nvidia-smi, '
            'or use device "cpu"'
        ) from error


def move(x: Array, device: str) -> Array:
    """``to_device`` for a name that is already resolved."""
    if device == "cpu":
        return to_numpy(x)
    if device_of(x) == device:
        x.device.use()
        return x
    host, cupy = to_numpy(x), sys.modules["cupy"]
    cupy.cuda.Device(_index(device)).use()
    return cupy.asarray(host)


def to_device(x: Array, device: str) -> Array:
    """``x`` on ``device``, copied only if it is elsewhere."""
    return move(x, resolve_device(device))


def to_numpy(x: Array) -> Array:
    """``x`` as a NumPy array, copied only if it is on a GPU."""
    return x.get() if on_gpu(x) else np.asarray(x)


def has_room(device: str, size: int) -> bool:
    """Whether so many bytes would leave half of a GPU's free memory for the net. The CPU never needs a copy."""
    return device != "cpu" and 2 * size < sys.modules["cupy"].cuda.Device(_index(device)).mem_info[0]


def _index(device: str) -> int:
    return int(device.removeprefix("cuda:"))


def synchronize() -> None:
    """Wait until the GPU in use has finished its work. Call it before reading a clock."""
    try:
        busy = "cupy" in sys.modules and sys.modules["cupy"].cuda.is_available()
    except RuntimeError:  # CuPy without a usable driver has queued nothing
        return
    if busy:
        sys.modules["cupy"].cuda.Device().synchronize()
