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


def convnext_atto():
    def block(width):
        mixer = dl.AutoConv(width, width, 7, padding=3, groups=width), dl.LayerNorm(width, axis=1)
        mlp = dl.AutoConv(width, 4 * width, 1), dl.GELU(), dl.AutoConv(4 * width, width, 1)
        return dl.Residual(dl.Sequential(*mixer, *mlp, dl.Scale(width, start=0.5)))

    layers = [dl.AutoConv(3, 40, 4, stride=4), dl.LayerNorm(40, axis=1), block(40), block(40)]
    for width, depth in (80, 2), (160, 6), (320, 2):
        layers += dl.LayerNorm(width // 2, axis=1), dl.AutoConv(width // 2, width, 2, stride=2)
        layers += (block(width) for _ in range(depth))
    return dl.Sequential(*layers, dl.GlobalAvgPool(), dl.LayerNorm(320), dl.Affine(320, 1000))


FOR_PHOTOS = {"resnet18": dl.models.resnet18, "convnext": convnext_atto}


class SiLU(dl.Layer):
    """As a student would write it."""

    elementwise = True

    def forward(self, x):
        s = 1 / (1 + np.exp(-x))
        return x * s, (x, s)

    def backward(self, dy, cache):
        x, s = cache
        return dy * s * (1 + x * (1 - s))


ACTIVATIONS = {"LeakyReLU": dl.LeakyReLU, "Tanh": dl.Tanh, "SiLU": SiLU}


def with_activation(layer, kind):
    if isinstance(layer, dl.Sequential):
        return dl.Sequential(*(with_activation(member, kind) for member in layer))
    if isinstance(layer, dl.Residual):
        return dl.Residual(with_activation(layer.body, kind), layer.shortcut)
    return kind() if isinstance(layer, dl.ReLU) else layer


def steps_in_a_call(name, samples):
    """Enough to make it no small job, which would run plain."""
    if name in FOR_PHOTOS:
        return 2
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
    if name in FOR_PHOTOS:
        return FOR_PHOTOS[name](), (3, 224, 224)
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


def our_step(name, samples=64, conv="AutoConv", device="cpu", plain=False, steps=None, activation=None):
    """Returns the first loss, which is over one whole batch so that shuffling cannot change it."""
    net, shape = build(name, conv)
    net = with_activation(net, ACTIVATIONS[activation]) if activation else net
    steps = steps or steps_in_a_call(name, samples)
    data = dl.Dataset(*batch(steps * samples, shape)).to(device)
    optimizer = dl.Adam(net.to(device).parameters())
    options = {"epochs": 1, "batch_size": samples, "progress": False, "compile": not plain}
    first = dl.fit(net, optimizer, data[:samples], **options)[0].loss

    def run():
        dl.fit(net, optimizer, data, **options)
        return first

    run.steps = steps
    return run


def torch_step(name, samples=64, tuned=True, device="cpu", steps=None):
    import torch

    net, shape = build(name)
    order = torch.channels_last if tuned else torch.contiguous_format
    model, steps = torch_twin(net).to(device, memory_format=order), steps or steps_in_a_call(name, samples)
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


def net_and_inputs(name, samples):
    net, shape = build(name)
    return net, dl.data.mnist()[1].x if name == "mnist" else batch(samples, shape)[0]


def our_predict(name="mnist", samples=None, batch_size=None):
    net, x = net_and_inputs(name, samples)
    return lambda: dl.predict(net, x, batch_size=batch_size)


def torch_predict(name, samples, batch_size, tuned=True):
    import torch

    (net, x), order = net_and_inputs(name, samples), torch.channels_last if tuned else torch.contiguous_format
    model, x = torch_twin(net).to(memory_format=order).eval(), torch.from_numpy(x).to(memory_format=order)

    def run():
        with torch.inference_mode():
            return torch.cat([model(part) for part in x.split(batch_size)]).numpy()

    return run


def onnx_predict(name, samples, batch_size):
    """On what PyTorch exports, so that our own exporter cannot slow it."""
    import onnxruntime
    import torch

    (net, x), file = net_and_inputs(name, samples), io.BytesIO()
    names = {"input_names": ["x"], "dynamic_axes": {"x": {0: "N"}}}
    torch.onnx.export(torch_twin(net).eval(), torch.from_numpy(x[:2]), file, dynamo=False, **names)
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
        def __init__(self, body, shortcut):
            super().__init__()
            self.body, self.shortcut = body, shortcut

        def forward(self, x):
            y = self.body(x)
            y += self.shortcut(x)
            return y

    class ChannelNorm(nn.LayerNorm):
        def forward(self, x):
            return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)

    class Scale(nn.Module):
        def __init__(self, features):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(features))

        def forward(self, x):
            return x * self.weight[:, None, None]

    flat = {id(after) for before, after in itertools.pairwise(net) if isinstance(before, dl.Affine)}

    def twin(layer):
        match layer:
            case dl.Sequential():
                return nn.Sequential(*map(twin, layer))
            case dl.Residual():
                block = Residual(twin(layer.body), nn.Identity() if layer.shortcut is None else twin(layer.shortcut))
                return nn.Sequential(block, nn.ReLU(inplace=True)) if isinstance(layer, dl.ResNetBlock) else block
            case dl.Conv():
                sizes = layer.in_channels, layer.out_channels, layer.kernel_size
                return nn.Conv2d(*sizes, layer.stride, layer.padding, groups=layer.groups, bias=bool(layer.bias))
            case dl.Affine():
                return nn.Linear(layer.in_features, layer.out_features, bias=bool(layer.bias))
            case dl.BatchNorm():
                return (nn.BatchNorm1d if id(layer) in flat else nn.BatchNorm2d)(layer.features)
            case dl.LayerNorm():
                return (ChannelNorm if layer.axis == 1 else nn.LayerNorm)(layer.features, layer.eps)
            case dl.Scale():
                return Scale(layer.features)
            case dl.MaxPool() | dl.AvgPool():
                kind = nn.MaxPool2d if isinstance(layer, dl.MaxPool) else nn.AvgPool2d
                return kind(layer.kernel_size, layer.stride, layer.padding)
            case dl.GlobalAvgPool():
                return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        return {dl.ReLU: nn.ReLU(inplace=True), dl.GELU: nn.GELU(), dl.Flatten: nn.Flatten()}[type(layer)]

    model = twin(net)
    names = [name for name in model.state_dict() if "num_batches" not in name]  # in the same order as ours
    model.load_state_dict(dict(zip(names, map(torch.from_numpy, net.state_dict().values()), strict=True)))
    return model
