import importlib.util
import os
import runpy
import subprocess
import sys
from unittest import mock

import cupy_on_cpu
import numpy as np
import pytest
from helpers import ROOT

import minidl as dl
from minidl.engine import policy


def has_gpu():
    """Asked in another process, so that the emulator can still go under CuPy in this one."""
    code = "import minidl; print(minidl.resolve_device('auto'))"
    return "cuda" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


REAL_GPU = importlib.util.find_spec("cupy") is not None and has_gpu()
NO_GPU = None if REAL_GPU else cupy_on_cpu.what_is_missing()
if not (REAL_GPU or NO_GPU):
    cupy_on_cpu.activate()


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail any test that would be skipped")
    parser.addoption("--network", action="store_true", help="also run the tests that download pretrained weights")
    parser.addoption("--old-runtime", metavar="PYTHON", help="one that has the oldest ONNX Runtime that we claim")
    parser.addoption("--seeds", type=int, default=2, help="random cases for each of the engine's property tests")
    parser.addoption("--lanes", type=int, choices=[8, 16], help="the engine's vector width: AVX2's or AVX-512's")


def pytest_configure(config):
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the workers, which have a core each
    if lanes := config.getoption("--lanes"):  # LLVM can run vectors of either width on any processor
        from numba.core.registry import cpu_target

        assert cpu_target.target_context  # made now, so that Numba sees the true features
        with mock.patch("llvmlite.binding.get_host_cpu_features") as features:
            features().flatten.return_value = "+avx512f" if lanes == 16 else "+avx2"
            assert lanes == importlib.import_module("minidl.engine.cpu.runtime.llvm").LANES


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames and metafunc.definition.get_closest_marker("seeds"):
        metafunc.parametrize("case", range(metafunc.config.getoption("--seeds")))


def pytest_terminal_summary(terminalreporter):
    where = f"skipped, since {NO_GPU}" if NO_GPU else f"on {'a real' if REAL_GPU else 'an emulated'} GPU"
    terminalreporter.write_line(f"device tests: {where}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    item.passed = report.passed and report.when == "call"  # for fixtures that check something at the end
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"no test may skip here: {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def seeded():
    dl.seed(0)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param


@pytest.fixture
def random(case, request):
    return np.random.default_rng([case, *request.node.name.encode()])


@pytest.fixture
def gpu():
    """A real one, or else an emulated one."""
    if NO_GPU:
        pytest.skip(NO_GPU)


@pytest.fixture
def emulator():
    """Two emulated GPUs, which count what is asked of them."""
    if REAL_GPU or NO_GPU:
        pytest.skip(NO_GPU or "the emulator cannot run beside a real GPU")
    import cupy

    yield cupy_on_cpu
    assert cupy.cuda.Device().id == 0


@pytest.fixture
def kernels(monkeypatch, request):
    """A list that gets an item each time that the engine runs kernels, on either device. Some must run."""
    pytest.importorskip("numba")
    from minidl.engine.cpu.runtime import programs

    runs = []
    for owner, name in (programs.Recording, "play"), (dl.engine.gpu.kernels, "launch"):
        run = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, run=run, **named: runs.append(1) or run(*given, **named))
    yield runs
    assert runs or not request.node.passed, "this test of the engine ran none of its kernels"


@pytest.fixture(params=["plain", "compiled"])
def prepare(request):
    """Leaves a layer as it is; or compiles it, and then the test fails unless kernels run."""
    if request.param == "plain":
        return lambda layer: layer
    request.getfixturevalue("kernels")
    return dl.compile


@pytest.fixture
def unpooled(monkeypatch):
    """For measuring memory: call it with the work, which it compiles. From then on the engine keeps no arrays."""

    def warm_up(work):
        if policy.backend("cpu"):
            from minidl.engine.cpu.runtime import memory, team

            monkeypatch.setattr(memory, "MOST_BYTES", 0)
            monkeypatch.setattr(memory, "MOST_SPARE_BYTES", 0)
            monkeypatch.setattr(team, "current", team.Team(2))
            work()
            memory._pools.clear()
            memory._spare.clear()

    return warm_up


@pytest.fixture(scope="session")
def mnist():
    return dl.data.mnist()


@pytest.fixture
def run(mnist, tmp_path, monkeypatch, capsys):
    """Run an example on a little of MNIST, and return the lines that it prints."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")  # as Python does for a script
    monkeypatch.setattr(dl.data, "mnist", lambda: (mnist[0][:512], mnist[1][:200]))

    resolve = dl.resolve_device
    monkeypatch.setattr(
        dl, "resolve_device", lambda name, comm=None: resolve("cpu" if name == "auto" else name)
    )  # not the emulator

    def run_example(command):
        name, *options = command.split()
        monkeypatch.setattr(sys, "argv", [name, *options])
        capsys.readouterr()
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run_example


@pytest.fixture
def network(request):
    if not request.config.getoption("--network"):
        pytest.skip("it downloads weights, so it needs --network")


@pytest.fixture
def saved(tmp_path):
    from PIL import Image

    def save(picture, name="image.png", **options):
        (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(tmp_path / name, **options)
        return tmp_path / name

    return save


@pytest.fixture
def photos(network, tmp_path):
    from PIL import Image

    data = pytest.importorskip("skimage.data")
    for name in "chelsea", "coffee", "astronaut", "rocket":
        Image.fromarray(getattr(data, name)()).save(tmp_path / f"{name}.png")
    return {path.stem: path for path in sorted(tmp_path.glob("*.png"))}


@pytest.fixture(params=[False, True])
def compile(request):
    """For ``fit``'s option. If true, the engine takes even the smallest job, and kernels must run."""
    if request.param:
        request.getfixturevalue("kernels")
        request.getfixturevalue("any_size")
    return request.param


@pytest.fixture
def any_size(monkeypatch):
    """No job is too small for the engine."""
    monkeypatch.setattr(policy, "LEAST_SECONDS", 0)
    monkeypatch.setattr(policy, "LEAST_TRAINING_SECONDS", 0)
