"""Stands in for the CUDA runtime. Work is done as it is queued, so streams and events have nothing to do."""

import ctypes
import itertools
import sys
import threading

import numpy as np

from .common import counts, nothing

DEVICES, DEVICE_BYTES = 2, 8 << 30  # with no peer access between them

state, handles = threading.local(), itertools.count(16)
blocks = {}  # pointer: (size, device or None if pinned, the array that owns the memory)


def allocate(size, device):
    memory = np.full(size + 512, 0xFF, np.uint8)  # a NaN in every float type
    pointer = memory.ctypes.data + -memory.ctypes.data % 512
    blocks[pointer] = size, device, memory
    return pointer


def device_at(pointer):
    return next((device for start, (size, device, _) in blocks.copy().items() if 0 <= pointer - start < size), None)


def require_here(*pointers):
    if any(device_at(pointer) != Runtime.getDevice() for pointer in pointers):
        raise RuntimeError("cudaErrorIllegalAddress: a library was given memory that is not on the current device")


def fail(status):
    raise sys.modules["cupy_backends.cuda.api.runtime"].CUDARuntimeError(status)


class Runtime:
    _ensure_context = streamDestroy = streamWaitEvent = eventRecord = eventDestroy = nothing
    streamCreate = streamCreateWithFlags = streamCreateWithPriority = lambda *flags: next(handles)
    eventCreate = eventCreateWithFlags = streamCreate
    streamQuery = eventQuery = streamIsCapturing = streamGetFlags = deviceCanAccessPeer = lambda *handle: 0
    deviceSynchronize = streamSynchronize = eventSynchronize = lambda *handle: counts.update(["synchronisations"])
    driverGetVersion = runtimeGetVersion = lambda: 12090
    free = freeHost = lambda pointer: blocks.pop(pointer, None)

    def getDeviceCount():
        return DEVICES

    def getDevice():
        return getattr(state, "device", 0)

    def setDevice(device):
        state.device = device if 0 <= device < DEVICES else fail(101)

    def deviceGetAttribute(attribute, device):
        return {1: 1024, 8: 49152, 10: 32, 16: 108, 75: 8}.get(attribute, 0)  # compute capability 8.0

    def getDeviceProperties(device):
        return {"name": b"cupy_on_cpu", "major": 8, "minor": 0, "warpSize": 32, "totalGlobalMem": DEVICE_BYTES}

    def memGetInfo():
        used = sum(size for size, device, _ in blocks.copy().values() if device == Runtime.getDevice())
        return DEVICE_BYTES - used, DEVICE_BYTES

    def malloc(size):
        counts["mallocs"] += 1
        return allocate(size, Runtime.getDevice()) if size <= Runtime.memGetInfo()[0] else fail(2)

    def hostAlloc(size, flags):
        counts["pinned_mallocs"] += 1
        return allocate(size, None)

    def pointerGetMemoryType(pointer):
        return 0 if device_at(pointer) is None else 2

    def pointerGetAttributes(pointer):
        attributes = sys.modules["cupy_backends.cuda.api.runtime"].PointerAttributes
        return attributes(device_at(pointer) or 0, pointer, 0, Runtime.pointerGetMemoryType(pointer))

    def memcpyAsync(to, start, size, kind=None, stream=None):
        counts[
            "to_host" if device_at(to) is None else "to_device" if device_at(start) is None else "device_copies"
        ] += 1
        ctypes.memmove(to, start, size)

    def memcpy(to, start, size, kind):
        Runtime.memcpyAsync(to, start, size)
        if None in (device_at(to), device_at(start)):
            counts["synchronisations"] += 1

    def memcpyPeer(to, to_device, start, start_device, size, stream=None):
        Runtime.memcpyAsync(to, start, size)

    def memset(pointer, value, size, stream=None):
        counts["memsets"] += 1
        ctypes.memset(pointer, value, size)

    memcpyPeerAsync, memsetAsync = memcpyPeer, memset
