"""A plan as a table. One blank sample goes through the plain layers, which gives every real shape."""

import collections
from collections.abc import Iterator, Sequence

from ..backend import Array
from ..layers import Conv, FFTConv, Layer, Sequential
from ..layers.description import table
from ..layers.mode import evaluating
from ..layers.tracing import Visit, trace_sample
from . import policy
from .auto import AutoConv
from .nodes import Node
from .originals import is_elementwise
from .plan import Plan, Spec, Wrapper, spec_of

INSIDE = "it is inside a layer that runs its own code, which could hold dl.compile(body)"
PLAIN_METHODS = {Conv: "im2col", FFTConv: "fft"}


def summary(net: Layer, input_shape: Sequence[int], batch_size: int) -> str:
    with policy.switched_off():
        net, visits = trace_sample(net, input_shape)
    labels: dict[int, str] = {}
    for root in visits[-1], *(visit for visit in reversed(visits) if isinstance(visit.layer, Wrapper)):
        inside = [visit for visit in visits if id(visit) not in labels]
        for visit, node, fused in _nodes(root, inside, batch_size):
            labels[id(visit)] = _label(visit, node, fused, batch_size)

    def label(visit: Visit) -> str:
        if type(visit.layer) is Sequential:  # an empty one, which has no operation
            return ""
        if id(visit) in labels:
            return labels[id(visit)]
        for holder in (each for each in visits if is_elementwise(each.layer) and id(each) in labels):
            if any(visit.layer is member for _, member in holder.layer.sublayers()):
                return labels[id(holder)]  # its code is part of that layer's formula
        return _label(visit, Node(print, why_plain=INSIDE), False, batch_size)

    return table(net, visits, label)


def _nodes(root: Visit, visits: list[Visit], batch_size: int) -> Iterator[tuple[Visit, Node, bool]]:
    """Each visit that the plan of the ``root`` covers, its node, and whether that is an earlier layer's."""

    def spec(x: Array) -> Spec:
        device, dtype, shape = spec_of(x)
        return device, dtype, (batch_size, *shape[1:])

    plan, waiting = Plan(root.layer), collections.defaultdict(list)
    for visit in reversed(visits):
        waiting[id(visit.layer)].append(visit)
    specs, left = [spec(root.x)], 0
    for position, operation in enumerate(plan.operations):
        if not (fused := left > 0):
            case = position, tuple(specs[slot] for slot in operation.inputs), not policy.is_off()
            node = evaluating.call(plan.node, *case) if operation.frozen else plan.node(*case)
            left = node.layers
        left -= 1
        own = waiting[id(operation.layer)]
        if own:
            yield own[-1], node, fused
        specs.append(spec(own.pop().y) if own else specs[operation.inputs[0]])


def _label(visit: Visit, node: Node, fused: bool, batch_size: int) -> str:
    layer = visit.layer
    if node.why_plain and isinstance(layer, AutoConv):
        node = layer.node_for(visit.x, batch_size) or node
    if not node.why_plain:
        return "engine" + (", fused" if fused else f", {node.method}" * bool(node.method))
    method = layer.method_for(visit.x, batch_size) if isinstance(layer, AutoConv) else PLAIN_METHODS.get(type(layer))
    return f"plain, {method}: {node.why_plain}" if method else f"plain: {node.why_plain}"
