"""The CPU's backend. Importing it imports Numba."""

from collections.abc import Callable
from typing import Any

from ... import layers as plain
from ..auto import METHODS
from ..tracing import Activation
from .kernels.elementwise import sum_of_squares
from .layers import (
    activations,
    affine,
    channel_norms,
    convolution,
    copies,
    dropout,
    embedding,
    layer_norm,
    pooling,
    product,
    volumes,
)
from .layers.activations import add
from .layers.losses import LOSSES
from .layers.matching import match_scores
from .layers.updates import can_update, update
from .replay import forward

__all__ = ["LOSSES", "NODES", "add", "can_update", "forward", "match_scores", "sum_of_squares", "update"]

NODES: dict[type, Callable[..., Any]] = {
    **dict.fromkeys(METHODS, volumes.convolution),
    Activation: activations.activation,
    plain.Affine: affine.affine,
    plain.AvgPool: volumes.pool,
    plain.BatchNorm: channel_norms.batch_norm,
    plain.Concat: copies.concat,
    plain.ConvTranspose: convolution.transposed_convolution,
    plain.Dropout: dropout.dropout,
    plain.Embedding: embedding.embedding,
    plain.Flatten: copies.reshape,
    plain.GlobalAvgPool: pooling.global_pool,
    plain.GroupNorm: channel_norms.group_norm,
    plain.LayerNorm: layer_norm.layer_norm,
    plain.MaxPool: volumes.pool,
    plain.Normalize: activations.normalize,
    plain.Pad: copies.pad,
    plain.Permute: copies.permute,
    plain.Product: product.multiplied,
    plain.Reshape: copies.reshape,
    plain.Residual: activations.residual,
    plain.ResNetBlock: activations.residual,
    plain.Scale: channel_norms.scale,
    plain.Upsample: copies.upsample,
}
