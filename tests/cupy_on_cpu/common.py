"""What the parts of the emulator share."""

import collections
import types

import numpy as np

# launches, cublas, cufft, cufft_plans, memsets, to_device, to_host, device_copies, synchronisations and a few more
counts = collections.Counter()


def view(pointer, dtype, shape, strides=None):
    """A NumPy array over raw memory. The strides are in elements."""
    dtype = np.dtype(dtype)
    strides = strides and tuple(stride * dtype.itemsize for stride in strides)
    interface = {
        "version": 3,
        "data": (pointer, False),
        "typestr": dtype.str,
        "shape": tuple(shape),
        "strides": strides,
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))


def functions(namespace):
    return {name: item for name, item in vars(namespace).items() if not name.startswith("__")}


def nothing(*arguments):
    pass


def missing(*arguments):
    raise NotImplementedError("cupy_on_cpu does not emulate this")
