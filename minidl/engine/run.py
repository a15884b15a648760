"""The two loops: a batch's way forward through a plan, and its gradient's way back."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import errors
from ..backend import Array, device_for
from ..layers.frozen import without_learning
from ..layers.mode import evaluating
from . import policy
from .formula import FLOAT, NoFormula
from .nodes import Context, Node, Result
from .plan import Operation, Plan, plain_node, spec_of


class Visit(NamedTuple):
    position: int
    inputs: tuple[int, ...]  # the slots that its node read
    end: int  # and the one that it filled
    backward: Callable[[Array, bool], Any]


def forward(plan: Plan, x: Array, context: Context, allowed: bool) -> Result:
    """Unless kernels are ``allowed``, every node is plain. Either way, inference drops each array once it is read."""
    values, unread, visits, position = {0: x}, dict(plan.readers), [], 0
    first = plan.first_to_learn() if context.backward and context.backward_first else 0  # fit goes back no further
    while position < len(plan.operations):
        operation, own = plan.operations[position], context if position >= first else context._replace(backward=False)
        run = functools.partial(evaluating.call, _run) if operation.frozen else _run
        node, (y, back) = _inside(operation, values[operation.inputs[0]], run, plan, position, own, allowed, values)
        for slot in (inputs := operation.inputs + node.others):
            unread[slot] -= 1
            if not unread[slot]:
                del values[slot]
        if own.backward:
            visits.append(Visit(position, inputs, position + node.layers, back))
        position += node.layers
        values[position], y, back = y, None, None
    return Result(values[plan.output], functools.partial(backward, plan, visits, allowed))


def _run(plan: Plan, position: int, context: Context, allowed: bool, values: dict[int, Array]) -> tuple[Node, Result]:
    inputs = [values[slot] for slot in plan.operations[position].inputs]
    node = plan.node(position, tuple(map(spec_of, inputs)), allowed, context.backward)
    try:
        if result := node.run(context, *inputs, *[values[slot] for slot in node.others]):
            return node, result
    except NoFormula:  # a layer's options have changed what its code does
        plan.nodes.clear()
    node = plain_node(plan.operations[position], "")
    return node, node.run(context, *inputs)  # type: ignore[return-value]


def backward(plan: Plan, visits: list[Visit], allowed: bool, dy: Array, need_dx: bool) -> Array:
    """Without ``need_dx``, it goes back only as far as the first layer that has anything to learn."""
    first, gradients = -1 if need_dx else plan.first_to_learn(), {plan.output: dy}
    for position, inputs, end, back in reversed(visits):
        if position < first:
            break
        operation, dy = plan.operations[position], gradients.pop(end, None)
        wanted, dxs = max(inputs) > first, None
        if dy is not None or end == plan.output:  # a last layer that is a loss may need no dy
            back = functools.partial(without_learning, operation.layer, back) if operation.frozen else back
            dxs = _inside(operation, dy, back, dy, wanted)
            if dxs is None and wanted:
                _check_stop(plan, operation)
        several = dxs is not None and not operation.own_code and type(dxs) is list
        for slot, dx in zip(inputs, dxs if several else [dxs] * len(inputs)):  # type: ignore[arg-type]
            gradients[slot] = _summed(gradients[slot], dx, allowed) if slot in gradients else dx
    return gradients.get(0)


def _inside(operation: Operation, x: Array, function: Callable[..., Any], *arguments: Any) -> Any:
    """As the containers would: on the GPU of ``x``, and with the layer's place in any error."""
    try:
        if type(x) is np.ndarray:
            return function(*arguments)
        with device_for(x):
            return function(*arguments)
    except (ValueError, TypeError) as error:
        for key, layer in reversed(operation.path):
            errors.blame(error, key, layer)
        raise


def _check_stop(plan: Plan, operation: Operation) -> None:
    """A ``backward`` has returned ``None``. That is a mistake if a layer that led up to it has anything to learn."""
    slots = set(operation.inputs)
    for slot in range(max(slots), 0, -1):
        if slot in slots:
            if (earlier := plan.operations[slot - 1]).learns():
                raise errors.no_gradient(operation.layer)
            slots.update(earlier.inputs)


def _summed(a: Array, b: Array, allowed: bool) -> Array:
    """The gradient of a slot that two nodes read. It has none if either looked it up."""
    if a is None or b is None:
        return None
    device, dtype, shape = spec = spec_of(a)
    backend = allowed and (device, dtype) == ("cpu", FLOAT) and 0 not in shape and policy.backend(device)
    if backend and spec == spec_of(b):
        return backend.add(a, b)
    with device_for(a):
        return a + b
