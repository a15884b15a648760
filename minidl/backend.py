"""Where arrays live: NumPy on ``"cpu"``, CuPy on ``"cuda"``."""

import contextlib
import sys
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # a numpy.ndarray or a cupy.ndarray


def on_gpu(x: Array) -> bool:
    cupy = sys.modules.get("cupy")  # if nobody has imported CuPy, x is not one of its arrays
    return cupy is not None and isinstance(x, cupy.ndarray)


def array_module(x: Array) -> Any:
    """``numpy`` or ``cupy``, whichever holds ``x``."""
    return sys.modules["cupy"] if on_gpu(x) else np


def to_numpy(x: Array) -> Array:
    """``x`` as a NumPy array, copied only if it is on a GPU."""
    return x.get() if on_gpu(x) else np.asarray(x)


def device_for(x: Array) -> contextlib.AbstractContextManager[Any]:
    """CuPy works on its *current* GPU. In this ``with`` block, that is the one of ``x``, or of a tuple's first item."""
    first = x[0] if type(x) in (tuple, list) and x else x
    return first.device if on_gpu(first) else contextlib.nullcontext()
