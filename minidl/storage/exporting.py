"""``export_onnx``: a net in eval mode, as a file of ONNX's standard operators."""

import itertools
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..backend import Array
from ..classes import output_names
from ..engine import Activation, NoFormula, is_elementwise, is_original, switched_off, uncompiled
from ..layers.base import Layer
from ..layers.mode import evaluating
from ..layers.tracing import duplicate
from ..validation import require_int
from .architecture import BUILT_IN
from .files import PathLike, as_json, write_bytes
from .onnx_graph import FixesSize, Graph
from .onnx_layers import add_layer

OPSET, IR_VERSION = 17, 8  # the first with LayerNormalization
MOST_BYTES = 2**31 - 2**24  # of weights, since an ONNX file holds at most 2 GiB
TRIAL_SIZES, MOST_TRIAL_VALUES = (32, 256, 2048, 16384), 1 << 22  # for a free axis; and for all of those together


def export_onnx(net: Layer, path: PathLike, *, input_shape: Sequence[int | None] | None = None) -> None:
    """Write ``net`` in float32, atomically. ``input_shape`` defaults to the net's own, and ``None`` is a free axis."""
    try:
        import onnx
    except ImportError as error:
        raise ImportError('export_onnx needs onnx: in the minidl folder run pip install ".[onnx]"') from error
    _check(net := uncompiled(net))
    if not isinstance(shape := net.input_shape if input_shape is None else input_shape, Sequence):
        raise ValueError("the net does not say what samples it takes: give input_shape, such as (1, 28, 28)")
    with switched_off():
        graph, ends = _graph(onnx, duplicate(net).to("cpu").astype("float32"), shape)
    helper = onnx.helper
    inputs, outputs = (
        [helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(samples[0].dtype), _axes(name, samples))]
        for name, samples in zip(("input", "output"), ends)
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


def _graph(onnx: Any, net: Layer, shape: Sequence[int | None]) -> tuple[Graph, tuple[list[Array], list[Array]]]:
    """Also gives the blank samples that went in, and what came out. Each is tried until the net takes them."""
    failure: Exception | None = None
    for dtype, shapes in itertools.product((np.float32, np.int64), _trial_shapes(shape)):
        graph, samples = Graph(onnx, net), [np.zeros(each, dtype) for each in shapes]
        try:
            y, outputs = add_layer(graph, net, "input", samples)
        except FixesSize:
            raise
        except (ValueError, TypeError, IndexError) as error:  # the last two if the net looks its input up
            failure = error if isinstance(error, ValueError) or failure is None else failure
        else:
            graph.name_output(y)
            return graph, (samples, outputs)
    assert failure
    failure.add_note(f"input_shape is {shape}, which must be one sample's, with no axis for the batch")
    raise failure


def _trial_shapes(shape: Sequence[int | None]) -> Iterator[list[tuple[int, ...]]]:
    """With free axes, two shapes at a time, which show what else varies. Some nets want an odd size."""
    given = [None if size is None else require_int("each size in input_shape", size) for size in shape]
    if None not in given:
        yield [(1, *filter(None, given))]
    for size, odd in itertools.product(TRIAL_SIZES if None in given else (), (0, 1)):
        if size == TRIAL_SIZES[0] or math.pow(2 * size, given.count(None)) <= MOST_TRIAL_VALUES:
            yield [(1, *(each or times * size + odd for each in given)) for times in (1, 2)]


def _axes(name: str, samples: list[Array]) -> list[int | str]:
    sizes = enumerate(zip(samples[0].shape[1:], samples[-1].shape[1:]), 1)
    return ["N", *(first if first == second else f"{name}_{axis}" for axis, (first, second) in sizes)]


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
