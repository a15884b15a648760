"""The plain layers. A layer that is listed here is exported by ``minidl``, and rebuilt by ``load``."""

from .activations import GELU, LeakyReLU, ReLU, Sigmoid, SiLU, Tanh
from .affine import Affine
from .base import Layer
from .branches import Concat, Product, Residual, ResNetBlock
from .containers import Sequential
from .convolution import Conv
from .dropout import Dropout
from .embedding import Embedding
from .fourier import FFTConv
from .frozen import Frozen
from .normalisation import BatchNorm, GroupNorm, LayerNorm
from .padding import Pad
from .pooling import AvgPool, GlobalAvgPool, MaxPool
from .scaling import Normalize, Scale
from .shapes import Flatten, Permute, Reshape
from .spectral import FromSpectrum, SpectralConv, SpectralPool, ToSpectrum
from .transposed import ConvTranspose
from .upsampling import Upsample

__all__ = [
    "GELU", "Affine", "AvgPool", "BatchNorm", "Concat", "Conv", "ConvTranspose", "Dropout", "Embedding", "FFTConv",
    "Flatten", "FromSpectrum", "Frozen", "GlobalAvgPool", "GroupNorm", "Layer", "LayerNorm", "LeakyReLU", "MaxPool",
    "Normalize", "Pad", "Permute", "Product", "ReLU", "ResNetBlock", "Reshape", "Residual", "Scale", "Sequential",
    "SiLU", "Sigmoid", "SpectralConv", "SpectralPool", "Tanh", "ToSpectrum", "Upsample",
]  # fmt: skip
