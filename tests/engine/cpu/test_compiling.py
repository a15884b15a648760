"""When Numba is imported, when it compiles, and its cache. Each runs a copy of the package in a new process."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT

runtime = pytest.importorskip("minidl.engine.cpu.runtime", exc_type=ImportError)

RELU = "print(dl.compile(dl.ReLU())(np.full((1000, 1000), 3, np.float32)).max())"
MESSAGE = "minidl: compiling kernels for this processor; later runs will reuse them\n"


@pytest.fixture
def run(tmp_path):
    shutil.copytree(ROOT / "minidl", tmp_path / "minidl", ignore=shutil.ignore_patterns("__pycache__"))

    def run(code, **variables):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA")}
        command = [sys.executable, "-c", f"import os, sys, numpy as np, minidl as dl\n{code}"]
        done = subprocess.run(
            command, cwd=tmp_path, env=inherited | variables, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip(), done.stderr

    return run


def test_it_compiles_once_and_again_after_a_change_to_another_file(run, tmp_path):
    assert [run(RELU), run(RELU)] == [("3.0", MESSAGE), ("3.0", "")]
    formulas = tmp_path / "minidl/engine/cpu/kernels/functions.py"
    formulas.write_text(formulas.read_text().replace('where(a, ">", b, a, b)', "a + a"))
    old = set(tmp_path.rglob("*.nb?"))
    assert run(RELU) == ("6.0", MESSAGE)
    assert old and not any(path.exists() for path in old)


def test_a_damaged_kernel_is_compiled_again(run, tmp_path):
    run(RELU)
    damages = [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data[:500] + bytes(len(data[500:]))]
    for i, files in enumerate(sorted(tmp_path.rglob(f"*.nb{kind}")) for kind in "ic"):
        for path, damage in list(zip(files, damages, strict=True))[i::2]:
            path.write_bytes(damage(path.read_bytes()))
    assert [run(RELU), run(RELU)] == [("3.0", MESSAGE), ("3.0", "")]


TRAINED = """
dl.engine.policy.LEAST_TRAINING_SECONDS = 0
net = dl.Sequential(dl.AutoConv(1, 2, 3), dl.ReLU(), dl.Flatten(), dl.Affine(8, 999))
dl.fit(net, dl.Adam(net.parameters()), dl.Dataset(np.ones((4, 1, 4, 4), "f"), range(4)), epochs=2, progress=False)
"""
EDITS = {
    "layers/activations.py": "        y = array_module(x).maximum(",
    "layers/windows.py": "    if not any(map(any, padding))",
    "layers/affine.py": "        rows = dy",
    "losses.py": "        log_p = log_softmax(",
    "optim.py": "        total *= beta1",
}


def test_edited_plain_code_runs_and_says_so(run, tmp_path):
    for name, line in EDITS.items():
        path, indent = tmp_path / "minidl" / name, line[: -len(line.lstrip())]
        path.write_text(path.read_text("utf-8").replace(line, f"{indent}print({name!r})\n{line}"), "utf-8")
    out, errors = run(TRAINED)
    assert set(out.split()) == EDITS.keys()
    assert sorted(line.split()[1] for line in errors.splitlines() if "has been edited" in line) == sorted(EDITS)


def test_other_line_endings_are_no_edit(run, tmp_path):
    for path in (tmp_path / "minidl").rglob("*.py"):
        path.write_text(path.read_text("utf-8"), "utf-8", newline="\r\n")
    assert run("print(dl.engine.is_original(dl.FFTConv))") == ("True", "")


def test_with_nowhere_to_write_and_no_setting_changed(run, tmp_path):
    for folder in "minidl/engine/cpu/runtime/__pycache__", "home":
        (tmp_path / folder).touch()  # a file, which stops even the superuser
    settings = "dict(os.environ), np.geterr(), np.getbufsize(), sys.getswitchinterval(), np.float32(1e-40) * 2 > 0"
    code = f"before = {settings}\n{RELU}\nassert before == ({settings})"
    assert run(code, HOME=str(tmp_path / "home"), XDG_CACHE_HOME=str(tmp_path / "home")) == ("3.0", MESSAGE)


@pytest.mark.parametrize(
    "before, cause",
    [
        ("sys.modules['numba'] = None", "numba"),
        ("import numba; numba.__version__ = '0.60.0'", "not 0.60.0"),
        ("np.__version__ = '9.0.0'", "NumPy"),
        ("os.environ['NUMBA_DISABLE_JIT'] = '1'", "NUMBA_DISABLE_JIT"),
    ],
)
def test_without_a_numba_that_suits_it_runs_plain_and_says_why(before, cause, run):
    summary = "print('engine' in dl.compile(dl.models.mnist_cnn()).summary((1, 28, 28)))"
    out, errors = run(f"{before}\n{RELU}\n{summary}")
    assert out == "3.0\nFalse" and len(errors.splitlines()) == 1 and "plain layers" in errors and cause in errors


def test_pip_installs_only_numbas_that_suit():
    (_, oldest), (_, newest) = runtime.NUMBAS
    assert re.search(rf'"numba>=0\.{oldest}\.\d,<0\.{newest + 1};', (ROOT / "pyproject.toml").read_text("utf-8"))


INTERRUPTED = """
import signal
def press(frame, event, _):  # while LLVM is calling back into Python
    if frame.f_code.co_name == "_raw_object_cache_getbuffer" and "minidl.engine.cpu.layers.updates" in sys.modules:
        sys.setprofile(None)
        signal.raise_signal(signal.SIGINT)
sys.setprofile(press)
try:
    RELU
except KeyboardInterrupt:
    print("stopped")
RELU
"""
FORKED = """
import signal, threading, time
threading.Thread(target=lambda: dl.compile(dl.ReLU())(np.ones((999, 999), np.float32))).start()
while "numba" not in sys.modules:
    time.sleep(0.01)
if os.fork():
    sys.exit(os.wait()[1])
signal.alarm(60)
RELU
"""


def test_a_ctrl_c_waits_for_the_compiler(run):
    assert run(INTERRUPTED.replace("RELU", RELU))[0] == "stopped\n3.0"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_fork_waits_for_the_compiler(run):
    assert run(FORKED.replace("RELU", RELU))[0] == "3.0"


SMALL = """
net, x = dl.models.mnist_cnn(), np.random.rand(16, 1, 28, 28).astype("float32")
net(x[:4]), dl.predict(net, x), dl.conv2d(x, x[:1, :, :3, :3]), dl.match_template(x[0], x[0, :, :5, :5])
dl.fit(net, dl.Adam(net.parameters()), dl.Dataset(x, np.arange(16) % 10), epochs=2, progress=False)
dl.gradcheck(dl.compile(dl.AutoConv(1, 2, 3)), x[:2]), dl.compile(net)(x[:2].astype(float))
print("numba" in sys.modules)
"""


def test_small_jobs_never_import_numba(run):
    assert run(SMALL) == ("False", "")
