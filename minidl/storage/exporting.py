"""``export_onnx``: a net in eval mode, as a graph of ONNX's standard operators."""

import functools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import layers
from ..backend import Array, to_numpy
from ..classes import output_names
from ..engine import Activation, NoFormula, is_elementwise, is_original, uncompiled
from ..layers.base import Layer
from ..layers.mode import evaluating
from ..layers.spectral import _with_mirror
from ..layers.tensors import Buffer
from ..layers.tracing import duplicate, trace_sample
from ..validation import require_sizes
from .architecture import BUILT_IN
from .files import PathLike, as_json, write_bytes

OPSET, IR_VERSION = 20, 9  # the first with Gelu
MOST_BYTES = 2**31 - 2**24  # of weights, since an ONNX file holds at most 2 GiB
# These have an operator of their own, which runtimes fuse with what comes before. Other activations are formulas.
WITH_OPERATORS = layers.ReLU, layers.GELU, layers.Sigmoid, layers.SiLU, layers.LeakyReLU
SIMPLE = {"ReLU": "Relu", "GELU": "Gelu", "Sigmoid": "Sigmoid", "Dropout": "Identity"}
OPERATORS = {  # for the operations of a formula whose names differ
    "subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg", "absolute": "Abs", "power": "Pow",
    "maximum": "Max", "minimum": "Min", "greater_equal": "GreaterOrEqual", "less_equal": "LessOrEqual",
}  # fmt: skip


def export_onnx(net: Layer, path: PathLike, *, input_shape: Sequence[int] | None = None) -> None:
    """Write ``net`` in float32 with a free batch size, atomically. ``input_shape`` defaults to the net's own."""
    try:
        import onnx
    except ImportError as error:
        raise ImportError('export_onnx needs onnx: in the minidl folder run pip install ".[onnx]"') from error
    _check(net := uncompiled(net))
    if (shape := net.input_shape if input_shape is None else input_shape) is None:
        raise ValueError("the net does not say what samples it takes: give input_shape, such as (1, 28, 28)")
    twin, visits = trace_sample(duplicate(net).to("cpu").astype("float32"), shape)
    graph, helper, (x, y) = _Graph(onnx, twin), onnx.helper, (visits[-1].x, visits[-1].y)
    graph.nodes.append(helper.make_node("Identity", [graph.add(twin, "input", x)], ["output"]))
    inputs, outputs = (
        [helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), ["N", *array.shape[1:]])]
        for name, array in (("input", x), ("output", y))
    )
    model = helper.make_model(
        helper.make_graph(graph.nodes, type(net).__name__, inputs, outputs, list(graph.constants.values())),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="minidl",
    )
    facts = {"classes": output_names(net), "notes": net.notes}
    helper.set_model_props(model, {name: json.dumps(as_json(fact)) for name, fact in facts.items() if fact})
    write_bytes(path, model.SerializeToString())


def _check(net: Any) -> None:
    if not isinstance(net, Layer):
        raise TypeError(f"call export_onnx(net, path), got a {type(net).__name__} for net")
    for name, layer in [("", net), *net.sublayers()]:
        kind, what = type(uncompiled(layer)), f"layer {name}, {type(layer).__name__}" if name else type(layer).__name__
        if BUILT_IN.get(kind.__name__) is not kind and is_elementwise(uncompiled(layer)):
            try:
                evaluating.call(Activation, uncompiled(layer))
            except NoFormula as error:
                raise ValueError(f"cannot export {what}: it is no formula, since {error}") from None
        elif BUILT_IN.get(kind.__name__) is not kind:
            raise ValueError(
                f"cannot export {what}: only built-in layers can be exported, and not their subclasses, "
                "unless a class sets elementwise = True"
            )
        elif "forward" in vars(layer) or not is_original(kind):
            raise ValueError(f"cannot export {what}: its forward has been replaced or edited")
    if 4 * sum(tensor.value.size for tensor in set(net.tensors().values())) > MOST_BYTES:
        raise ValueError("the net's weights are over the 2 GiB that an ONNX file can hold")


class _Graph:
    def __init__(self, onnx: Any, net: Layer):
        self.onnx, self.names = onnx, {tensor: f"net.{name}" for name, tensor in net.tensors().items()}
        self.nodes: list[Any] = []
        self.constants: dict[str, Any] = {}

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and name its output. An input is such a name, a tensor or an array; ``None`` is left out."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs if each is not None]
        self.nodes.append(self.onnx.helper.make_node(operator, names, [f"{operator}{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, value: Any) -> str:
        name = self.names[value] if isinstance(value, Buffer) else f"constant{len(self.constants)}"
        array = to_numpy(value.value if isinstance(value, Buffer) else value)
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32)
        self.constants[name] = self.onnx.numpy_helper.from_array(array, name)
        return name

    def formula(self, activation: Activation, x: str) -> str:
        node, types = self.node, self.onnx.TensorProto

        def apply(operation: str, a: Any, *others: Any) -> Any:
            match operation:
                case "positive":
                    return a
                case "where":
                    return node("Where", node("Cast", a, to=types.BOOL), *others)
                case "not_equal":
                    return node("Sub", 1.0, apply("equal", a, *others))
                case "expm1":  # in a form that does not cancel near 0
                    return node("Mul", node("Tanh", node("Mul", a, 0.5)), node("Add", node("Exp", a), 1.0))
                case "log1p":
                    near_zero = node("Mul", node("Atanh", node("Div", a, node("Add", a, 2.0))), 2.0)
                    return node("Where", node("Less", node("Abs", a), 0.5), near_zero, node("Log", node("Add", a, 1.0)))
                case "erfc":
                    return node("Sub", 1.0, node("Erf", a))
            y = node(OPERATORS.get(operation, operation.title()), a, *others)
            return node("Cast", y, to=types.FLOAT) if operation.startswith(("greater", "less", "equal")) else y

        (y,) = activation.formula.evaluate(apply, [x], activation.numbers)
        return y if activation.formula.inputs else node("Expand", y, node("Shape", x))

    def add(self, layer: Any, x: str, sample: Array) -> str:
        """The nodes of a layer. ``sample`` is a batch like its input, from which it learns the shapes."""
        node, ndim, layer = self.node, sample.ndim, uncompiled(layer)
        by_channel = (-1, *[1] * (ndim - 2))
        looks_up = any(isinstance(item, layers.Embedding) for item in (layer, *dict(layer.sublayers()).values()))
        if sample.dtype.kind == "i" and not looks_up:
            x, sample = node("Cast", x, to=self.onnx.TensorProto.FLOAT), sample.astype(np.float32)
        if is_elementwise(layer) and type(layer) not in WITH_OPERATORS:
            return self.formula(evaluating.call(Activation, layer), x)
        match layer:
            case layers.Sequential():
                for member in layer:
                    x, sample = self.add(member, x, sample), member(sample)
                return x
            case layers.Frozen():
                return self.add(layer.layer, x, sample)
            case layers.Concat():
                return node("Concat", *(self.add(branch, x, sample) for branch in layer.branches), axis=1)
            case layers.Product():
                return functools.reduce(
                    functools.partial(node, "Mul"), (self.add(b, x, sample) for b in layer.branches)
                )
            case layers.Residual():
                skip = x if layer.shortcut is None else self.add(layer.shortcut, x, sample)
                y = node("Add", self.add(layer.body, x, sample), skip)
                return node("Relu", y) if isinstance(layer, layers.ResNetBlock) else y
            case layers.Conv():
                return node("Conv", x, layer.weight, layer.bias, group=layer.groups, **_window(layer))
            case layers.ConvTranspose():
                options = {"group": layer.groups, "output_padding": layer._spare(layer.window), **_window(layer)}
                return node("ConvTranspose", x, layer.weight, layer.bias, **options)
            case layers.MaxPool():
                return node("MaxPool", x, **_window(layer))
            case layers.AvgPool():
                return node("AveragePool", x, count_include_pad=1, **_window(layer))
            case layers.GlobalAvgPool():
                return node("Flatten", node("GlobalAveragePool", x))
            case layers.Upsample():
                scales = np.array([1.0, 1.0, *require_sizes("scale", layer.scale, ndim - 2)])
                return node("Resize", x, "", scales, mode=layer.mode)
            case layers.Pad(mode="zeros"):
                return node("Pad", x, np.transpose([(0, 0), (0, 0), *layer._sides(ndim - 2)]).ravel())
            case layers.Pad():  # ONNX's own modes stop short of padding that is wider than the image
                for axis, side in enumerate(layer._sides(ndim - 2), 2):
                    x = node("Gather", x, layer._sources(sample, sample.shape[axis], side), axis=axis)
                return x
            case layers.Affine() if ndim == 2:
                return node("Gemm", x, layer.weight, layer.bias, transB=1)
            case layers.Affine():
                y = node("MatMul", x, node("Transpose", layer.weight))
                return node("Add", y, layer.bias) if layer.bias else y
            case layers.Embedding():
                return node("Gather", layer.weight, x)
            case layers.BatchNorm():
                tensors = layer.weight, layer.bias, layer.running_mean, layer.running_var
                return node("BatchNormalization", x, *tensors, epsilon=layer.eps)
            case layers.LayerNorm():
                order = list(range(ndim))
                order[layer.axis], order[-1] = order[-1], order[layer.axis]
                x = node("Transpose", x, perm=order)
                y = node("LayerNormalization", x, layer.weight, layer.bias, epsilon=layer.eps)
                return node("Transpose", y, perm=order)
            case layers.GroupNorm():  # ONNX's own operator for it has changed its meaning, and few runtimes have it
                groups, ones = node("Reshape", x, [0, layer.groups, -1]), np.ones(layer.groups)
                y = node("InstanceNormalization", groups, ones, 0 * ones, epsilon=layer.eps)
                weight, bias = (tensor.value.reshape(by_channel) for tensor in (layer.weight, layer.bias))
                return node("Add", node("Mul", node("Reshape", y, node("Shape", x)), weight), bias)
            case layers.Permute():
                return node("Transpose", x, perm=layer.axes)
            case layers.SiLU():
                return node("Mul", x, node("Sigmoid", x))
            case layers.Scale():
                return node("Mul", x, layer.weight.value.reshape(by_channel))
            case layers.Normalize():
                mean, std = np.reshape(layer.mean, by_channel), np.reshape(layer.std, by_channel)
                return node("Div", node("Sub", x, mean), std)
            case layers.Reshape():
                return node("Reshape", x, [0, *layer(sample).shape[1:]])  # 0 keeps the batch's size
            case layers.LeakyReLU():
                return node("LeakyRelu", x, alpha=layer.slope)
            case layers.SpectralPool():
                rows, columns = layer._kept(sample.shape)[2:]
                return node("Slice", x, [rows.start, 0], [rows.stop, columns.stop], [2, 3])
            case layers.SpectralConv():
                real, imaginary = np.split(layer.weight.value, 2, axis=1)
                weight = np.concatenate([layer.weight.value, np.concatenate([-imaginary, real], axis=1)])
                y = node("Einsum", x, weight, equation="ncuv,fcuv->nfuv")
                return node("Add", y, layer.bias) if layer.bias else y
            case layers.ToSpectrum():
                spectra = layer(sample).shape
                down, across = _fourier_matrices(sample.shape[2:], spectra[2:])
                x = node("Einsum", x, across, equation="nchw,qwv->nqchv")
                return node("Reshape", node("Einsum", x, down, equation="nqchv,pquh->npcuv"), [0, *spectra[1:]])
            case layers.FromSpectrum():
                size = layer(sample).shape[2:]
                down, across = _fourier_matrices(size, sample.shape[2:])
                x = node("Reshape", x, [0, 2, sample.shape[1] // 2, *sample.shape[2:]])
                y = node("Einsum", x, down, equation="npcuv,pquh->nqchv")
                return node("Einsum", y, across * _with_mirror(sample, size[1]), equation="nqchv,qwv->nchw")
        return node(SIMPLE[type(layer).__name__], x)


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
