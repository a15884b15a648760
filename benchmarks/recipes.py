"""The examples' recipes, and the same in PyTorch. Only the peers' contenders import it."""

import sys
from pathlib import Path

import numpy as np

import minidl as dl

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
STEPS = 10


def _cifar():
    import train_cifar

    dl.seed(0)
    x = dl.rng().random((STEPS * train_cifar.BATCH, 3, 32, 32), np.float32)
    return train_cifar, train_cifar.make_net(x[:200], 10, 128), x, np.arange(len(x)) % 10


def our_cifar():
    example, net, x, y = _cifar()
    first = net(x[:2])

    def run():
        sys.stdout = None  # fit prints a line
        example.train(net, dl.Dataset(x, y), epochs=1)
        return first

    run.steps = STEPS
    return run


def torch_cifar(last):
    """It is spared the augmentation. The example's ``update`` works on PyTorch's tensors as it stands."""
    import torch
    import twins

    example, net, x, y = _cifar()
    model, x, y = twins.twin(net, x), torch.from_numpy(x), torch.from_numpy(y)
    model, x, y = twins.channels_last(model, x, y) if last else (model, x, y)
    first = model.eval()(x[:2]).numpy(force=True)
    trained = (p for name, p in model.named_parameters() if p.requires_grad and (p.ndim > 1 or "bias" in name))
    velocities = {parameter: torch.zeros_like(parameter) for parameter in trained}

    def run():
        model.train()
        for inputs, labels in zip(x.chunk(STEPS), y.chunk(STEPS)):
            model.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs), labels, label_smoothing=0.2).backward()
            for parameter, velocity in velocities.items():
                example.Muon.update(None, 0.06, 0, parameter.data, parameter.grad, velocity)
        return first

    run.steps = STEPS
    return run
