"""The arrays that kernels can use: contiguous, with the channels first or last. Users see ``(N, C, H, W)`` views."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...backend import Array
from ...layers.tensors import Buffer, Parameter, Shape, checked_dy
from ..formula import FLOAT, Formula
from .kernels.formulas import as_array
from .kernels.matrices import transpose_samples
from .runtime import memory


def channels_last(x: Array) -> Array:
    moved = x.transpose(0, *range(2, x.ndim), 1)
    if moved.flags.c_contiguous or not x.flags.c_contiguous:
        return np.ascontiguousarray(moved)
    return transposed(x.reshape(*x.shape[:2], -1)).reshape(moved.shape)


def channels_second(x: Array) -> Array:
    return x.transpose(0, -1, *range(1, x.ndim - 1))


def lies_last(x: Array) -> bool:
    """Whether its channels are side by side in memory, and its pixels are not."""
    return x.ndim > 2 and x.strides[1] == 4 and not x.flags.c_contiguous


def laid_out(x: Array, last: bool) -> Array:
    """Contiguous, and with its axes in the order of its memory."""
    if last:
        return channels_last(x)
    if lies_last(x):
        return transposed(channels_last(x).reshape(len(x), -1, x.shape[1])).reshape(x.shape)
    return np.ascontiguousarray(x)


def as_given(x: Array, last: bool) -> Array:
    return channels_second(x) if last else x


def matching_dy(dy: Array, y: Array, last: bool = True) -> Array:
    """Checked, and laid out as ``y`` is."""
    return laid_out(checked_dy(dy, as_given(y, last).shape, y), last)


def is_cpu_float32(array: Array) -> bool:
    return type(array) is np.ndarray and array.dtype == FLOAT and array.size > 0


def is_like(array: Array, shape: Shape) -> bool:
    return is_cpu_float32(array) and array.shape == shape


def transposed(matrices: Array) -> Array:
    count, height, width = matrices.shape
    out = memory.empty((count, width, height))
    transpose_samples(None, out, matrices)
    return out


def values(*tensors: tuple[Buffer | None, Shape]) -> list[Array] | None:
    """Each tensor's value, if all are float32 on the CPU and have these shapes. A missing tensor gives ``None``."""
    arrays = []
    for tensor, shape in tensors:
        if tensor is not None and not is_like(tensor.value, shape):
            return None
        arrays.append(None if tensor is None else np.ascontiguousarray(tensor.value))
    return arrays


def is_writable(array: Array, shape: Shape) -> bool:
    return is_like(array, shape) and array.flags.c_contiguous and array.flags.writeable


def add_gradients(add: Callable[..., Any], *pairs: tuple[Parameter | None, Array]) -> None:
    """Call ``add`` with each parameter's ``grad``; or with zeros like its value, if a kernel cannot write there."""
    grads = [
        None if p is None or value is None else p.grad if is_writable(p.grad, value.shape) else np.zeros_like(value)
        for p, value in pairs
    ]
    for (parameter, _), grad in zip(pairs, grads) if (tape := memory.tape.get()) else ():
        if parameter is not None and grad is parameter.grad:  # under Frozen, it is one that nobody reads
            tape.keep(grad)
    add(*grads)
    for (parameter, _), grad in zip(pairs, grads):
        if parameter is not None and grad is not None and grad is not parameter.grad:
            parameter.grad += grad


def gradient_of(activation: Any) -> tuple[Formula, Array | None]:
    formula, numbers = activation.gradient()
    return formula, as_array(numbers)
