"""Each built-in layer as the nodes that other exporters write, since those are what runtimes are tested on."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import errors, layers
from ..backend import Array
from ..engine import Activation, is_built_in, uncompiled
from ..layers.mode import evaluating
from ..layers.spectral import _with_mirror
from ..layers.windows import Padding
from ..validation import require_sizes
from .onnx_graph import FixesSize, Graph

SPECTRAL = layers.ToSpectrum, layers.FromSpectrum, layers.SpectralPool, layers.SpectralConv


def add_layer(graph: Graph, layer: Any, x: str, samples: list[Array]) -> tuple[str, list[Array]]:
    """The name of its output, and what it makes of the ``samples``. Those differ in shape if an axis is free."""

    def branch(member: Any) -> str:
        return x if member is None else add_layer(graph, member, x, samples)[0]

    layer, node = uncompiled(layer), graph.node
    looks_up = any(isinstance(item, layers.Embedding) for item in (layer, *dict(layer.sublayers()).values()))
    if samples[0].dtype.kind == "i" and not looks_up:
        x, samples = graph.as_floats(x), [sample.astype(np.float32) for sample in samples]
    match layer:
        case layers.Sequential() | layers.Frozen():
            for member in [layer.layer] if isinstance(layer, layers.Frozen) else layer:
                x, samples = add_layer(graph, member, x, samples)
            return x, samples
        case layers.Concat():
            y = node("Concat", *map(branch, layer.branches), axis=1)
        case layers.Product():
            y = functools.reduce(functools.partial(node, "Mul"), map(branch, layer.branches))
        case layers.Residual():
            y = node("Add", branch(layer.body), branch(layer.shortcut))
            y = node("Relu", y) if isinstance(layer, layers.ResNetBlock) else y
        case _:
            y = ""
    try:
        varies = samples[0].shape != samples[-1].shape
        flattens = isinstance(layer, layers.Reshape) and (-1 not in layer.shape or len(layer.shape) == 1)
        if varies and (flattens or isinstance(layer, SPECTRAL)):
            raise FixesSize("it fixes the size of its input, so input_shape cannot have None on the way to it")
        outputs = [layer(sample) for sample in samples]
        return y or _nodes(graph, layer, x, samples[0], outputs[0].shape, varies), outputs
    except ValueError as error:
        if id(layer) in graph.places:
            errors.blame(error, graph.places[id(layer)], layer)
        raise


def _nodes(graph: Graph, layer: Any, x: str, sample: Array, y_shape: tuple[int, ...], varies: bool) -> str:
    node, ndim = graph.node, sample.ndim
    by_channel = (-1, *[1] * (ndim - 2))

    def transposed(x: str, order: Sequence[int]) -> str:
        return x if list(order) == sorted(order) else node("Transpose", x, perm=list(map(int, order)))

    match layer if is_built_in(layer) else None:
        case layers.Dropout():
            return x
        case layers.ReLU() | layers.Sigmoid():
            return node(type(layer).__name__.title(), x)
        case layers.LeakyReLU():
            return node("LeakyRelu", x, alpha=layer.slope)
        case layers.SiLU():
            return node("Mul", x, node("Sigmoid", x))
        case layers.GELU():
            return node("Mul", node("Mul", x, node("Add", node("Erf", node("Div", x, math.sqrt(2))), 1.0)), 0.5)
        case layers.Conv():
            return node("Conv", x, layer.weight, layer.bias, group=layer.groups, **_window(layer))
        case layers.ConvTranspose():
            options = {"group": layer.groups, "output_padding": layer._spare(layer.window), **_window(layer)}
            return node("ConvTranspose", x, layer.weight, layer.bias, **options)
        case layers.MaxPool():
            _keep_pad_apart(graph, x)
            return node("MaxPool", x, **_window(layer))
        case layers.AvgPool():  # OpenCV would leave the pool's own padding out of its divisor
            _keep_pad_apart(graph, x)
            padded = _padded(graph, x, layer.window.padding)
            return node("AveragePool", padded, kernel_shape=layer.window.kernel, strides=layer.window.stride)
        case layers.GlobalAvgPool():
            return node("Flatten", node("GlobalAveragePool", x))
        case layers.Upsample():
            scales = np.array([1.0, 1.0, *require_sizes("scale", layer.scale, ndim - 2)])
            centres = "asymmetric" if layer.mode == "nearest" else "half_pixel"
            return node(
                "Resize", x, "", scales, mode=layer.mode, coordinate_transformation_mode=centres, nearest_mode="floor"
            )
        case layers.Pad():
            return _pad(graph, layer, x, sample, varies)
        case layers.Affine() if ndim == 2:
            return node("Gemm", x, layer.weight, layer.bias, transB=1)
        case layers.Affine():
            y = node("MatMul", x, layer.weight.value.T)
            return node("Add", y, layer.bias) if layer.bias else y
        case layers.Embedding():
            return node("Gather", layer.weight, x)
        case layers.BatchNorm():
            tensors = layer.weight, layer.bias, layer.running_mean, layer.running_var
            return node("BatchNormalization", x, *tensors, epsilon=layer.eps)
        case layers.LayerNorm():
            order = sorted(range(ndim), key=lambda axis: axis == layer.axis % ndim)
            y = node("LayerNormalization", transposed(x, order), layer.weight, layer.bias, axis=-1, epsilon=layer.eps)
            return transposed(y, np.argsort(order).tolist())
        case layers.GroupNorm():  # ONNX's own operator for it has changed its meaning, and few runtimes have it
            groups, ones = node("Reshape", x, [0, layer.groups, -1]), np.ones(layer.groups)
            y = node("InstanceNormalization", groups, ones, 0 * ones, epsilon=layer.eps)
            weight, bias = (tensor.value.reshape(by_channel) for tensor in (layer.weight, layer.bias))
            y = node("Reshape", y, node("Shape", x) if varies else [0, *y_shape[1:]])
            return node("Add", node("Mul", y, weight), bias)
        case layers.Permute():
            return transposed(x, layer.axes)
        case layers.Scale():
            return node("Mul", x, layer.weight.value.reshape(by_channel))
        case layers.Normalize():
            return node("Div", node("Sub", x, np.reshape(layer.mean, by_channel)), np.reshape(layer.std, by_channel))
        case layers.Reshape():
            return node("Reshape", x, [0, *(layer.shape if varies else y_shape[1:])])  # 0 keeps the batch's size
        case layers.SpectralPool():
            rows, columns = layer._kept(sample.shape)[2:]
            return node("Slice", x, [rows.start, 0], [rows.stop, columns.stop], [2, 3])
        case layers.SpectralConv():
            real, imaginary = np.split(layer.weight.value, 2, axis=1)
            weight = np.concatenate([layer.weight.value, np.concatenate([-imaginary, real], axis=1)])
            y = node("Einsum", x, weight, equation="ncuv,fcuv->nfuv")
            return node("Add", y, layer.bias) if layer.bias else y
        case layers.ToSpectrum():
            down, across = _fourier_matrices(sample.shape[2:], y_shape[2:])
            x = node("Einsum", x, across, equation="nchw,qwv->nqchv")
            return node("Reshape", node("Einsum", x, down, equation="nqchv,pquh->npcuv"), [0, *y_shape[1:]])
        case layers.FromSpectrum():
            down, across = _fourier_matrices(y_shape[2:], sample.shape[2:])
            x = node("Reshape", x, [0, 2, sample.shape[1] // 2, *sample.shape[2:]])
            y = node("Einsum", x, down, equation="npcuv,pquh->nqchv")
            return node("Einsum", y, across * _with_mirror(sample, y_shape[3]), equation="nqchv,qwv->nchw")
    return graph.formula(evaluating.call(Activation, layer), x)


def _keep_pad_apart(graph: Graph, x: str) -> None:
    """ONNX Runtime makes a pad of 0 part of the pool after it, which then errs or fails. It leaves one of -0 alone."""
    for pad in graph.nodes:
        if pad.op_type == "Pad" and len(pad.input) == 2 and pad.output[0] == x:
            pad.input.append(graph.constant(-0.0))


def _padded(graph: Graph, x: str, sides: Padding, mode: str = "constant") -> str:
    pads = np.transpose([(0, 0), (0, 0), *sides]).ravel()
    return graph.node("Pad", x, pads, mode=mode) if pads.any() else x


def _pad(graph: Graph, layer: Any, x: str, sample: Array, varies: bool) -> str:
    sides, node = layer._sides(sample.ndim - 2), graph.node
    if layer.mode in ("zeros", "replicate"):
        return _padded(graph, x, sides, "constant" if layer.mode == "zeros" else "edge")
    if any(max(side) >= size for side, size in zip(sides, sample.shape[2:])):  # which ONNX's own modes stop short of
        if varies:
            raise ValueError("its padding is wider than its input")
        for axis, side in enumerate(sides, 2):
            x = node("Gather", x, layer._sources(sample, sample.shape[axis], side), axis=axis)
        return x
    if layer.mode == "reflect":
        return _padded(graph, x, sides, "reflect")
    for axis, (before, after) in enumerate(sides, 2):
        last = [node("Slice", x, [-before], [2**31 - 1], [axis])] if before else []
        first = [node("Slice", x, [0], [after], [axis])] if after else []
        x = node("Concat", *last, x, *first, axis=axis) if before or after else x
    return x


def _window(layer: Any) -> dict[str, Any]:
    window = layer.window
    pads = np.transpose(window.padding).ravel().tolist()
    return {"kernel_shape": window.kernel, "strides": window.stride, "dilations": window.dilation, "pads": pads}


def _fourier_matrices(size: Sequence[int], frequencies: Sequence[int]) -> tuple[Array, Array]:
    """``ToSpectrum`` down the rows and across the columns, in real and imaginary parts."""
    rows, columns = np.arange(frequencies[0]) - frequencies[0] // 2, np.arange(frequencies[1])
    down, across = (
        np.exp(-2j * np.pi / length * np.outer(kept, np.arange(length) - length // 2)) / length**0.5
        for length, kept in zip(size, (rows, columns))
    )
    return np.array([[down.real, -down.imag], [down.imag, down.real]]), np.array([across.T.real, across.T.imag])
