import numpy as np
import pytest
from helpers import close, normal, same_state
from scipy import special

import minidl as dl


def test_extreme_logits(device):
    logits = dl.to_device(np.array([[1000, 1000], [-1000, -1000]], np.float32), device)
    loss, gradient = dl.softmax_loss(logits, [0, 1])
    assert isinstance(loss, type(logits)) and loss.shape == () and loss.dtype == gradient.dtype == np.float32
    close(loss, 0.693147)
    close(gradient, [[-0.25, 0.25], [0.25, -0.25]])
    close(dl.softmax_loss(dl.to_device(np.array([[0, -np.inf, 0]]), device), [2])[0], 0.693147)


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_softmax_loss_against_scipy(smoothing, device):
    logits, labels = normal(6, 4), np.array([0, 3, 1, 1, 2, 0])
    target = (1 - smoothing) * np.eye(4)[labels] + smoothing / 4
    for given in labels, labels.astype(np.uint8), labels.astype(float), np.eye(4)[labels]:
        arrays = dl.to_device(logits, device), dl.to_device(given, device)
        loss, gradient = dl.softmax_loss(*arrays, label_smoothing=smoothing)
        close(loss, -(target * special.log_softmax(logits, axis=1)).sum() / 6)
        close(gradient, (special.softmax(logits, axis=1) - target) / 6)
    close(dl.softmax(arrays[0]), special.softmax(logits, axis=1))


@pytest.mark.parametrize(
    "labels, message",
    [
        ([0, -1], "0 to 2, got -1"),
        ([0, 3], "0 to 2, got 3"),
        ([0, 1.5], "0 to 2, got 1.5"),
        ([0, np.nan], "got nan"),
        ([[2], [0]], r"got \(2, 1\)"),
        ([[1, 1, 0], [0, 0, 1]], "row 0"),
    ],
)
def test_bad_labels(labels, message, device):
    with pytest.raises(ValueError, match=message):
        dl.softmax_loss(dl.to_device(normal(2, 3), device), dl.to_device(np.array(labels), device))


def test_mse(device):
    loss, gradient = dl.mse_loss(dl.to_device(np.array([[1], [4]], np.float32), device), np.array([[0.0], [1.0]]))
    close(loss, 5)
    close(gradient, [[1], [3]])
    assert gradient.dtype == np.float32
    with pytest.raises(ValueError, match=r"\(2, 1\).*\(2,\)"):
        dl.mse_loss(np.ones((2, 1)), np.ones(2))


def test_adam_counts_steps_not_parameters():
    params = [dl.Parameter(1.0), dl.Parameter([1.0])]
    optimizer = dl.Adam(params, lr=0.1)
    for expected in 0.9, 0.8, 0.7:
        for parameter in params:
            parameter.grad += 1
        optimizer.step()
        assert [p.value.item() for p in params] == pytest.approx([expected] * 2)
        assert not any(p.grad.any() for p in params)


@pytest.mark.parametrize("kind", ["SGD", "Adam", "AdamW"])
@pytest.mark.parametrize("rows", [3, 200_000])
def test_updates_against_their_formulas(kind, rows, device):
    p = normal(rows, 3).astype(float)
    parameter = dl.Parameter(dl.to_device(p.astype(np.float32), device))
    options = {"momentum": 0.8, "weight_decay": 0.1} if kind == "SGD" else {"betas": (0.8, 0.9), "eps": 0.1}
    optimizer = getattr(dl, kind)([parameter], lambda step: np.float64(0.1) / (1 + step), **options)
    m = v = 0
    for t in range(1, 5):
        g, lr = normal(rows, 3, seed=t), 0.1 / t
        parameter.grad += dl.to_device(g, device)
        optimizer.step()
        if kind == "SGD":
            m = 0.8 * m + g + 0.1 * p
            p = p - lr * m
        else:
            m, v = 0.8 * m + 0.2 * g, 0.9 * v + 0.1 * g * g
            p = p * (1 - lr * 0.01 * (kind == "AdamW")) - lr * m / (1 - 0.8**t) / (np.sqrt(v / (1 - 0.9**t)) + 0.1)
    close(parameter.value, p)
    assert {a.dtype.name for a in optimizer.state_dict().values()} == {"float32", "int64"}


def test_state_follows_the_parameter_and_loads_strictly(device):
    layer = dl.Affine(2, 2)
    optimizer = dl.Adam(layer.parameters())
    layer.bias.grad += 1
    optimizer.step()
    snapshot = optimizer.state_dict()
    layer.to(device).astype(np.float64)
    optimizer.step()
    assert optimizer.state_dict()["1.total"].dtype == np.float64
    close(optimizer.state_dict()["1.total"], 0.9 * snapshot["1.total"])
    before = optimizer.state_dict()
    with pytest.raises(ValueError, match="of another shape"):
        optimizer.load_state_dict(snapshot | {"1.total": np.ones(1)})
    assert same_state(optimizer.state_dict(), before)
    optimizer.load_state_dict(snapshot)
    assert optimizer.steps == 1


def test_cosine_schedule():
    rate = dl.cosine_schedule(2, steps=12, warmup=2)
    assert [rate(step) for step in (0, 1, 2, 7, 12, 99)] == pytest.approx([1, 2, 2, 1, 0, 0])


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda params: dl.Adam([]), "no parameters"),
        (lambda params: dl.Adam(dl.Sequential(dl.ReLU())), r"net.parameters\(\)"),
        (lambda params: dl.Adam(params, lr=-1), "lr must be"),
        (lambda params: dl.Adam(params, betas=(0.9, 1)), "below 1"),
        (lambda params: dl.cosine_schedule(1, steps=5, warmup=5), "less than steps"),
    ],
)
def test_errors(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call([dl.Parameter([1.0])])


@pytest.mark.parametrize("dtype", [np.float16, np.uint8])
def test_class_weights_of_a_narrow_type(dtype):
    logits, labels = np.zeros((2, 2, 256, 256), np.float32), np.ones((2, 256, 256), int)
    loss, gradient = dl.softmax_loss(logits, labels, weights=np.array([1, 2], dtype))
    close(loss, np.log(2))
    close(gradient[0, :, 0, 0], np.array([0.5, -0.5]) / labels.size)


def test_adam_refuses_a_weight_decay():
    optimizer = dl.Adam(dl.Affine(100, 100).parameters())
    optimizer.weight_decay = 0.1
    for step in dl.Adam.step, dl.engine.step:
        with pytest.raises(ValueError, match="AdamW"):
            step(optimizer)
    assert optimizer.steps == 0
