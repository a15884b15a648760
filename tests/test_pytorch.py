"""Whole training steps beside PyTorch's."""

import re

import numpy as np
import pytest
from helpers import CONVS, ROOT, close, normal

import minidl as dl

OPTIMIZERS = {
    "SGD": {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.01, "nesterov": True},
    "Adam": {"lr": 0.01},
    "AdamW": {"lr": 0.01},
}


@pytest.mark.parametrize("conv, name", list(zip(CONVS, OPTIMIZERS)))
def test_three_steps(conv, name, prepare):
    torch = pytest.importorskip("torch")
    nn, options = torch.nn, {"stride": (1, 2), "padding": 2, "dilation": (2, 1), "groups": 2, "bias": False}
    net = dl.Sequential(
        conv(4, 6, 3, **options), dl.BatchNorm(6), dl.LeakyReLU(0.1), dl.MaxPool(3, stride=2, padding=1),
        conv(6, 5, 2), dl.ReLU(), dl.Upsample(2), dl.AvgPool(3), dl.Tanh(), dl.Flatten(), dl.Affine(20, 3),
    )  # fmt: skip
    twin = nn.Sequential(
        nn.Conv2d(4, 6, 3, **options), nn.BatchNorm2d(6), nn.LeakyReLU(0.1), nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(6, 5, 2), nn.ReLU(), nn.Upsample(scale_factor=2), nn.AvgPool2d(3), nn.Tanh(), nn.Flatten(),
        nn.Linear(20, 3),
    ).double()  # fmt: skip
    dtype, tolerance = (np.float32, 1e-4) if prepare is dl.compile else (np.float64, 1e-10)  # the engine has only one
    net = prepare(net.astype(dtype))
    net.load_state_dict(twin.state_dict())
    ours = getattr(dl, name)(net.parameters(), **OPTIMIZERS[name])
    theirs = getattr(torch.optim, name)(twin.parameters(), **OPTIMIZERS[name])
    for step in range(3):
        x, labels = normal(5, 4, 9, 13, seed=step, dtype=float), np.arange(5) % 3
        logits, cache = net.forward(x.astype(dtype))
        loss, dlogits = dl.softmax_loss(logits, labels, label_smoothing=0.1)
        dx = net.backward(dlogits, cache)
        ours.step()
        given = torch.from_numpy(x).requires_grad_()
        expected = nn.functional.cross_entropy(twin(given), torch.from_numpy(labels), label_smoothing=0.1)
        theirs.zero_grad()
        expected.backward()
        theirs.step()
        close(loss, expected.item(), tolerance)
        close(dx, given.grad.numpy(), max(tolerance, 1e-8))
    for key, value in net.state_dict().items():
        close(value, twin.state_dict()[key].numpy(), max(tolerance, 1e-8))


def twins(nn):
    """Each of ours, PyTorch's, and an input's shape."""
    options = {"stride": (2, 3), "padding": (1, 2), "output_padding": (1, 2), "dilation": (2, 1), "groups": 2}
    yield dl.ConvTranspose(4, 6, (3, 4), **options), nn.ConvTranspose2d(4, 6, (3, 4), **options), (2, 4, 5, 6)
    yield dl.ConvTranspose(4, 3, (4,), stride=2, padding=1), nn.ConvTranspose1d(4, 3, 4, 2, 1), (2, 4, 9)
    for mode, kind in (
        ("reflect", "Reflection"),
        ("replicate", "Replication"),
        ("circular", "Circular"),
        ("zeros", "Zero"),
    ):
        yield dl.Pad([(3, 0), (1, 2)], mode), getattr(nn, f"{kind}Pad2d")((1, 2, 3, 0)), (2, 3, 4, 5)
    yield dl.LayerNorm(5, eps=1e-3), nn.LayerNorm(5, eps=1e-3), (2, 3, 5)
    yield dl.GELU(), nn.GELU(), (4, 50)
    yield dl.Affine(5, 2), nn.Linear(5, 2), (2, 3, 4, 5)
    yield dl.BatchNorm(3, eps=0.01, momentum=0.3), nn.BatchNorm1d(3, 0.01, 0.3), (4, 3, 6)
    yield dl.Upsample(3), nn.Upsample(scale_factor=3), (2, 3, 4)
    yield dl.FFTConv(3, 2, (5,), dilation=2), nn.Conv1d(3, 2, 5, dilation=2), (2, 3, 20)
    yield dl.SiLU(), nn.SiLU(), (4, 50)
    yield dl.GroupNorm(2, 6, eps=1e-3), nn.GroupNorm(2, 6, 1e-3), (3, 6, 4, 5)
    yield dl.GroupNorm(1, 4), nn.GroupNorm(1, 4), (3, 4)
    for mode, scale, shape in ("linear", (4,), (5,)), ("bilinear", (2, 3), (4, 1)), ("trilinear", (1, 2, 5), (2, 3, 4)):
        yield dl.Upsample(scale, mode="linear"), nn.Upsample(scale_factor=scale, mode=mode), (2, 3, *shape)
    yield dl.Embedding(4, 3), nn.Embedding(4, 3), (3, 5)


def test_layers(device):
    torch = pytest.importorskip("torch")
    for layer, twin, shape in twins(torch.nn):
        for parameter in twin.double().parameters():
            torch.nn.init.normal_(parameter)
        layer.astype(np.float64).load_state_dict(twin.state_dict())
        whole = isinstance(layer, dl.Embedding)
        x = np.random.default_rng(0).integers(4, size=shape) if whole else 2 * normal(*shape, dtype=float)
        expected = twin(given := torch.from_numpy(x).requires_grad_(not whole))
        expected.backward(torch.from_numpy(dy := normal(*expected.shape, seed=1, dtype=float)))
        y, cache = layer.to(device).forward(dl.to_device(x, device))
        dx = layer.backward(dl.to_device(dy, device), cache)
        pairs = [(y, expected), *zip((p.grad for p in layer.parameters()), (p.grad for p in twin.parameters()))]
        pairs += [(value, twin.state_dict()[name]) for name, value in layer.state_dict().items()]
        for ours, theirs in pairs + [(dx, given.grad)] * (not whole):
            close(ours, theirs.detach().numpy(), 1e-10)


def test_losses(device):
    torch = pytest.importorskip("torch")
    F, random, tensor = torch.nn.functional, np.random.default_rng(0), torch.from_numpy
    logits, weights, labels = 5 * normal(4, 3, 6, dtype=float), np.array([1, 0.2, 3]), random.integers(3, size=(4, 6))
    soft, gaps, smooth = (
        dl.softmax(normal(4, 3, 6, seed=1, dtype=float), 1),
        labels - (labels == 2) * 3,
        {"label_smoothing": 0.2},
    )
    for ours, options, theirs, their_options, target in [
        (dl.softmax_loss, {}, F.cross_entropy, {}, labels),
        (dl.softmax_loss, {"weights": weights, **smooth}, F.cross_entropy, {"weight": tensor(weights), **smooth}, soft),
        (
            dl.softmax_loss,
            {"weights": weights, "ignore": -1, **smooth},
            F.cross_entropy,
            {"weight": tensor(weights), "ignore_index": -1, **smooth},
            gaps,
        ),
        (
            dl.sigmoid_loss,
            {"positive_weight": weights},
            F.binary_cross_entropy_with_logits,
            {"pos_weight": tensor(weights[:, None])},
            soft,
        ),
        (dl.l1_loss, {}, F.l1_loss, {}, soft),
    ]:
        expected = theirs(given := tensor(logits).requires_grad_(), tensor(target), **their_options)
        expected.backward()
        loss, gradient = ours(dl.to_device(logits, device), target, **options)
        close(loss, expected.item(), 1e-10)
        close(gradient, given.grad.numpy(), 1e-10)


@pytest.mark.parametrize("name", ["SGD", "AdamW"])
def test_groups_and_clipping(name):
    torch = pytest.importorskip("torch")
    values = [normal(3, 4, seed=i, dtype=float) for i in range(2)]
    ours, theirs = [dl.Parameter(a) for a in values], [torch.tensor(a, requires_grad=True) for a in values]

    def groups(pair):
        return [{"params": pair[:1], "lr": 0.3, "weight_decay": 0}, {"params": pair[1:]}]

    optimizer = getattr(dl, name)(groups(ours), lr=0.1, weight_decay=0.2, clip=2)
    twin = getattr(torch.optim, name)(groups(theirs), lr=0.1, weight_decay=0.2)
    for scale in 5, 0.1, 1:
        for i in range(2):
            ours[i].grad += scale * values[1 - i]
            theirs[i].grad = torch.tensor(scale * values[1 - i])
        torch.nn.utils.clip_grad_norm_(theirs, 2)
        optimizer.step(), twin.step()
    for parameter, expected in zip(ours, theirs):
        close(parameter.value, expected.detach().numpy(), 1e-10)


def test_the_recipe_for_a_gan():
    torch = pytest.importorskip("torch")
    samples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "generative.md").read_text("utf-8"), re.S)
    exec(next(code for code in samples if "def gan_step" in code), recipe := {"dl": dl, "np": np})
    nn, ours, theirs = torch.nn, [], []
    for outputs in 4, 1:
        ours.append(dl.Sequential(dl.Affine(4, 5), dl.BatchNorm(5), dl.Tanh(), dl.Affine(5, outputs)).astype(float))
        theirs.append(nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, outputs)).double())
        ours[-1].load_state_dict(theirs[-1].state_dict())
    optimizers = [dl.SGD(net.parameters(), 0.1, 0.5) for net in ours]
    (generator, critic), twins = theirs, [torch.optim.SGD(net.parameters(), 0.1, 0.5) for net in theirs]

    def loss(images, label):
        return nn.functional.binary_cross_entropy_with_logits(critic(images), torch.full((8, 1), label).double())

    for step in range(3):
        real, noise = normal(2, 8, 4, seed=step, dtype=float)
        recipe["gan_step"](*ours, *optimizers, real, noise)
        fake = generator(torch.from_numpy(noise))
        twins[1].zero_grad()
        (loss(torch.from_numpy(real), 1) + loss(fake.detach(), 0)).backward()
        twins[1].step()
        twins[0].zero_grad()
        loss(fake, 1).backward()
        twins[0].step()
    for net, twin in zip(ours, theirs):
        for name, value in net.state_dict().items():
            close(value, twin.state_dict()[name].numpy(), 1e-9)
