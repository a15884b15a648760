"""NVIDIA's own compiler takes each of the GPU's kernels. It needs no GPU for that."""

import ctypes
import re
import sys
from pathlib import Path

import pytest
from helpers import ROOT, small_data

import minidl as dl


def train_with_every_kernel():
    first = dl.Conv(1, 2, 3, padding=1), dl.MaxPool(2), dl.Conv(2, 2, 1), dl.FFTConv(2, 2, 3), dl.BatchNorm(2)
    first += (dl.AvgPool(1),)
    net = dl.Sequential(*first, dl.Flatten(), dl.Affine(8, 3)).to("cuda")
    for optimizer in dl.Adam(net.parameters()), dl.SGD(net.parameters(), 0.1):
        dl.fit(net, optimizer, small_data(), epochs=1, progress=False)


def test_every_kernel_compiles(emulator):
    folders = [pytest.importorskip(f"nvidia.cuda_{part}").__path__[0] for part in ("nvrtc", "runtime")]
    nvrtc = ctypes.CDLL(next(Path(folders[0]).glob("lib/libnvrtc.so.*")))
    ctypes.CDLL(next(Path(folders[0]).glob("lib/libnvrtc-builtins.so.*")))
    train_with_every_kernel()
    made = {
        found[1]: source
        for source, _ in emulator.compiler.sources[1:]
        if (found := re.search(r"void minidl_(\w+)\(", source))
    }
    code = "".join(path.read_text("utf-8") for path in (ROOT / "minidl" / "engine" / "gpu").glob("*.py"))
    names = re.findall(r'(elementwise|two_sums|_on_table|channel_sums)\(\s*"(\w+)"', code)
    shares = {f"{name}_shares" for kind, name in names if kind == "channel_sums"}
    assert made.keys() == {name for _, name in names} | shares
    cupy = Path(sys.modules["cupy"].__file__).parent / "_core" / "include"
    includes = (
        cupy,
        *(cupy / "cupy" / "_cccl" / part for part in ("libcudacxx", "thrust", "cub")),
        f"{folders[1]}/include",
    )
    cupys = "--std=c++17", "-ftz=true", "--device-as-default-execution-space"
    options = [option.encode() for option in ("-arch=sm_80", *cupys, *(f"-I{path}" for path in includes))]
    for name, source in made.items():
        program, log = ctypes.c_void_p(), ctypes.create_string_buffer(1 << 20)
        nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
        status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
        nvrtc.nvrtcGetProgramLog(program, log)
        assert status == 0, f"{name}: {log.value.decode()}"
        assert not re.search(r"\batomic[A-Z]", source)
