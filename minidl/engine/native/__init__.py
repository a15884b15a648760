"""The compiled kernels, and the programs that call them. Importing this imports Numba."""

from . import affine, convolution, elementwise, matching, matrices, normalisation, pooling, softmax, updates

__all__ = [
    "affine",
    "convolution",
    "elementwise",
    "matching",
    "matrices",
    "normalisation",
    "pooling",
    "softmax",
    "updates",
]
