"""Gradient clipping."""

from .backend import Array, array_module, device_for


def clip_norm(grads: list[Array], limit: float) -> None:
    """Shrink them all alike, if need be, until their joint norm is at most ``limit``."""
    with device_for(grads):
        norm = sum((grad.astype("float64") ** 2).sum() for grad in grads) ** 0.5
        scale = array_module(norm).minimum(limit / (norm + 1e-6), 1)
        for grad in grads:
            grad *= scale.astype(grad.dtype)
