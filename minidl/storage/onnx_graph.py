"""An ONNX graph while it is being built, and a formula as its nodes."""

import math
from typing import Any

import numpy as np

from ..backend import to_numpy
from ..engine import Activation, uncompiled
from ..layers.base import Layer
from ..layers.tensors import Buffer

OPERATORS = {  # for the operations of a formula whose names differ
    "subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg", "absolute": "Abs", "power": "Pow",
    "maximum": "Max", "minimum": "Min", "greater_equal": "GreaterOrEqual", "less_equal": "LessOrEqual",
}  # fmt: skip
GIVING_BOOLS = "Greater", "Less", "Equal", "Not"  # how their names start


class FixesSize(ValueError):
    """A layer's nodes would hold a size that should be free."""


class Graph:
    def __init__(self, onnx: Any, net: Layer):
        self.onnx, self.names = onnx, {tensor: f"net.{name}" for name, tensor in net.tensors().items()}
        self.places = {id(uncompiled(layer)): name for name, layer in net.sublayers()}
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

    def as_floats(self, x: Any) -> str:
        return self.node("Cast", x, to=self.onnx.TensorProto.FLOAT)

    def name_output(self, y: str) -> None:
        if not self.nodes or self.nodes[-1].output[0] != y:
            self.node("Identity", y)
        self.nodes[-1].output[0] = "output"

    def formula(self, activation: Activation, x: str) -> str:
        node = self.node

        def is_bool(value: Any) -> bool:
            return isinstance(value, str) and value.startswith(GIVING_BOOLS)

        def number(value: Any) -> Any:
            return self.as_floats(value) if is_bool(value) else value

        def apply(operation: str, a: Any, *others: Any) -> Any:
            if operation == "where":
                return node("Where", a if is_bool(a) else apply("not_equal", a, 0.0), *map(number, others))
            a, *operands = map(number, (a, *others))
            match operation:
                case "positive":
                    return a
                case "not_equal":
                    return node("Not", node("Equal", a, *operands))
                case "expm1":  # in a form that does not cancel near 0
                    return node("Mul", node("Tanh", node("Mul", a, 0.5)), node("Add", node("Exp", a), 1.0))
                case "log1p":
                    near_zero = node("Mul", node("Atanh", node("Div", a, node("Add", a, 2.0))), 2.0)
                    return node("Where", node("Less", node("Abs", a), 0.5), near_zero, node("Log", node("Add", a, 1.0)))
                case "erfc":  # beyond 2, 1 - erf would cancel, and Laplace's continued fraction takes over
                    fraction = a
                    for k in range(12, 0, -1):
                        fraction = node("Add", a, node("Div", k / 2, fraction))
                    bell = node("Exp", node("Mul", node("Mul", a, a), -1.0))
                    tail = node("Div", bell, node("Mul", fraction, math.sqrt(math.pi)))
                    return node("Where", node("Greater", a, 2.0), tail, node("Sub", 1.0, node("Erf", a)))
            return node(OPERATORS.get(operation, operation.title()), a, *operands)

        y = number(activation.formula.evaluate(apply, [x], activation.numbers)[0])
        return y if activation.formula.inputs else node("Expand", y, node("Shape", x))
