"""Ready-made networks."""

from .engine import AutoConv
from .layers.activations import ReLU
from .layers.affine import Affine
from .layers.containers import Sequential
from .layers.convolution import Conv
from .layers.normalisation import BatchNorm
from .layers.pooling import MaxPool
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
