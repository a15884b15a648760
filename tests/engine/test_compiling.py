"""When Numba is imported, when it compiles, and its cache. Each runs a copy of the package in a new process."""

import os
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT

pytest.importorskip("numba")

RELU = "print(dl.compile(dl.ReLU())(np.full((1000, 1000), 3, np.float32)).max())"
MESSAGE = "minidl: compiling kernels for this processor; later runs will reuse them\n"


@pytest.fixture
def run(tmp_path):
    shutil.copytree(ROOT / "minidl", tmp_path / "minidl", ignore=shutil.ignore_patterns("__pycache__"))

    def run(code, **variables):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA")}
        command = [sys.executable, "-c", f"import os, sys, numpy as np, minidl as dl\n{code}"]
        done = subprocess.run(command, cwd=tmp_path, env=inherited | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip(), done.stderr

    return run


def test_it_compiles_once_and_again_after_a_change_to_another_file(run, tmp_path):
    assert [run(RELU), run(RELU)] == [("3.0", MESSAGE), ("3.0", "")]
    formulas = tmp_path / "minidl/engine/native/elementwise.py"
    formulas.write_text(formulas.read_text().replace("total = a + b", "total = a + a"))
    assert run(RELU) == ("6.0", MESSAGE)


def test_with_nowhere_to_write_and_no_setting_changed(run, tmp_path):
    for folder in "minidl/engine/native/__pycache__", "home":
        (tmp_path / folder).touch()  # a file, which stops even the superuser
    settings = "dict(os.environ), np.geterr(), np.getbufsize(), sys.getswitchinterval(), np.float32(1e-40) * 2 > 0"
    code = f"before = {settings}\n{RELU}\nassert before == ({settings})"
    assert run(code, HOME=str(tmp_path / "home"), XDG_CACHE_HOME=str(tmp_path / "home")) == ("3.0", MESSAGE)


def test_without_numba_it_runs_plain(run):
    summary = "print('engine' in dl.compile(dl.models.mnist_cnn()).summary((1, 28, 28)))"
    assert run(f"sys.modules['numba'] = None\n{RELU}\n{summary}") == ("3.0\nFalse", "")


SMALL = """
net, x = dl.models.mnist_cnn(), np.random.rand(16, 1, 28, 28).astype("float32")
net(x[:4]), dl.predict(net, x), dl.conv2d(x, x[:1, :, :3, :3]), dl.match_template(x[0], x[0, :, :5, :5])
dl.fit(net, dl.Adam(net.parameters()), dl.Dataset(x, np.arange(16) % 10), epochs=2, progress=False)
dl.gradcheck(dl.compile(dl.AutoConv(1, 2, 3)), x[:2]), dl.compile(dl.Conv(1, 2, 3))(x[:2])
print("numba" in sys.modules)
"""


def test_small_jobs_never_import_numba(run):
    assert run(SMALL) == ("False", "")
