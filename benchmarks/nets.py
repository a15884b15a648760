"""Networks to time, and the same work in minidl and in PyTorch. Only PyTorch's contenders import PyTorch."""

import itertools
import sys
from pathlib import Path

import numpy as np

import minidl as dl


def build(name, conv="AutoConv"):
    """A seeded net and the shape of one sample."""
    dl.seed(0)
    if name == "mnist":
        return dl.models.mnist_cnn(getattr(dl, conv)), (1, 28, 28)
    if name == "spectral":
        return dl.models.spectral_cnn(), (1, 28, 28)
    if name == "best":
        sys.path.append(str(Path(__file__).parents[1] / "examples"))
        from train_mnist_best import deep_net

        return deep_net(), (1, 28, 28)

    def unit(channels, filters):
        return dl.AutoConv(channels, filters, 3, padding=1, bias=False), dl.BatchNorm(filters)

    def stage(channels, filters):
        body = dl.Sequential(*unit(filters, filters), dl.ReLU(), *unit(filters, filters))
        return *unit(channels, filters), dl.ReLU(), dl.Residual(body), dl.ReLU()

    layers = *stage(3, 16), dl.MaxPool(2), *stage(16, 32), dl.MaxPool(2), *stage(32, 64)
    return dl.Sequential(*layers, dl.GlobalAvgPool(), dl.Affine(64, 10)), (3, 32, 32)


def batch(samples, shape):
    random = np.random.default_rng(0)
    return random.random((samples, *shape), np.float32), random.integers(10, size=samples)


def our_step(name, samples=64, conv="AutoConv", device="cpu", plain=False):
    net, shape = build(name, conv)
    net = dl.compile(net)
    x, y = (dl.to_device(array, device) for array in batch(samples, shape))
    optimizer = dl.Adam(net.to(device).parameters())
    loss_function = dl.softmax_loss if device == "cpu" else dl.losses.cross_entropy  # as in fit

    def run():
        with dl.engine.switched_off(plain):
            logits, cache = net.forward(x)
            loss, dlogits = loss_function(logits, y)
            net.backward_params(dlogits, cache)
            dl.engine.step(optimizer)  # as in fit
        return float(loss)

    return run


def torch_step(name, samples=64, tuned=True, device="cpu"):
    import torch

    net, shape = build(name)
    order = torch.channels_last if tuned else torch.contiguous_format
    model = torch_twin(net).to(device, memory_format=order)
    x, y = (torch.from_numpy(array).to(device) for array in batch(samples, shape))
    x = x.to(memory_format=order)
    optimizer = torch.optim.Adam(model.parameters(), fused=tuned or None)

    def run():
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss.item()

    return run


def our_predict():
    net, x = build("mnist")[0], dl.data.mnist()[1].x
    return lambda: dl.predict(net, x)


def torch_predict(batch_size):
    import torch

    model = torch_twin(build("mnist")[0]).to(memory_format=torch.channels_last).eval()
    x = torch.from_numpy(dl.data.mnist()[1].x).to(memory_format=torch.channels_last)

    def run():
        with torch.inference_mode():
            return torch.cat([model(part) for part in x.split(batch_size)]).numpy()

    return run


def torch_twin(net):
    """The same layers in PyTorch, with the same weights, in true float32."""
    import torch
    from torch import nn

    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True

    class Residual(nn.Module):
        def __init__(self, body):
            super().__init__()
            self.body = body

        def forward(self, x):
            return self.body(x) + x

    flat = {id(after) for before, after in itertools.pairwise(net) if isinstance(before, dl.Affine)}

    def twin(layer):
        match layer:
            case dl.Sequential():
                return nn.Sequential(*map(twin, layer))
            case dl.Residual():
                return Residual(twin(layer.body))
            case dl.Conv():
                sizes = layer.in_channels, layer.out_channels, layer.kernel_size
                return nn.Conv2d(*sizes, padding=layer.padding, groups=layer.groups, bias=bool(layer.bias))
            case dl.Affine():
                return nn.Linear(layer.in_features, layer.out_features, bias=bool(layer.bias))
            case dl.BatchNorm():
                return (nn.BatchNorm1d if id(layer) in flat else nn.BatchNorm2d)(layer.features)
            case dl.MaxPool():
                return nn.MaxPool2d(layer.kernel_size)
            case dl.GlobalAvgPool():
                return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        return {dl.ReLU: nn.ReLU(inplace=True), dl.Flatten: nn.Flatten()}[type(layer)]

    model = twin(net)
    model.load_state_dict({name: torch.from_numpy(value) for name, value in net.state_dict().items()})
    return model
