import numpy as np
import pytest
from helpers import close, normal, same_state, small_net

import minidl as dl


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
def test_wrong_options(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call([dl.Parameter([1.0])])


def test_adam_refuses_a_weight_decay():
    optimizer = dl.Adam(dl.Affine(100, 100).parameters())
    optimizer.weight_decay = 0.1
    for step in dl.Adam.step, dl.engine.step:
        with pytest.raises(ValueError, match="AdamW"):
            step(optimizer)
    assert optimizer.steps == 0


def test_wrong_groups():
    with pytest.raises((ValueError, TypeError), match=r"may have \['lr'\]"):
        dl.Adam([{"params": small_net().parameters(), "weight_decay": 1}])
