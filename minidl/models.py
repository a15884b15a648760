"""Ready-made networks."""

from .engine import AutoConv
from .layers.activations import ReLU
from .layers.affine import Affine
from .layers.base import Layer
from .layers.branches import ResNetBlock
from .layers.containers import Sequential
from .layers.convolution import Conv
from .layers.normalisation import BatchNorm
from .layers.pooling import GlobalAvgPool, MaxPool
from .layers.scaling import Normalize
from .layers.shapes import Flatten
from .layers.spectral import SpectralConv, SpectralPool, ToSpectrum


def mnist_cnn(
    conv: type[Conv] = AutoConv, classes: int = 10, *, input_shape: tuple[int, ...] = (1, 28, 28)
) -> Sequential:
    """The paper's network: two convolutions, two pools and two affine layers.

    Pooling before the ReLU gives the same result as after it, on a quarter of the numbers. Images under 16 pixels a
    side are padded, or nothing of them would be left.
    """
    channels, height, width = input_shape
    if min(height, width) < 4:
        raise ValueError(f"mnist_cnn needs images of at least 4x4 pixels, got {height}x{width}")
    padding = 2 if min(height, width) < 16 else 0
    for _ in range(2):
        height, width = ((size + 2 * padding - 4) // 2 for size in (height, width))
    return Sequential(
        conv(channels, 32, 5, padding=padding), MaxPool(2), ReLU(),
        conv(32, 64, 5, padding=padding), MaxPool(2), ReLU(),
        Flatten(), Affine(64 * height * width, 128), ReLU(), Affine(128, classes),
    )  # fmt: skip


def spectral_cnn(classes: int = 10) -> Sequential:
    """A net for 28x28 images that transforms once, at the input, and learns on the 13x7 lowest frequencies."""
    size = (13, 7)
    return Sequential(
        ToSpectrum(), SpectralPool(size),
        SpectralConv(1, 8, size), ReLU(),
        SpectralConv(8, 16, size), ReLU(),
        Flatten(), Affine(2 * 16 * 13 * 7, 256, bias=False), BatchNorm(256), ReLU(), Affine(256, classes),
    )  # fmt: skip


def resnet18(classes: int = 1000) -> Sequential:
    """ResNet-18 with the state names of torchvision and timm. Like theirs, it takes photos that are normalised."""

    def conv(channels: int, filters: int, size: int, stride: int = 1) -> Layer:
        return AutoConv(channels, filters, size, stride=stride, padding=size // 2, bias=False)

    def block(channels: int, filters: int) -> Layer:
        stride = filters // channels  # twice the channels, on maps of half the size
        body = Sequential(
            conv1=conv(channels, filters, 3, stride), bn1=BatchNorm(filters), relu=ReLU(),
            conv2=conv(filters, filters, 3), bn2=BatchNorm(filters),
        )  # fmt: skip
        return ResNetBlock(body, Sequential(conv(channels, filters, 1, 2), BatchNorm(filters)) if stride > 1 else None)

    def stage(channels: int, filters: int) -> Layer:
        return Sequential(block(channels, filters), block(filters, filters))

    return Sequential(
        conv1=conv(3, 64, 7, 2), bn1=BatchNorm(64), relu=ReLU(), maxpool=MaxPool(3, stride=2, padding=1),
        layer1=stage(64, 64), layer2=stage(64, 128), layer3=stage(128, 256), layer4=stage(256, 512),
        avgpool=GlobalAvgPool(), fc=Affine(512, classes),
    )  # fmt: skip


def for_photos(net: Layer, size: int = 224, *, crop: float = 0.875) -> Sequential:
    """``net`` behind ImageNet's normalisation, so that it takes what ``data.read_photo`` gives.

    The size and the crop are saved with it, for whoever reads its photos later.
    """
    if any(isinstance(layer, Normalize) for _, layer in net.sublayers()):
        raise ValueError("this net has a Normalize already, so it takes photos as it is")
    model = Sequential(normalize=Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), net=net)
    model.input_shape, model.notes = (3, size, size), {"crop": crop}
    return model
