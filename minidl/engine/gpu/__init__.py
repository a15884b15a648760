"""The GPU's backend. A small step's time is its number of launches, so these kernels each do the work of many.

Products and transforms are left to cuBLAS and cuFFT. No kernel can race: each thread writes only its own outputs.
"""

from collections.abc import Callable
from typing import Any

from ... import layers
from ...losses import softmax_loss
from ..auto import METHODS
from ..tracing import Activation
from . import batch_norm, nodes, softmax
from .updates import can_update, update

__all__ = ["LOSSES", "NODES", "can_update", "update"]

LOSSES = {softmax_loss: softmax.add_loss}
NODES: dict[type, Callable[..., Any]] = {
    **dict.fromkeys([*METHODS, layers.ConvTranspose], nodes.convolution),
    Activation: nodes.activation,
    layers.Affine: nodes.affine,
    layers.AvgPool: nodes.avg_pool,
    layers.BatchNorm: batch_norm.batch_norm,
    layers.MaxPool: nodes.max_pool,
    layers.Residual: nodes.residual,
    layers.ResNetBlock: nodes.residual,
}
