"""Exported nets, as ONNX's checker and ONNX Runtime see them."""

import json
import os
import sys

import numpy as np
import pytest
from helpers import SiLU, close, marked, normal, same_state, small_net
from layer_cases import IMAGES, LAYERS
from scipy import special

import minidl as dl


def test_without_onnx(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r'pip install ".\[onnx\]"'):
        dl.export_onnx(dl.ReLU(), tmp_path / "net.onnx", input_shape=(3,))


@pytest.fixture
def session(tmp_path):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

    def open_file(path=tmp_path / "net.onnx"):
        onnx.checker.check_model(path, full_check=True)
        return runtime.InferenceSession(path)

    return open_file


@pytest.fixture
def agrees(session, tmp_path):
    def check(net, x):
        for name, tensor in net.tensors().items():  # so that no tensor is all ones or all zeros
            tensor.value = (tensor.value + 0.2 * abs(normal(*tensor.value.shape, seed=len(name)))).astype("f")
        before = net.state_dict()
        dl.export_onnx(net, tmp_path / "net.onnx", input_shape=x.shape[1:])
        for batch in x, x[:1]:
            close(session().run(["output"], {"input": batch})[0], net(batch), 2e-5)
        assert same_state(net.state_dict(), before)

    return check


MORE = {
    "nothing": (dl.Sequential, IMAGES),
    "uneven same": (lambda: dl.Conv(4, 2, (2, 4), padding="same"), IMAGES),
    "volumes": (
        lambda: dl.Sequential(dl.Conv(2, 2, (1, 2, 3)), dl.MaxPool((1, 2, 1)), dl.Upsample(2)),
        (2, 2, 3, 5, 4),
    ),
    "odd spectra": (
        lambda: dl.Sequential(dl.ToSpectrum(), dl.SpectralPool((4, 2)), dl.FromSpectrum((7, 5))),
        (2, 3, 7, 5),
    ),
    "shared": (lambda: dl.Sequential(*[dl.compile(dl.Affine(7, 7, bias=False)), dl.LayerNorm(6, axis=-2)] * 2), IMAGES),
    **{f"upsample {n}": (lambda n=n: dl.Upsample((n, n + 1)), (2, 1, 40, 41)) for n in (1, 3, 6, 10)},
    **{
        f"wide {mode}": (lambda mode=mode: dl.Pad([(9, 0), (1, 15)], mode), IMAGES)
        for mode in ("zeros", "reflect", "replicate", "circular")
    },
}


@pytest.mark.parametrize("name", [*LAYERS, *MORE])
def test_every_layer(name, agrees):
    make, shape = (LAYERS | MORE)[name]
    agrees(make(), normal(*shape))


FORMULAS = [
    lambda self, x: np.where(x > 0, x, 0.5 * np.expm1(x)) + np.log1p(np.exp(-abs(x))),
    lambda self, x: x.clip(-1, 1) * np.sign(x) + np.sqrt(x**2 + 1) ** 1.5 - np.log(2 + np.tanh(x)) / 3,
    lambda self, x: special.erfc(x) * ((x >= 0) & ~(x < 1) | (x <= -1)) + (x != 0) - (x == 0),
    lambda self, x: np.ones_like(x),
    lambda self, x: x,
    lambda self, x: (np.expm1(1e-7 * x) + np.log1p(1e-7 * x)) * 1e7,
]


@pytest.mark.parametrize("layer", [SiLU(), dl.compile(SiLU()), dl.compile(dl.Tanh()), *map(marked, FORMULAS)])
def test_a_users_formula(layer, agrees):
    agrees(dl.Sequential(dl.Scale(4), layer), normal(*IMAGES).round(1))


def test_whole_numbers_in(agrees):
    agrees(dl.Sequential(dl.Embedding(9, 4), dl.Affine(4, 2)), np.arange(15).reshape(3, 5) % 9)
    both = dl.Concat(dl.Embedding(5, 3), dl.Sequential(dl.Affine(4, 12), dl.Reshape(4, 3)))
    agrees(both, np.arange(8).reshape(2, 4) % 5)


def random_layer(random, channels):
    """One that keeps the channels."""
    size, stride = (tuple(random.integers(1, high, 2).tolist()) for high in (4, 3))
    padding, groups = tuple(k // 2 for k in size), int(random.choice([1, channels]))
    same = dl.FFTConv(channels, channels, size, padding="same", dilation=stride, groups=groups)
    return random.choice(
        np.array([
            None,
            dl.AutoConv(channels, channels, size, stride=stride, padding=padding, groups=groups, bias=groups > 1),
            dl.ConvTranspose(channels, channels, size, stride=stride, output_padding=min(stride) - 1, groups=groups),
            dl.MaxPool(size, stride=stride, padding=padding), dl.AvgPool(size, stride=stride, padding=padding),
            dl.Residual(same), dl.ResNetBlock(same, dl.Scale(channels)), dl.Frozen(dl.BatchNorm(channels)),
            dl.Pad([size, stride], "circular"), dl.GELU(), dl.LeakyReLU(0.3), dl.Upsample(stride), dl.Dropout(),
        ])[1:]
    )  # fmt: skip


@pytest.mark.parametrize("seed", range(25))
def test_random_nets(seed, agrees):
    random = np.random.default_rng(seed)
    channels = int(random.integers(1, 6))
    body = dl.Sequential(*(random_layer(random, channels) for _ in range(6)), dl.Concat(dl.Tanh(), dl.Sequential()))
    agrees(dl.Sequential(body, *[dl.Flatten()] * (seed % 2)), normal(3, channels, *random.integers(3, 20, 2)))


def test_the_file_has_the_nets_facts_and_is_float32(session, tmp_path, device):
    net = dl.models.for_photos(dl.Sequential(dl.Pad(1, "reflect"), dl.Flatten(), dl.Affine(108, 2)), 4, crop=0.9)
    net.classes, x = ["猫", "dog, wild"], normal(2, 3, 4, 4)
    expected = net(x)
    dl.export_onnx(dl.compile(net.astype("float64").to(device)), tmp_path / "net.onnx")
    facts = {name: json.loads(text) for name, text in session().get_modelmeta().custom_metadata_map.items()}
    assert facts == {"classes": net.classes, "notes": {"crop": 0.9}} and net.parameters()[0].value.dtype == np.float64
    close(session().run(None, {"input": x})[0], expected)


def test_free_axes(session, tmp_path):
    below = dl.Sequential(*[dl.MaxPool(2)] * 6, dl.Conv(2, 2, 3, padding=1), dl.Upsample(64))
    net = dl.Sequential(dl.Concat(dl.Sequential(), below), dl.Pad(1, "circular"), dl.Conv(4, 3, 3))
    dl.export_onnx(net, tmp_path / "net.onnx", input_shape=(2, None, None))
    assert session().get_outputs()[0].shape == ["N", 3, "output_2", "output_3"]
    close(session().run(None, {"input": (x := normal(2, 2, 64, 192))})[0], net(x))
    for fixed, shape, message in [
        (small_net(), (1, None, 8), r"layer 4, Flatten\(\): it fixes the size"),
        (dl.Sequential(dl.ToSpectrum()), (1, None, None), "layer 0, ToSpectrum"),
        (dl.Sequential(dl.ReLU(), dl.Affine(32, 2)), (4, None), r"layer 1, Affine\(32, 2\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            dl.export_onnx(fixed, tmp_path / "net.onnx", input_shape=shape)


def test_no_node_is_needless_and_the_file_is_not_for_load(session, tmp_path):
    net = dl.Sequential(dl.LayerNorm(4), dl.Dropout(), dl.Affine(4, 2), dl.Permute(0, 1, 2))
    dl.export_onnx(net, tmp_path / "net.onnx", input_shape=(3, 4))
    model = sys.modules["onnx"].load(tmp_path / "net.onnx")
    assert [node.op_type for node in model.graph.node] == ["LayerNormalization", "MatMul", "Add"]
    assert model.opset_import[0].version == 17
    with pytest.raises(ValueError, match="ONNX Runtime"):
        dl.load(tmp_path / "net.onnx")


class Mine(dl.ReLU):
    pass


def test_what_cannot_be_exported_leaves_the_old_file(session, tmp_path, monkeypatch):
    (path := tmp_path / "net.onnx").write_text("old")
    (patched := dl.Tanh()).forward = dl.ReLU().forward
    monkeypatch.setattr(dl.Sigmoid, "forward", lambda self, x: (x, None))
    monkeypatch.setattr(os, "fsync", lambda _: os.read(-1, 1))
    for net, shape, error, message in [
        (dl.Sequential(dl.ReLU(), block=dl.Residual(Mine())), (3,), ValueError, "layer block.body, Mine"),
        (dl.Sequential(patched), (3,), ValueError, "layer 0, Tanh: its forward has been replaced"),
        (marked(lambda self, x: x - x.mean()), (3,), ValueError, "Marked: it is no formula, since it uses .mean"),
        (dl.Sigmoid(), (3,), ValueError, "Sigmoid: its forward"),
        (small_net(), None, ValueError, "give input_shape"),
        (small_net(), (3, 8, 8), ValueError, "1 input channel"),
        (small_net(), (1, 8, 8), OSError, "cannot write"),
    ]:
        with pytest.raises(error, match=message):
            dl.export_onnx(net, path, input_shape=shape)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_train_mnist_writes_a_file_of_the_same_accuracy(session, run):
    lines, test = run("train_mnist.py --epochs 1 --out run --onnx"), dl.data.mnist()[1]
    answers = session("run/model.onnx").run(None, {"input": test.x})[0].argmax(axis=1)
    assert lines[-1] == f"test accuracy: {(answers == test.y).mean():.2%}"
    lines = run("train_mnist.py --epochs 1 --limit 64 --out run")
    assert os.path.exists("run/model.onnx") and any("model.onnx, which is older" in line for line in lines)


def test_erfc_keeps_its_digits_in_the_tail(session, tmp_path):
    class Erfc(dl.Layer):
        elementwise = True

        def forward(self, x):
            return special.erfc(x), None

    x = np.array([[*np.linspace(-9, 9, 721), np.inf, -np.inf, np.nan]], np.float32)
    dl.export_onnx(Erfc(), tmp_path / "net.onnx", input_shape=x.shape[1:])
    np.testing.assert_allclose(session().run(None, {"input": x})[0], special.erfc(x.astype(float)), rtol=5e-5)
