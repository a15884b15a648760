"""A *plan*: a net as a flat list of operations, and the nodes that do them. All is decided here, and then reused.

Containers vanish. Operation ``i`` reads some *slots* and fills slot ``i + 1``, and the net's input is in slot 0.
"""

import collections
from typing import Any, NamedTuple

import numpy as np

from ..backend import Array, on_gpu
from ..layers.activations import ReLU
from ..layers.base import Layer, checked_forward
from ..layers.branches import Concat, Product, Residual, ResNetBlock
from ..layers.containers import Sequential
from ..layers.convolution import Conv
from ..layers.embedding import Embedding
from ..layers.frozen import Frozen
from ..layers.mode import is_training
from ..layers.normalisation import BatchNorm
from ..layers.pooling import MaxPool
from ..layers.tensors import Buffer, Parameter, Shape, checked_dy
from . import policy
from .formula import FLOAT, NoFormula
from .nodes import Context, Node, Result
from .originals import has_own_methods, is_built_in, is_elementwise, look_again, why_own_code
from .tracing import Activation

Path = tuple[tuple[int | str, Layer], ...]
Spec = tuple[str, Any, Shape]  # an input's device, type and shape
MOST_NODES = 4096  # that a plan remembers, over all shapes


class Operation(NamedTuple):
    layer: Any  # one with branches stands for their joining, unless it runs its own code
    inputs: tuple[int, ...]
    path: Path  # the containers' keys and layers on the way to it, for messages
    frozen: bool
    own_code: str  # why it must run as written, if it must

    def learns(self) -> bool:
        """A join's parameters are in its branches, which come before it."""
        if self.own_code or not is_built_in(self.layer):
            return not self.frozen and bool(self.layer.parameters())
        return not self.frozen and any(isinstance(item, Parameter) for item in vars(self.layer).values())


class Wrapper(Layer):
    """The base of a compiled net. Inside another net, only its ``net`` counts."""

    _unnamed = "net"
    net: Layer


def uncompiled(net: Any) -> Layer:
    """A user's subclass of a compiled net runs its own code, like any other layer of theirs."""
    ours = isinstance(net, Wrapper) and type(net).__module__.startswith(__package__)
    return net.net if ours and not has_own_methods(net) else net


def spec_of(x: Array) -> Spec:
    device = "cpu" if type(x) is np.ndarray else "gpu" if on_gpu(x) else ""
    return (device, x.dtype, x.shape) if device else ("", None, ())


class Plan:
    def __init__(self, net: Layer):
        self.version, self.operations, self.nodes = look_again(), list[Operation](), dict[Any, Node]()
        self.net, self.own_code = net, why_own_code(net)
        self.tapes: dict[Any, Any] = {}  # the CPU's recordings of whole passes
        self.layers: list[Any] = []
        self.watched: list[Any] = []  # their attributes, and the lists among those
        self.output = self._flatten(net, 0, (), False)
        self.kinds, self.copies = list(map(type, self.layers)), [each.copy() for each in self.watched]
        reads = [slot for operation in self.operations for slot in operation.inputs]
        self.readers = collections.Counter([*reads, self.output])

    def is_current(self) -> bool:
        """Whether the net and the plain code are still as they were."""
        if look_again() is not self.version or list(map(type, self.layers)) != self.kinds:
            return False
        try:
            return self.watched == self.copies
        except ValueError:  # an attribute that is an array has been replaced
            return False

    def _flatten(self, given: Any, slot: int, path: Path, frozen: bool) -> int:
        """Add a layer's operations. Returns the slot of its output."""

        def inside(key: int | str, member: Layer, slot: int) -> int:
            return self._flatten(member, slot, (*path, (key, member)), frozen)

        def operation(layer: Layer, *inputs: int) -> int:
            self.operations.append(Operation(layer, inputs, path, frozen, own_code))
            return len(self.operations)

        layer: Any = uncompiled(given)
        own_code = why_own_code(layer)
        for each in (given, layer) if given is not layer else (layer,):
            self.layers.append(each)
            if is_built_in(each) or isinstance(each, Wrapper):
                self.watched += [vars(each), *(item for item in vars(each).values() if type(item) is list)]
        kind = None if own_code else type(layer)
        if kind is Sequential:
            for key, member in zip(layer._keys(), layer.layers):
                slot = inside(key, member, slot)
            return slot
        if kind is Frozen:
            return self._flatten(layer.layer, slot, path, frozen=True)
        if kind in (Concat, Product):
            return operation(layer, *(inside(i, branch, slot) for i, branch in enumerate(layer.branches)))
        if kind in (Residual, ResNetBlock):
            body = inside("body", layer.body, slot)
            slot = operation(layer, body, slot if layer.shortcut is None else inside("shortcut", layer.shortcut, slot))
            return self._flatten(ReLU(), slot, path, frozen) if kind is ResNetBlock else slot
        return operation(layer, slot)

    def first_to_learn(self) -> int:
        return next((i for i, operation in enumerate(self.operations) if operation.learns()), len(self.operations))

    def node(self, position: int, specs: tuple[Spec, ...], allowed: bool, backward: bool = True) -> Node:
        """For the operation there and inputs like these, in the present mode, and if need be for both passes."""
        key = position, specs, allowed, is_training(), backward
        if (node := self.nodes.get(key)) is None:
            operation = self.operations[position]
            why = operation.own_code or ("" if allowed else "compiling is switched off, or the job is small")
            if not why and (why := _why_not_these(operation.layer, specs)):
                return plain_node(operation, why)  # which is not kept, since a layer's tensors can move or be cast
            if len(self.nodes) >= MOST_NODES:
                self.nodes.clear()
            node = self.nodes[key] = plain_node(operation, why) if why else self._chosen(position, specs, backward)
        return node

    def _chosen(self, position: int, specs: tuple[Spec, ...], backward: bool) -> Node:
        operation, (device, dtype, _) = self.operations[position], specs[0]
        layer, backend = operation.layer, policy.backend(device)
        if backend is None:
            return plain_node(operation, "Numba cannot run")
        if why := why_no_formula(layer) if is_elementwise(layer) else "":
            return plain_node(operation, why)
        make = backend.NODES.get(Activation if is_elementwise(layer) else type(layer))
        inference = not (backward or is_training())
        following = self._fusable(position + 1, inference and isinstance(layer, Conv))
        try:
            node = make and make(layer, [shape for *_, shape in specs], following)
        except (ValueError, TypeError):  # the plain layer will say what is wrong
            node = None
        if node is None:
            return plain_node(operation, f"the {device.upper()} has no kernel for it" + " at this shape" * bool(make))
        fused = self.operations[position + 1 : position + node.layers]
        node = node._replace(others=tuple(slot for each in fused for slot in each.inputs if slot <= position))
        if dtype == FLOAT or type(layer) is Embedding:
            return node
        return node._replace(run=lambda context, x, *others: node.run(context, x.astype(FLOAT), *others))

    def _fusable(self, start: int, norm: bool) -> list[Layer]:
        """The layers from there on that an epilogue could do. Each reads the last output, which nothing else reads."""
        layers, kinds = [], (MaxPool, Residual, ResNetBlock, *[BatchNorm] * norm)
        for position, operation in enumerate(self.operations[start : start + 4], start):
            *others, last = sorted(operation.inputs)
            in_line = last == position and self.readers[position] == 1 and all(slot < start for slot in others)
            if not in_line or operation.own_code or operation.frozen != self.operations[start - 1].frozen:
                break
            layer = operation.layer
            if type(layer) not in kinds and (not is_elementwise(layer) or why_no_formula(layer)):
                break
            layers.append(layer)
        return layers


def why_no_formula(layer: Layer) -> str:
    try:
        if vars(layer) or not is_built_in(layer):
            Activation(layer).trace_gradient()
    except NoFormula as error:
        return f"no formula, since {error}"
    return ""


def _why_not_these(layer: Layer, specs: tuple[Spec, ...]) -> str:
    """Kernels take float32. A built-in layer would cast whole numbers to that."""
    casts = len(specs) == 1 and is_built_in(layer)
    for device, dtype, shape in specs:
        if device != specs[0][0] or len(shape) < 1 or 0 in shape:
            return "its input is empty, or is no array"
        if dtype != FLOAT and not (casts and dtype.kind == "i"):
            return f"its input is {dtype}"
    tensors = (spec_of(item.value)[:2] for item in vars(layer).values() if isinstance(item, Buffer))
    return "" if all(each == (specs[0][0], FLOAT) for each in tensors) else "its tensors are not float32 on that device"


def plain_node(operation: Operation, why: str) -> Node:
    layer, kind = operation.layer, None if operation.own_code else type(operation.layer)

    def run(context: Context, *inputs: Array) -> Result:
        context.forbid_tape()  # which cannot repeat plain code
        if kind in (Concat, Product):
            y, cache = layer.join(inputs)
            return Result(y, lambda dy, need_dx: layer.split(checked_dy(dy, y.shape, y), cache))
        if kind in (Residual, ResNetBlock):
            body, shortcut = layer.terms(*inputs)
            y = body + shortcut
            return Result(y, lambda dy, need_dx: [checked_dy(dy, y.shape, y)] * 2)
        y, cache = checked_forward(layer, *inputs)
        return Result(y, lambda dy, need_dx: (layer.backward if need_dx else layer.backward_params)(dy, cache))

    return Node(run, why_plain=why)
