"""CuPy's two kinds of kernel, made on first use, and the arrays that they take."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ...backend import Array, on_gpu
from ...layers.tensors import Buffer, Shape
from ...layers.windows import Axis
from ..formula import Formula
from .formulas import source

# CuPy finds each element, with 64-bit offsets where an array needs them. So no kernel cares about memory order or size.
PREAMBLE = """
template <typename Array, typename... Index> __device__ auto at(const Array& array, Index... each) {
    const ptrdiff_t index[] = {each...};
    return array[index];
}
struct Pair {
    double first, second;
    __device__ Pair(double a = 0, double b = 0) : first(a), second(b) {}
    __device__ Pair operator+(const Pair& other) const { return Pair(first + other.first, second + other.second); }
};
struct Axis {
    int kernel, stride, dilation, before, after;
    __device__ int pixel(int output, int tap) const { return output * stride + tap * dilation - before; }
    __device__ int output(int pixel, int tap, int outputs) const {  // whose window has that tap there, or -1
        int start = pixel + before - tap * dilation;
        return start >= 0 && start % stride == 0 && start / stride < outputs ? start / stride : -1;
    }
};
"""


def elementwise(name: str, inputs: str, outputs: str, code: str) -> Callable[..., Any]:
    """``code`` makes the outputs' element at the index ``here``. It can use a window's ``rows`` and ``cols``."""

    def make(inputs: str, preamble: str, axes: tuple[Axis, ...]) -> Any:
        lines = [f"const Axis {key} = {{{', '.join(map(str, axis))}}};" for key, axis in zip(("rows", "cols"), axes)]
        if indexed := "here[" in code:
            lines.append("const auto& here = _ind.get();")
        options = {"preamble": preamble, "reduce_dims": not indexed}
        return sys.modules["cupy"].ElementwiseKernel(
            inputs, outputs, "\n".join([*lines, code]), f"minidl_{name}", **options
        )

    return _on_first_use(make, inputs)


def two_sums(name: str, inputs: str, outputs: str, terms: str, finish: str) -> Callable[..., Any]:
    """It adds up two ``terms`` in float64. ``finish`` makes the outputs from ``a.first`` and ``a.second``.

    Give it two inputs or more. With one, CuPy may take two passes, and then ``finish`` could not add to an output.
    """

    def make(inputs: str, preamble: str, axes: tuple[Axis, ...]) -> Any:
        steps = f"Pair({terms})", "a + b", finish, "Pair()"
        return sys.modules["cupy"].ReductionKernel(inputs, outputs, *steps, f"minidl_{name}", "Pair", preamble=preamble)

    return _on_first_use(make, inputs)


def _on_first_use(make: Callable[..., Any], inputs: str) -> Callable[..., Any]:
    """The result launches the kernel. If its code has ``FORMULA``, pass a formula and its numbers as ``using``."""

    @functools.cache
    def made(axes: tuple[Axis, ...], formula: Formula | None, count: int) -> Any:
        preamble = PREAMBLE + ("" if formula is None else source(formula, count))
        return make("".join(f"float32 k{i}, " for i in range(count)) + inputs, preamble, axes)

    def call(*arguments: Any, axes: tuple[Axis, ...] = (), using: Any = (None, ()), **options: Any) -> Any:
        formula, numbers = using
        return launch(made(axes, formula, len(numbers)), *numbers, *arguments, **options)

    return call


def launch(kernel: Any, *arguments: Any, **options: Any) -> Any:
    return kernel(*arguments, **options)


def is_gpu_float32(array: Array) -> bool:
    """And not empty."""
    return on_gpu(array) and array.dtype == np.float32 and array.size > 0


def values(x: Array, *tensors: tuple[Buffer | None, Shape]) -> list[Array] | None:
    """Each tensor's value, or ``None`` for a missing one, if all are float32 of these shapes, where ``x`` is."""
    for tensor, shape in tensors:
        if tensor is not None and not (is_gpu_float32(a := tensor.value) and a.shape == shape and a.device == x.device):
            return None
    return [None if tensor is None else tensor.value for tensor, _ in tensors]


def empty(shape: Shape, dtype: Any = np.float32) -> Array:
    return sys.modules["cupy"].empty(shape, dtype)


def as_images(x: Array) -> Array:
    """A signal is an image of one row."""
    return x if x.ndim == 4 else x[:, :, None]
