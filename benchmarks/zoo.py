"""Ordinary nets, of the kinds that students build. Each function gives a net, a sample's shape and a batch size."""

from typing import NamedTuple

import numpy as np

import minidl as dl


class Case(NamedTuple):
    net: dl.Layer
    shape: tuple[int, ...]
    batch: int = 64
    loss: str = "softmax_loss"
    tokens: int = 0  # how many there are, if the input is whole numbers


class Swish(dl.Layer):
    """As a student would write it."""

    elementwise = True

    def forward(self, x):
        s = 1 / (1 + np.exp(-x))
        return x * s, (x, s)

    def backward(self, dy, cache):
        x, s = cache
        return dy * s * (1 + x * (1 - s))


def normed(channels, filters, size=3, activation=dl.ReLU, **options):
    options.setdefault("padding", np.max(size).item() // 2)
    layers = dl.AutoConv(channels, filters, size, bias=False, **options), dl.BatchNorm(filters)
    return (*layers, activation()) if activation else layers


def head(channels, classes=10):
    return dl.GlobalAvgPool(), dl.Affine(channels, classes)


def digits(conv=dl.AutoConv):
    return Case(dl.models.mnist_cnn(conv), (1, 28, 28))


def lenet():
    layers = dl.AutoConv(1, 6, 5, padding=2), dl.Tanh(), dl.AvgPool(2), dl.AutoConv(6, 16, 5), dl.Tanh(), dl.AvgPool(2)
    dense = dl.Flatten(), dl.Affine(400, 120), dl.Tanh(), dl.Affine(120, 84), dl.Tanh(), dl.Affine(84, 10)
    return Case(dl.Sequential(*layers, *dense), (1, 28, 28))


def resnet9():
    def residual(width):
        return dl.Residual(dl.Sequential(*normed(width, width), *normed(width, width)))

    first = *normed(3, 32), *normed(32, 64), dl.MaxPool(2), residual(64), *normed(64, 128), dl.MaxPool(2)
    second = *normed(128, 256), dl.MaxPool(2), residual(256), dl.MaxPool(4), dl.Flatten(), dl.Affine(256, 10)
    return Case(dl.Sequential(*first, *second), (3, 32, 32))


def vgg():
    def stage(channels, filters):
        convs = (dl.AutoConv(each, filters, 3, padding=1) for each in (channels, filters))
        return next(convs), dl.ReLU(), next(convs), dl.ReLU(), dl.MaxPool(2), dl.Dropout(0.25)

    dense = dl.Flatten(), dl.Affine(2048, 256), dl.ReLU(), dl.Dropout(), dl.Affine(256, 10)
    return Case(dl.Sequential(*stage(3, 32), *stage(32, 64), *stage(64, 128), *dense), (3, 32, 32))


def resnet18():
    return Case(dl.models.resnet18(), (3, 224, 224), 16)


def mobile():
    def block(channels, filters, stride):
        wide = 4 * channels
        body = *normed(channels, wide, 1), *normed(wide, wide, stride=stride, groups=wide)
        body = dl.Sequential(*body, *normed(wide, filters, 1, None))
        return dl.Residual(body) if channels == filters else body

    sizes = (16, 24, 2), (24, 24, 1), (24, 32, 2), (32, 32, 1), (32, 64, 2), (64, 64, 1), (64, 96, 1)
    blocks = (block(*each) for each in sizes)
    return Case(dl.Sequential(*normed(3, 16, stride=2), *blocks, *normed(96, 384, 1), *head(384)), (3, 96, 96), 32)


def gated():
    def block(channels, filters, size, stride):
        wide = 4 * channels
        squeeze = dl.GlobalAvgPool(), dl.Affine(wide, channels), dl.SiLU(), dl.Affine(channels, wide), dl.Sigmoid()
        gate = dl.Product(dl.Sequential(), dl.Sequential(*squeeze, dl.Reshape(-1, 1, 1)))
        body = *normed(channels, wide, 1, dl.SiLU), *normed(wide, wide, size, dl.SiLU, stride=stride, groups=wide)
        return dl.Sequential(*body, gate, *normed(wide, filters, 1, None))

    blocks = block(16, 24, 3, 2), dl.Residual(block(24, 24, 3, 1)), block(24, 40, 5, 2), block(40, 80, 5, 2)
    return Case(dl.Sequential(*normed(3, 16, 3, dl.SiLU), *blocks, *head(80)), (3, 48, 48), 32)


def convnext():
    def block(width):
        mixer = dl.AutoConv(width, width, 7, padding=3, groups=width), dl.LayerNorm(width, axis=1)
        mlp = dl.AutoConv(width, 4 * width, 1), dl.GELU(), dl.AutoConv(4 * width, width, 1)
        return dl.Residual(dl.Sequential(*mixer, *mlp, dl.Scale(width, start=0.5)))

    layers = [dl.AutoConv(3, 40, 4, stride=4), dl.LayerNorm(40, axis=1), block(40), block(40)]
    for width, depth in (80, 2), (160, 6), (320, 2):
        layers += dl.LayerNorm(width // 2, axis=1), dl.AutoConv(width // 2, width, 2, stride=2)
        layers += (block(width) for _ in range(depth))
    return Case(dl.Sequential(*layers, dl.GlobalAvgPool(), dl.LayerNorm(320), dl.Affine(320, 1000)), (3, 224, 224), 16)


def strided(activation=lambda: dl.LeakyReLU(0.2)):
    sizes = (3, 32, 1), (32, 64, 2), (64, 64, 1), (64, 128, 2), (128, 128, 2)
    layers = [layer for a, b, stride in sizes for layer in normed(a, b, 3, activation, stride=stride)]
    return Case(dl.Sequential(*layers, *head(128)), (3, 32, 32))


def swish():
    return strided(Swish)


def audio():
    layers = *normed(1, 32, (80,), stride=4), dl.MaxPool((4,))
    for channels, filters in (32, 32), (32, 64), (64, 64):
        layers += *normed(channels, filters, (3,)), dl.MaxPool((4,))
    return Case(dl.Sequential(*layers, *head(64)), (1, 8000), 32)


def autoencoder():
    def down(channels, filters):
        return dl.AutoConv(channels, filters, 3, stride=2, padding=1), dl.ReLU()

    def up(channels, filters):
        return dl.Upsample(2), dl.AutoConv(channels, filters, 3, padding=1)

    decoder = *up(64, 32), dl.ReLU(), *up(32, 16), dl.ReLU(), *up(16, 3), dl.Tanh()
    return Case(dl.Sequential(*down(3, 16), *down(16, 32), *down(32, 64), *decoder), (3, 32, 32), 64, "mse_loss")


def wide():
    layers = dl.Affine(784, 1024), dl.Tanh(), dl.Affine(1024, 1024), dl.Tanh(), dl.Affine(1024, 10)
    return Case(dl.Sequential(*layers), (784,), 128)


def table():
    layers = dl.Affine(30, 64), dl.BatchNorm(64), dl.ReLU(), dl.Dropout(0.1), dl.Affine(64, 32), dl.ReLU()
    return Case(dl.Sequential(*layers, dl.Affine(32, 3)), (30,))


def unet():
    def level(width, *inner):
        below = dl.MaxPool(2), *normed(width, 2 * width), *inner, dl.ConvTranspose(2 * width, width, 2, stride=2)
        return dl.Concat(dl.Sequential(), dl.Sequential(*below)), *normed(2 * width, width), *normed(width, width)

    layers = *normed(3, 16), *level(16, *level(32, *normed(64, 64))), dl.AutoConv(16, 4, 1)
    return Case(dl.Sequential(*layers), (3, 64, 64), 16)


def restorer():
    def conv(channels, filters, size):
        return dl.Pad(size // 2, "reflect"), dl.AutoConv(channels, filters, size)

    blocks = (dl.Residual(dl.Sequential(*conv(24, 24, 3), dl.GroupNorm(4, 24), dl.ReLU())) for _ in range(3))
    layers = *conv(3, 24, 5), dl.ReLU(), *blocks, *conv(24, 3, 3), dl.Sigmoid()
    return Case(dl.Sequential(*layers), (3, 64, 64), 16, "mse_loss")


def text():
    def block():
        return dl.Residual(dl.Sequential(dl.LayerNorm(64), dl.Affine(64, 256), dl.GELU(), dl.Affine(256, 64)))

    layers = dl.Embedding(5000, 64), block(), block(), dl.LayerNorm(64), dl.Permute(0, 2, 1), *head(64, 4)
    return Case(dl.Sequential(*layers), (100,), 32, tokens=5000)


def volumes():
    cube, half = (3, 3, 3), (2, 2, 2)
    layers = *normed(1, 16, cube), dl.MaxPool(half), *normed(16, 32, cube), dl.MaxPool(half), *normed(32, 64, cube)
    return Case(dl.Sequential(*layers, *head(64)), (1, 24, 24, 24), 16)


def spectral():
    return Case(dl.models.spectral_cnn(), (1, 28, 28))


CLASSIFIERS = digits, lenet, resnet9, vgg, resnet18, mobile, gated, convnext, strided, swish
OTHERS = audio, autoencoder, wide, table, unet, restorer, text, volumes


def build(make, samples=None):
    """A seeded case, with so many inputs and their targets."""
    dl.seed(0)
    case, random = make(), np.random.default_rng(0)
    shape = (samples or case.batch, *case.shape)
    x = random.integers(case.tokens, size=shape) if case.tokens else random.random(shape, np.float32)
    outputs = case.net(x[:1]).shape[1:]
    if case.loss == "softmax_loss":
        return case, x, random.integers(outputs[0], size=(len(x), *outputs[1:]))
    return case, x, random.random((len(x), *outputs), np.float32)
