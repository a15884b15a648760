"""Stands in for NVRTC and the driver: kernels are compiled by g++, against ``cuda_shim.h``, and run on the CPU."""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np

from .common import counts, nothing

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("CUPY_ON_CPU_CACHE", Path.home() / ".cache" / "cupy_on_cpu")).resolve()


def build(source, suffix, *flags):
    """Compile C++ unless the result is cached, and return its path."""
    path = CACHE / (hashlib.sha256(repr((source, flags)).encode()).hexdigest()[:24] + suffix)
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f"{path.name}.{os.getpid()}.{threading.get_ident()}")
        (text := path.with_suffix("")).write_text(source)
        command = ["g++", "-std=c++17", "-O1", "-w", "-fPIC", "-xc++", *flags, text, "-o", draft]
        if (result := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise NotImplementedError(f"cupy_on_cpu cannot compile {text}:\n{result.stderr[:3000]}")
        draft.replace(path)
    return path


@functools.cache
def kernel_flags():
    cupy = sys.modules["cupy"]
    include = Path(cupy.__file__).parent / "_core" / "include"
    CACHE.mkdir(parents=True, exist_ok=True)
    (CACHE / "cuda_fp16.h").touch()  # cuda_shim.h has its contents
    flags = [f"-I{CACHE}", f"-I{include}", *(f"-I{include}/cupy/_cccl/{part}" for part in ("libcudacxx", "thrust"))]
    flags += "-fpermissive", "-fwrapv", "-fno-strict-aliasing", "-mpopcnt"
    header = build(
        f"// {cupy.__version__}\n" + (HERE / "cuda_shim.h").read_text(), ".h.gch", *flags, "-c", "-xc++-header"
    )
    return *flags, "-include", str(header.with_suffix("")), "-fwhole-program", "-shared", "-s"


sources, kernels = [None], [None]  # a module's or a function's handle is its index
stacks = np.empty(1025 * (65536 + 320), np.uint8)  # for the fibres of cuda_shim.h


def compile_module(source, options=(), *unused, name_expressions=None, **ignored):
    """Takes NVRTC's place. The work waits for moduleGetFunction, which knows the kernel's name."""
    module = sys.modules["cupy.cuda.function"].Module()
    sources.append((source, [option for option in options if option.startswith(("-D", "-I"))]))
    module.load_file(str(len(sources) - 1))
    module._set_mapping({name: name for name in name_expressions or ()})
    return module


class Nvrtc:
    def getVersion():
        return 12, 0  # for this version CuPy 14.0 does not look for a toolkit's headers


class Driver:
    moduleLoad, moduleUnload = int, nothing

    def moduleGetFunction(module, name):
        source, options = sources[module]
        source = re.sub(r"extern __shared__ ([^;]+) (\w+)\[\];", r"\1* \2 = (\1*)shim::shared;", source)
        source = source.replace("#include <cooperative_groups.h>", "")
        if re.search("__syncthreads|__syncwarp|__shfl|this_grid", source):
            mode = "FIBRES"
        else:  # one thread can run all of a grid-stride loop
            mode = "ONE_THREAD" if "CUPY_FOR" in source and not re.search("threadIdx|blockIdx", source) else "IN_TURN"
        source += f"""\nextern "C" __attribute__((externally_visible)) void shim_entry(dim3* d, void** a, char* s)
            {{ shim::launch<{name}, shim::{mode}>(d, a, s); }}"""
        entry = ctypes.PyDLL(build(source, ".cu.so", *kernel_flags(), *options)).shim_entry  # PyDLL keeps the GIL
        entry.argtypes, entry.restype = [ctypes.c_void_p] * 3, None
        kernels.append(entry)
        return len(kernels) - 1

    def launchKernel(function, gx, gy, gz, bx, by, bz, shared_bytes, stream, arguments, extra):
        if not (gx * gy * gz and max(gy, gz) < 65536 and 0 < bx * by * bz <= 1024):
            raise RuntimeError(f"CUDA_ERROR_INVALID_VALUE: grid {gx, gy, gz}, block {bx, by, bz}")
        counts["launches"] += 1
        kernels[function]((ctypes.c_uint * 6)(gx, gy, gz, bx, by, bz), arguments, stacks.ctypes.data)

    def launchCooperativeKernel(function, gx, gy, gz, *rest):
        Driver.launchKernel(function, 1, 1, 1, *rest, 0)  # cupy.fuse's kernels stride over any grid

    def occupancyMaxActiveBlocksPerMultiprocessor(function, block_size, shared_bytes):
        return 1 << 16
