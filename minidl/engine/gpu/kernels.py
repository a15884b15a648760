"""CuPy's two kinds of kernel, made on first use, and the arrays that they take."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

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
struct Axis { int kernel, stride, dilation, before, after; };
template <int RANK> struct Window {  // each method fills in a place, and says whether that is within the size
    Axis axes[RANK];
    template <typename Size> __device__ bool pixel(const ptrdiff_t* output, int tap, Size size, ptrdiff_t* to) const {
        for (int a = RANK - 1; a >= 0; tap /= axes[a--].kernel) {
            to[a] = output[a] * axes[a].stride + tap % axes[a].kernel * axes[a].dilation - axes[a].before;
            if (to[a] < 0 || to[a] >= size[a]) return false;
        }
        return true;
    }
    template <typename Size> __device__ bool output(const ptrdiff_t* pixel, int tap, Size size, ptrdiff_t* to) const {
        for (int a = RANK - 1; a >= 0; tap /= axes[a--].kernel) {
            ptrdiff_t start = pixel[a] + axes[a].before - tap % axes[a].kernel * axes[a].dilation;
            to[a] = start / axes[a].stride;
            if (start < 0 || start % axes[a].stride || to[a] >= size[a]) return false;
        }
        return true;
    }
};
"""
THREADS = 1 << 16  # that share a long sum: several blocks for each multiprocessor of a large card


class Windows(NamedTuple):
    """Those of a convolution or a pool, along any number of axes."""

    axes: tuple[Axis, ...]
    outputs: Shape


def elementwise(name: str, inputs: str, outputs: str, code: str) -> Callable[..., Any]:
    """``code`` makes the outputs' element at the index ``here``. Given ``axes``, it has a ``window`` of ``TAPS``."""

    def make(inputs: str, preamble: str, axes: tuple[Axis, ...]) -> Any:
        lines = ["const auto& here = _ind.get();"] if (indexed := "here[" in code) else []
        if axes:
            lines.append(f"const int RANK = {len(axes)}, TAPS = {math.prod(axis.kernel for axis in axes)};")
            lines.append(f"const Window<RANK> window = {{{', '.join(str(n) for axis in axes for n in axis)}}};")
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


def channel_sums(
    name: str, maps: str, constants: str, outputs: str, terms: str, finish: str, numbers: str = ""
) -> Callable[..., None]:
    """``two_sums`` for each channel, of the named ``(N, C, ...)`` maps and ``(C,)`` constants, and any numbers.

    CuPy gives each sum one block of threads. So first, enough threads to fill the card each add up a share.
    """
    places = dict.fromkeys(maps.split(), "place") | dict.fromkeys(constants.split(), "channel")
    arrays = "".join(f"raw float32 all_{key}, " for key in places)
    shares = elementwise(
        f"{name}_shares", f"{arrays}{numbers}int64 channels, int64 pixels", "float64 first, float64 second",
        f"""
        long long shares = _ind.size() / channels, channel = i / shares;
        Pair total;
        for (long long j = i % shares; j < all_{maps.split()[0]}.size() / channels; j += shares) {{
            long long place = (j / pixels * channels + channel) * pixels + j % pixels;
            float {", ".join(f"{key} = all_{key}[{place}]" for key, place in places.items())};
            total = total + Pair({terms});
        }}
        first = total.first, second = total.second;
        """,
    )  # fmt: skip
    totals = two_sums(name, "float64 first, float64 second", outputs, "first, second", finish)

    def call(*given: Array, **options: Any) -> None:
        (samples, channels, *size), inputs = given[0].shape, len(places) + numbers.count(",")
        count = samples * math.prod(size)
        sums = empty((2, channels, min(count, max(THREADS // channels, 1))), np.float64)
        shares(*given[:inputs], channels, math.prod(size), *sums, **options)
        totals(*sums, *given[inputs:], axis=1)

    return call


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


def windows_of(layer: Any, x_shape: Shape) -> Windows:
    return Windows(tuple((window := layer.window).axes), tuple(window.output_size(x_shape)))
