"""The plain layers are the code that runs, and imports point one way."""

import ast
import graphlib
import subprocess
import sys

import pytest
from helpers import ROOT, calls, normal

import minidl as dl

PACKAGE = ROOT / "minidl"
PLAIN = {"backend", "validation", "randomness", "layers", "losses", "targets", "optim"}


def imports(path):
    """The parts of each of minidl's modules that a file imports, also inside a function or for types alone."""
    here = path.relative_to(PACKAGE).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            module = (*here[: len(here) + 1 - node.level], *filter(None, (node.module or "").split(".")))
            for alias in node.names:
                inner = PACKAGE.joinpath(*module, alias.name)
                yield (*module, alias.name) if inner.is_dir() or inner.with_suffix(".py").exists() else module
        elif isinstance(node, ast.Import | ast.ImportFrom):
            assert "minidl" not in ast.unparse(node)


GRAPH = {
    tuple(part for part in path.relative_to(PACKAGE).with_suffix("").parts if part != "__init__"): set(imports(path))
    for path in PACKAGE.rglob("*.py")
}


def test_imports_point_one_way():
    assert len(list(graphlib.TopologicalSorter(GRAPH).static_order())) == len(GRAPH)  # a circle raises
    for module, imported in GRAPH.items():
        parts = {name[0] for name in imported}
        if module and module[0] in PLAIN:
            assert parts <= PLAIN, module
        elif module[:1] == ("engine",):
            assert parts <= PLAIN | {"engine"}, module
        else:  # only by a door
            assert all(name == ("engine",) for name in imported if name[0] == "engine"), module


@pytest.mark.parametrize("kind", [dl.Conv, dl.FFTConv])
def test_a_plain_convolution_is_a_short_read(kind):
    layer, x = kind(4, 6, 3, padding=1, stride=2, groups=2), normal(2, 4, 9, 9)
    y, cache = layer.forward(x)
    forward, backward = calls(lambda: layer.forward(x)), calls(lambda: layer.backward(y, cache))
    for entered in forward, backward:
        assert len(entered) <= 26 and len({file for file, _ in entered}) <= 6
    used = {name for _, name in forward | backward} & {"im2col", "col2im"}
    assert used == ({"im2col", "col2im"} if kind is dl.Conv else set())


def test_every_plain_forward_and_backward_runs():
    net = dl.models.mnist_cnn(dl.Conv)
    names = {name for _, name in calls(lambda: net.backward(*net.forward(normal(2, 1, 28, 28))))}
    assert {
        f"{kind}.{way}" for kind in ("Conv", "MaxPool", "ReLU", "Affine") for way in ("forward", "backward")
    } <= names


FREED = """
import resource, numpy as np, minidl
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
before = resident()
arrays = [np.ones(2_000_000) for _ in range(20)]
del arrays
print(resident() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_importing_minidl_keeps_none_of_the_programs_freed_memory():
    assert int(subprocess.check_output([sys.executable, "-c", FREED], cwd=ROOT)) < 32e6  # of 320 MB
