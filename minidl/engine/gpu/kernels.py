"""CuPy's two kinds of kernel, made on first use, and the arrays that they take."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ...backend import Array, on_gpu
from ...layers.tensors import Buffer, Shape
from ...layers.windows import Axis
from ..switch import is_off

# CuPy finds each element, with 64-bit offsets where an array needs them. So no kernel cares about memory order or size.
PREAMBLE = """
template <typename Array, typename... Index> __device__ auto at(const Array& array, Index... each) {
    const ptrdiff_t index[] = {each...};
    return array[index];
}
__device__ float at_least(float x, float floor) { return floor > x ? floor : x; }  // a NaN passes
__device__ float gated(float dy, float y, bool relu) { return relu ? dy * (y > 0) : dy; }  // and is never hidden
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

    @functools.cache
    def made(axes: tuple[Axis, ...]) -> Any:
        lines = [f"const Axis {key} = {{{', '.join(map(str, axis))}}};" for key, axis in zip(("rows", "cols"), axes)]
        if indexed := "here[" in code:
            lines.append("const auto& here = _ind.get();")
        options = {"preamble": PREAMBLE, "reduce_dims": not indexed}
        return sys.modules["cupy"].ElementwiseKernel(
            inputs, outputs, "\n".join([*lines, code]), f"minidl_{name}", **options
        )

    return lambda *arguments, axes=(), **options: launch(made(axes), *arguments, **options)


def two_sums(name: str, inputs: str, outputs: str, terms: str, finish: str) -> Callable[..., Any]:
    """It adds up two ``terms`` in float64. ``finish`` makes the outputs from ``a.first`` and ``a.second``.

    Give it two inputs or more. With one, CuPy may take two passes, and then ``finish`` could not add to an output.
    """

    @functools.cache
    def made() -> Any:
        steps = f"Pair({terms})", "a + b", finish, "Pair()"
        return sys.modules["cupy"].ReductionKernel(inputs, outputs, *steps, f"minidl_{name}", "Pair", preamble=PREAMBLE)

    return lambda *arguments, **options: launch(made(), *arguments, **options)


def launch(kernel: Any, *arguments: Any, **options: Any) -> Any:
    return kernel(*arguments, **options)


def suits(array: Array) -> bool:
    """Whether it is float32 on a GPU, and not empty; and the engine is on."""
    return on_gpu(array) and array.dtype == np.float32 and array.size > 0 and not is_off()


def values(x: Array, *tensors: tuple[Buffer | None, Shape]) -> list[Array] | None:
    """Each tensor's value, if all suit, have these shapes and are where ``x`` is. A missing tensor gives ``None``."""
    for tensor, shape in tensors:
        if tensor is not None and not (suits(a := tensor.value) and a.shape == shape and a.device == x.device):
            return None
    return [None if tensor is None else tensor.value for tensor, _ in tensors]


def empty(shape: Shape, dtype: Any = np.float32) -> Array:
    return sys.modules["cupy"].empty(shape, dtype)


def floor_for(relu: bool) -> float:
    return 0.0 if relu else -math.inf


def as_images(x: Array) -> Array:
    """A signal is an image of one row."""
    return x if x.ndim == 4 else x[:, :, None]
