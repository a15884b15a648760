"""The arrays that kernels can use: contiguous, with the channels last. Users see them as ``(N, C, H, W)`` views."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..backend import Array
from ..layers.tensors import Buffer, Parameter, Shape
from . import memory
from .switch import native, suits


def channels_last(x: Array) -> Array:
    moved = x.transpose(0, *range(2, x.ndim), 1)
    if moved.flags.c_contiguous or not x.flags.c_contiguous:
        return np.ascontiguousarray(moved)
    return transposed(x.reshape(*x.shape[:2], -1)).reshape(moved.shape)


def channels_second(x: Array) -> Array:
    return x.transpose(0, -1, *range(1, x.ndim - 1))


def transposed(matrices: Array) -> Array:
    count, height, width = matrices.shape
    out = memory.empty((count, width, height))
    native().matrices.transpose_samples(None, out, matrices)
    return out


def values(*tensors: tuple[Buffer | None, Shape]) -> list[Array] | None:
    """Each tensor's value, if all are float32 on the CPU and have these shapes. A missing tensor gives ``None``."""
    arrays = []
    for tensor, shape in tensors:
        if tensor is not None and not (suits(tensor.value) and tensor.value.shape == shape):
            return None
        arrays.append(None if tensor is None else np.ascontiguousarray(tensor.value))
    return arrays


def is_writable(array: Array, shape: Shape) -> bool:
    return suits(array) and array.shape == shape and array.flags.c_contiguous and array.flags.writeable


def add_gradients(add: Callable[..., Any], *pairs: tuple[Parameter | None, Array]) -> None:
    """Call ``add`` with each parameter's ``grad``; or with zeros like its value, if a kernel cannot write there."""
    grads = [
        None if p is None or value is None else p.grad if is_writable(p.grad, value.shape) else np.zeros_like(value)
        for p, value in pairs
    ]
    add(*grads)
    for (parameter, _), grad in zip(pairs, grads):
        if parameter is not None and grad is not None and grad is not parameter.grad:
            parameter.grad += grad
