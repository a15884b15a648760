"""Runs the real CuPy wheel with no GPU. It needs x86-64 Linux and g++ 12 or later.

All of CuPy's Python and Cython is real, and so are its kernels, which g++ compiles on first use. Only the CUDA layer
beneath is replaced. Device memory is host memory, filled with NaN when fresh. cuBLAS's matrix products, cuFFT and
Thrust's sorts are NumPy on raw pointers.

It cannot show speed, races, the order of work on streams, TF32, or the rounding of NVIDIA's libraries. CUB is off.
Kernels flush float64 denormals as well as float32 ones. Other libraries, random numbers and graphs raise an error.
"""

import importlib.util
import os
import platform
import shutil
import sys

from .bridge import ImportHook
from .common import counts

__all__ = ["activate", "counts", "what_is_missing"]


def what_is_missing():
    """Why the emulator cannot run here, or ``None``."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return "the emulator needs x86-64 Linux"
    if importlib.util.find_spec("cupy") is None:
        return "CuPy is not installed"
    return None if shutil.which("g++") else "there is no g++"


def activate():
    """Put the emulator under CuPy, when and if that is first imported."""
    os.environ["CUPY_ACCELERATORS"] = ""
    sys.meta_path.insert(0, ImportHook())
