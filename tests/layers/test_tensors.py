"""What may be assigned to a layer's tensors, and what a cache keeps of them."""

import numpy as np
import pytest
from helpers import CONVS, close, normal
from scipy import signal

import minidl as dl

SOBEL = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])


@pytest.mark.parametrize("dtype", [np.int64, np.int8, np.float16])
@pytest.mark.parametrize("kind", CONVS)
def test_a_kernel_of_another_type_becomes_floats(kind, dtype, prepare, device):
    layer, ramp = kind(1, 1, 3, bias=False).to(device), np.tile(np.linspace(0, 0.8, 5, dtype=np.float32), (5, 1))
    layer.weight.value = dl.to_device(SOBEL[None, None].astype(dtype), device)
    y = prepare(layer)(dl.to_device(ramp[None, None], device))
    close(y[0, 0], signal.correlate(ramp, SOBEL, "valid"))
    assert y.dtype == layer.weight.value.dtype == np.float32


def test_running_values_stay_floats_and_a_counter_stays_whole():
    layer, counter = dl.BatchNorm(1), dl.Buffer(np.zeros(1, int))
    layer.running_mean.value, counter.value = [0], [3]
    layer.forward(np.array([[1.0], [3.0]]))
    close(layer.running_mean.value, [0.2])
    assert counter.value.dtype.kind == "i"


@pytest.mark.parametrize(
    "statement, error, advice",
    [
        ("layer.weight.data = w", AttributeError, r"\.value"),
        ("layer.weight.requires_grad = False", AttributeError, "Frozen"),
        ("layer.requires_grad = False", AttributeError, "Frozen"),
        ("layer.trainable = False", AttributeError, "Frozen"),
        ("dl.Sequential(layer).training = False", AttributeError, "eval_mode"),
        ("layer.weight = w", TypeError, r"layer\.weight\.value = .* Parameter\(array\)"),
        ("layer.bias = w[0]", TypeError, "Parameter"),
        ("dl.BatchNorm(2).running_mean = w[0]", TypeError, "Buffer"),
    ],
)
def test_habits_from_other_frameworks_are_refused(statement, error, advice):
    with pytest.raises(error, match=advice):
        exec(statement, {"dl": dl, "layer": dl.Affine(2, 2, bias=False), "w": normal(2, 2)})


def test_a_users_layer_may_use_those_names():
    layer = type("Mine", (dl.Affine,), {})(2, 2)
    layer.data, layer.training, layer.bias, layer.weight = 1, True, None, dl.Parameter(np.eye(2))
    close(layer([[1.0, 2.0]]), [[1, 2]])


WEIGHTED = {
    "Affine": (lambda: dl.Affine(6, 3), (4, 6)),
    **{kind.__name__: (lambda kind=kind: kind(4, 4, 3), (2, 4, 6, 6)) for kind in CONVS},
    "ConvTranspose": (lambda: dl.ConvTranspose(4, 4, 3), (2, 4, 6, 6)),
    "BatchNorm": (lambda: dl.BatchNorm(4), (8, 4)),
    "LayerNorm": (lambda: dl.LayerNorm(4), (8, 4)),
    "Scale": (lambda: dl.Scale(4), (8, 4)),
    "SpectralConv": (lambda: dl.Sequential(dl.Scale(4), dl.SpectralConv(2, 2, 3)), (2, 4, 3, 3)),
}


ON_GPU = ["Affine", "Conv", "FFTConv", "AutoConv", "BatchNorm"]


@pytest.mark.parametrize(
    "name, device", [*((name, "cpu") for name in WEIGHTED), *((name, "cuda") for name in ON_GPU)], indirect=["device"]
)
def test_backward_uses_the_weights_that_forward_did(name, prepare, device):
    make, shape = WEIGHTED[name]
    layer = prepare(make()).to(device)
    y, cache = layer.forward(dl.to_device(normal(*shape), device))
    dy = dl.to_device(normal(*y.shape, seed=1), device)
    dx = layer.backward(dy, cache)
    dl.SGD(layer.parameters(), 1).step()
    close(layer.backward(dy, cache), dx, 0)
