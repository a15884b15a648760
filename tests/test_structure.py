"""The plain layers are the code that runs, and imports point one way."""

import ast
import graphlib
import subprocess
import sys

import pytest
from helpers import ROOT, calls, normal

import minidl as dl

PACKAGE = ROOT / "minidl"
PLAIN = {name.partition(".")[0] for name in dl.engine.originals.CHECKSUMS} - {"matching"}


def imports(path):
    """The parts of each of minidl's modules that a file imports, also inside a function or for types alone."""
    here = path.relative_to(PACKAGE).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            module = (*here[: len(here) + 1 - node.level], *filter(None, (node.module or "").split(".")))
            there = {path.stem for path in PACKAGE.joinpath(*module).glob("*")}  # Windows's exists() ignores case
            for alias in node.names:
                yield (*module, alias.name) if alias.name in there else module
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
def test_a_convolutions_maths_is_a_short_read_and_builds_no_window(kind):
    layer, x = kind(4, 6, 3, stride=2), normal(2, 4, 9, 9)
    given = x, layer.weight.value, layer.window
    y = layer.correlate(*given)
    entered = calls(lambda: (layer.correlate(*given), layer.correlate_backward(y, *given)))
    names = {name for _, name in entered}
    assert len(entered) <= 11 and "Window.__init__" not in names
    assert names & {"im2col", "col2im"} == ({"im2col", "col2im"} if kind is dl.Conv else set())


def test_every_plain_forward_and_backward_runs():
    net = dl.models.mnist_cnn(dl.Conv)
    names = {name for _, name in calls(lambda: net.backward(*net.forward(normal(2, 1, 28, 28))))}
    assert {f"{kind}.{way}" for kind in ("MaxPool", "ReLU", "Affine") for way in ("forward", "backward")} | {
        "Conv.correlate",
        "Conv.correlate_backward",
    } <= names


def test_one_step_is_an_evenings_read():
    net = dl.Sequential(dl.Conv(1, 8, 5), dl.ReLU(), dl.MaxPool(2), dl.Flatten(), dl.Affine(8 * 12 * 12, 10))

    def step():
        logits, cache = net.forward(normal(2, 1, 28, 28))
        net.backward(dl.softmax_loss(logits, [0, 1])[1], cache)
        optimizer.step()

    optimizer = dl.Adam(net.parameters())
    files = {file for file, _ in calls(step)}
    assert sum(len((PACKAGE / file).read_text("utf-8").splitlines()) for file in files) <= 1200


def test_a_traceback_from_a_users_layer_has_only_layers_in_it():
    class Faulty(dl.Layer):
        def forward(self, x):
            raise KeyError

    with pytest.raises(KeyError) as error:
        dl.Sequential(Faulty()).forward(normal(1, 1))
    assert [entry.name for entry in error.traceback[1:]] == ["forward", "checked_forward", "forward"]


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
