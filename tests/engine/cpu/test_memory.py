import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, calls_made, normal

import minidl as dl

pytest.importorskip("numba")
from minidl.engine.cpu.runtime import memory, programs


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    monkeypatch.setattr(memory, "_pools", {})


def test_a_block_is_reused_only_when_no_view_of_it_is_left():
    first = memory.empty((100, 100))
    address, views = first.ctypes.data, [first.T[3:][::2], memoryview(first)]
    del first
    while views:
        assert memory.empty((100, 100)).ctypes.data != address
        views.pop()
    assert memory.empty((99, 100)).ctypes.data == address and address % 64 == 0


def test_what_is_kept_has_a_bound(monkeypatch):
    monkeypatch.setattr(memory, "MOST_BYTES", 1 << 20)
    live = [memory.empty((50_000,)) for _ in range(10)]
    for size in range(10_000, 400_000, 9_000):
        memory.empty((size,))
        assert memory.held_bytes() <= 1 << 20
    assert len({array.ctypes.data for array in live}) == 10


TRACED = """
import sys, minidl.engine.cpu
del sys.modules['minidl.engine.cpu.runtime.memory'], minidl.engine.cpu.runtime.memory
def tracer(frame, event, argument):
    frame.f_locals
    return tracer
sys.settrace(tracer)
from minidl.engine.cpu.runtime import memory
sys.settrace(None)
print(len({array.ctypes.data for array in [memory.empty((100, 100)) for _ in range(3)]}))
"""


def test_a_debugger_at_import_makes_no_two_arrays_share_a_block():
    assert subprocess.check_output([sys.executable, "-c", TRACED], cwd=ROOT).strip() == b"3"


def test_arrays_that_are_held_do_not_slow_the_next():
    held = [memory.empty((5000,))]
    first = calls_made(lambda: held.append(memory.empty((5000,))), "c_call")
    held += [memory.empty((5000,)) for _ in range(500)]
    assert calls_made(lambda: held.append(memory.empty((5000,))), "c_call") == first


def test_later_passes_change_no_result_and_no_cache(kernels):
    net, x = dl.compile(dl.models.mnist_cnn()[:6]), normal(64, 1, 28, 28)
    y, cache = net.forward(x)
    dx = net.backward(y, cache)
    copies = y.copy(), dx.copy()
    for seed in range(1, 4):
        net.backward(*net.forward(normal(64, 1, 28, 28, seed=seed)))
    assert np.array_equal(y, copies[0]) and np.array_equal(dx, copies[1]) and np.array_equal(net.backward(y, cache), dx)


@pytest.mark.parametrize(
    "layer, shape",
    [
        (dl.Conv(64, 8, 3, padding=18, dilation=18), (2, 64, 33, 33)),
        (dl.Conv(64, 8, (1, 3), padding=(0, 512), dilation=(1, 512)), (2, 64, 1, 4000)),
        (dl.GlobalAvgPool(), (20_000, 8, 2, 2)),
    ],
)
def test_programs_stay_short(layer, shape, monkeypatch):
    play, words, net = programs.Recording.play, [], dl.compile(layer)
    monkeypatch.setattr(
        programs.Recording, "play", lambda self, arrays: words.append(len(self.kept[0])) or play(self, arrays)
    )
    net.backward(*net.forward(normal(*shape)))
    assert 0 < max(words) < 20_000
