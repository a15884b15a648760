"""Networks to time, and the same work in minidl and in PyTorch. Only PyTorch's contenders import PyTorch."""

import io
import itertools
import sys
from pathlib import Path

import numpy as np

import minidl as dl
from minidl.engine.cores import thread_count


def normed(*sizes, **options):
    return dl.AutoConv(*sizes, bias=False, **options), dl.BatchNorm(sizes[1]), dl.ReLU()


def odd():
    first = dl.AutoConv(3, 13, 3), dl.ReLU(), dl.AutoConv(13, 27, 4, padding=1), dl.ReLU(), dl.MaxPool(2)
    second = dl.AutoConv(27, 41, 3), dl.ReLU(), dl.MaxPool(3, stride=2)
    return (*first, *second, dl.Flatten(), dl.Affine(41 * 7 * 5, 75), dl.ReLU(), dl.Affine(75, 10)), (3, 37, 29)


def strided():
    layers = *normed(3, 24, 7, stride=2, padding=3), dl.MaxPool(3, stride=2, padding=1)
    layers += *normed(24, 48, 3, stride=2, padding=1), *normed(48, 96, 3, stride=2, padding=1)
    return (*layers, dl.GlobalAvgPool(), dl.Affine(96, 10)), (3, 64, 64)


def bottlenecks():
    def block():
        body = dl.Sequential(*normed(96, 24, 1), *normed(24, 24, 3, padding=1), *normed(24, 96, 1)[:2])
        return dl.Residual(body), dl.ReLU()

    return (*normed(3, 96, 1), *block(), dl.AvgPool(2), *block(), dl.GlobalAvgPool(), dl.Affine(96, 10)), (3, 16, 16)


def lenet():
    layers = dl.AutoConv(1, 6, 5, padding=2), dl.ReLU(), dl.AvgPool(2), dl.AutoConv(6, 16, 5), dl.ReLU(), dl.AvgPool(2)
    head = dl.Flatten(), dl.Affine(400, 120), dl.ReLU(), dl.Affine(120, 84), dl.ReLU(), dl.Affine(84, 10)
    return (*layers, *head), (1, 28, 28)


def dense():
    return (dl.Flatten(), dl.Affine(784, 500), dl.ReLU(), dl.Affine(500, 300), dl.ReLU(), dl.Affine(300, 10)), (
        1,
        28,
        28,
    )


def ragged():
    layers = *normed(5, 19, 5, stride=2, padding=2), *normed(19, 37, 3, padding=1), *normed(37, 21, 1), dl.MaxPool(2)
    return (*layers, *normed(21, 50, 2, stride=2), dl.Flatten(), dl.Affine(50 * 5 * 6, 10)), (5, 43, 51)


def separable():
    def unit(channels, filters, stride):
        return *normed(channels, channels, 3, stride=stride, padding=1, groups=channels), *normed(channels, filters, 1)

    layers = *normed(3, 20, 3, padding=1), *unit(20, 44, 2), *unit(44, 44, 1), *unit(44, 88, 2)
    return (*layers, dl.GlobalAvgPool(), dl.Affine(88, 10)), (3, 30, 30)


def grouped():
    layers = dl.AutoConv(2, 36, (3, 5)), dl.ReLU(), dl.AutoConv(36, 60, 3, stride=(1, 2), groups=3), dl.ReLU()
    return (*layers, dl.AutoConv(60, 7, 1), dl.AvgPool(2), dl.Flatten(), dl.Affine(7 * 10 * 7, 10)), (2, 25, 35)


# The engine was profiled on the first five, and never on the last three.
OTHERS = {net.__name__: net for net in (odd, strided, bottlenecks, lenet, dense, ragged, separable, grouped)}


def steps_in_a_call(name, samples):
    """Enough to make it no small job, which would run plain."""
    return 200 if name in ("lenet", "dense", "spectral") else max(20, 512 // samples)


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
    if name in OTHERS:
        layers, shape = OTHERS[name]()
        return dl.Sequential(*layers), shape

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
    """Returns the first loss, which is over one whole batch so that shuffling cannot change it."""
    net, shape = build(name, conv)
    steps = steps_in_a_call(name, samples)
    data = dl.Dataset(*batch(steps * samples, shape)).to(device)
    optimizer = dl.Adam(net.to(device).parameters())
    options = {"epochs": 1, "batch_size": samples, "progress": False, "compile": not plain}
    first = dl.fit(net, optimizer, data[:samples], **options)[0].loss

    def run():
        dl.fit(net, optimizer, data, **options)
        return first

    run.steps = steps
    return run


def torch_step(name, samples=64, tuned=True, device="cpu"):
    import torch

    net, shape = build(name)
    order = torch.channels_last if tuned else torch.contiguous_format
    model, steps = torch_twin(net).to(device, memory_format=order), steps_in_a_call(name, samples)
    x, y = (torch.from_numpy(array).to(device) for array in batch(steps * samples, shape))
    batches = list(zip(x.to(memory_format=order).split(samples), y.split(samples)))  # ready made, with no shuffling
    optimizer = torch.optim.Adam(model.parameters(), fused=tuned or None)

    def train(batches):
        for x, y in batches:
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
        return loss.item()

    def run():
        train(batches)
        return first

    first, run.steps = train(batches[:1]), steps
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


def onnx_predict(batch_size):
    import onnxruntime
    import torch

    x, file = dl.data.mnist()[1].x, io.BytesIO()
    model, names = torch_twin(build("mnist")[0]).eval(), {"input_names": ["x"], "dynamic_axes": {"x": {0: "N"}}}
    torch.onnx.export(model, torch.from_numpy(x[:2]), file, dynamo=False, **names)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    parts = [x[start : start + batch_size] for start in range(0, len(x), batch_size)]
    return lambda: np.concatenate([session.run(None, {"x": part})[0] for part in parts])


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
                return nn.Conv2d(*sizes, layer.stride, layer.padding, groups=layer.groups, bias=bool(layer.bias))
            case dl.Affine():
                return nn.Linear(layer.in_features, layer.out_features, bias=bool(layer.bias))
            case dl.BatchNorm():
                return (nn.BatchNorm1d if id(layer) in flat else nn.BatchNorm2d)(layer.features)
            case dl.MaxPool() | dl.AvgPool():
                kind = nn.MaxPool2d if isinstance(layer, dl.MaxPool) else nn.AvgPool2d
                return kind(layer.kernel_size, layer.stride, layer.padding)
            case dl.GlobalAvgPool():
                return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        return {dl.ReLU: nn.ReLU(inplace=True), dl.Flatten: nn.Flatten()}[type(layer)]

    model = twin(net)
    model.load_state_dict({name: torch.from_numpy(value) for name, value in net.state_dict().items()})
    return model
