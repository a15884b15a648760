"""Whole training steps beside PyTorch's."""

import numpy as np
import pytest
from helpers import CONVS, close, normal

import minidl as dl

OPTIMIZERS = {"SGD": {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.01}, "Adam": {"lr": 0.01}, "AdamW": {"lr": 0.01}}


@pytest.mark.parametrize("conv, name", list(zip(CONVS, OPTIMIZERS)))
def test_three_steps(conv, name, prepare):
    torch = pytest.importorskip("torch")
    nn, options = torch.nn, {"stride": (1, 2), "padding": 2, "dilation": (2, 1), "groups": 2, "bias": False}
    net = dl.Sequential(
        conv(4, 6, 3, **options), dl.BatchNorm(6), dl.LeakyReLU(0.1), dl.MaxPool(3, stride=2, padding=1),
        conv(6, 5, 2), dl.ReLU(), dl.Upsample(2), dl.AvgPool(3), dl.Tanh(), dl.Flatten(), dl.Affine(20, 3),
    ).astype(np.float64)  # fmt: skip
    twin = nn.Sequential(
        nn.Conv2d(4, 6, 3, **options), nn.BatchNorm2d(6), nn.LeakyReLU(0.1), nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(6, 5, 2), nn.ReLU(), nn.Upsample(scale_factor=2), nn.AvgPool2d(3), nn.Tanh(), nn.Flatten(),
        nn.Linear(20, 3),
    ).double()  # fmt: skip
    net = prepare(net)
    net.load_state_dict(twin.state_dict())
    ours = getattr(dl, name)(net.parameters(), **OPTIMIZERS[name])
    theirs = getattr(torch.optim, name)(twin.parameters(), **OPTIMIZERS[name])
    for step in range(3):
        x, labels = normal(5, 4, 9, 13, seed=step, dtype=float), np.arange(5) % 3
        logits, cache = net.forward(x)
        loss, dlogits = dl.softmax_loss(logits, labels, label_smoothing=0.1)
        dx = net.backward(dlogits, cache)
        ours.step()
        given = torch.from_numpy(x).requires_grad_()
        expected = nn.functional.cross_entropy(twin(given), torch.from_numpy(labels), label_smoothing=0.1)
        theirs.zero_grad()
        expected.backward()
        theirs.step()
        close(loss, expected.item(), 1e-10)
        close(dx, given.grad.numpy(), 1e-8)
    for key, value in net.state_dict().items():
        close(value, twin.state_dict()[key].numpy(), 1e-8)
