import functools
import subprocess
import sys

import pytest
import standin

import minidl as dl
from minidl.ops.transforms import Transform


@functools.cache
def has_gpu():
    """Asked in another process, so that CuPy stays out of this one unless it works."""
    code = "import minidl; print(minidl.resolve_device('auto'))"
    return "cuda" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def pytest_report_header():
    return f"cuda tests run on: {'a real GPU' if has_gpu() else 'the stand-in'}"


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name == "test_cupy_names.py")  # last: it checks what the others called


@pytest.fixture(autouse=True)
def seeded():
    dl.seed(0)


@pytest.fixture
def fake_gpu(monkeypatch):
    for name, module in standin.MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    standin.Device(0).use()
    Transform.of.cache_clear()
    yield standin
    Transform.of.cache_clear()


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not has_gpu():
        request.getfixturevalue("fake_gpu")
    return request.param


@pytest.fixture(scope="session")
def mnist():
    return dl.data.mnist()
