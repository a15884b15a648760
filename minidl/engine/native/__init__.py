"""The compiled kernels, and the programs that call them. Importing this imports Numba."""

from . import (
    affine,
    batch_norm,
    convolution,
    elementwise,
    gelu,
    layer_norm,
    matching,
    matrices,
    pooling,
    softmax,
    updates,
)
