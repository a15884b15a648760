import importlib.util
import subprocess
import sys

import cupy_on_cpu
import pytest

import minidl as dl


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


def pytest_terminal_summary(terminalreporter):
    where = f"skipped, since {NO_GPU}" if NO_GPU else f"on {'a real' if REAL_GPU else 'an emulated'} GPU"
    terminalreporter.write_line(f"device tests: {where}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"no test may skip here: {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def seeded():
    dl.seed(0)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and NO_GPU:
        pytest.skip(NO_GPU)
    return request.param


@pytest.fixture
def emulator():
    """Two emulated GPUs, which count what is asked of them."""
    if REAL_GPU or NO_GPU:
        pytest.skip(NO_GPU or "the emulator cannot run beside a real GPU")
    import cupy

    cupy.cuda.Device(0).use()
    yield cupy_on_cpu
    cupy.cuda.Device(0).use()


@pytest.fixture(params=["plain", "compiled"])
def prepare(request):
    """Leaves a layer as it is, or compiles it."""
    return dl.compile if request.param == "compiled" else lambda layer: layer


@pytest.fixture(scope="session")
def mnist():
    return dl.data.mnist()
