"""Exported nets on other programs. Their faults lie in what they fuse, so every pair of layers is tried."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, SiLU, marked, normal
from layer_cases import LAYERS

import minidl as dl


def linked_layers(random):
    """Makers of layers that take any ``(N, 4, H, W)``, given ``W``, and keep the channels."""

    def window():
        size = tuple(random.integers(2, 4, 2).tolist())
        return {"kernel_size": size, "stride": int(random.integers(1, 3)), "padding": 1}

    gate = dl.Sequential(dl.GlobalAvgPool(), dl.Affine(4, 4), dl.Sigmoid(), dl.Reshape(-1, 1, 1))
    fixed = [
        dl.Conv(4, 4, **window()), dl.Conv(4, 4, 2, groups=4, padding="same", bias=False), dl.Conv(4, 4, 1),
        dl.ConvTranspose(4, 4, **window()), dl.MaxPool(2), dl.MaxPool(**window()), dl.AvgPool(2),
        dl.AvgPool(**window()), *(dl.Pad([(1, 2), (1, 1)], mode) for mode in dl.layers.padding.MODES),
        dl.Upsample(2), dl.Upsample((2, 3), mode="linear"), dl.BatchNorm(4), dl.LayerNorm(4, axis=1),
        dl.GroupNorm(2, 4), dl.Scale(4), dl.Normalize([1, 2, 3, 4], [2, 1, 3, 1]), dl.ReLU(), dl.LeakyReLU(0.3),
        dl.GELU(), dl.SiLU(), dl.Sigmoid(), dl.Tanh(), SiLU(), dl.Permute(0, 1, 3, 2), dl.Residual(dl.Dropout()),
        marked(lambda self, x: np.where(x > 0, x, np.expm1(x))), dl.ResNetBlock(dl.Conv(4, 4, 1)),
        dl.Product(dl.Sequential(), gate),
    ]  # fmt: skip
    return [*(lambda _, layer=layer: layer for layer in fixed), dl.LayerNorm, lambda width: dl.Affine(width, 5)]


def cases(random):
    """A net, its input, and the shape to export it for. The batch is as large as the width, which can hide a fault."""
    for make, shape in LAYERS.values():
        yield make(), normal(*shape), shape[1:]
    x = normal(6, 4, 7, 6) - 1
    for make_first, make_second in itertools.product(linked_layers(random), linked_layers(random)):
        first = make_first(6)
        net = dl.Sequential(first, make_second(first(x).shape[3]))
        needs_width = any(isinstance(layer, dl.Affine) or getattr(layer, "axis", 0) == -1 for layer in net)
        yield net, x, x.shape[1:] if needs_width or random.random() < 0.7 else (4, None, None)
    yield dl.Sequential(dl.LayerNorm(6), dl.Affine(6, 6)), normal(6, 6), (6,)
    tokens = dl.Embedding(9, 6), dl.LayerNorm(6), dl.Affine(6, 6), dl.Permute(0, 2, 1), dl.GlobalAvgPool()
    yield dl.Sequential(*tokens), random.integers(9, size=(6, 6)), (None,)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    pytest.importorskip("onnx")
    folder, random = tmp_path_factory.mktemp("models"), np.random.default_rng(0)
    dl.seed(0)
    for i, (net, x, shape) in enumerate(cases(random)):
        net.load_state_dict(
            {name: random.uniform(0.2, 1, a.shape) * np.sign(a + 1e-9) for name, a in net.state_dict().items()}
        )
        dl.export_onnx(net, folder / f"{i}.onnx", input_shape=shape)
        np.savez(folder / f"{i}.npz", x=x, y=net(x), name=" ".join(f"{i} {net} for {shape}".split()))
    return folder


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino", "old onnxruntime"])
def test_each_runtime_gives_our_numbers(runtime, request):
    if runtime.startswith("old") and not (python := request.config.getoption("--old-runtime")):
        pytest.skip("it needs --old-runtime")
    if not runtime.startswith("old"):
        python = pytest.importorskip(runtime) and sys.executable
    command = [python, ROOT / "tests" / "run_onnx.py", runtime.split()[-1], request.getfixturevalue("models")]
    assert subprocess.check_output(command, text=True).splitlines() == []


def test_opencv_gives_our_numbers(models):
    """It cannot enlarge a signal, whoever has exported the net."""
    pytest.importorskip("cv2")
    lines = subprocess.check_output([sys.executable, ROOT / "tests" / "run_onnx.py", "cv2", models], text=True)
    assert [line for line in lines.splitlines() if "Upsample(3), ConvTranspose(3, 2, (2,)" not in line] == []
