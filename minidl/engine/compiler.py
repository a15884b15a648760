"""``compile``: a net that runs by a plan."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import errors
from ..backend import Array
from ..layers import Layer, Sequential
from ..layers.mode import evaluating
from . import policy, run
from .nodes import Context, Result, as_cache, checked_cache
from .originals import has_own_methods
from .plan import Plan, Wrapper, spec_of, uncompiled
from .summary import summary


def compile(net: Layer) -> "Compiled":
    """A layer that computes what ``net`` does, sooner, with the same parameters and buffers. ``net`` is untouched."""
    if not isinstance(net, Layer):
        raise TypeError(f"compile needs a Layer, got a {type(net).__name__}")
    return Compiled(uncompiled(net))


def _of_the_net(name: str) -> Any:
    return property(lambda self: getattr(self.net, name), lambda self, value: setattr(self.net, name, value))


class Compiled(Wrapper):
    """It makes a new plan whenever ``net`` has changed."""

    __slots__ = ("_plan",)  # which is then neither copied nor searched for arrays
    classes, input_shape, notes = map(_of_the_net, ("classes", "input_shape", "notes"))
    _context = Context()

    def __init__(self, net: Layer):
        self.net = net

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def forward(self, x: Array) -> tuple[Array, Any]:
        return as_cache(self._run(self._current_plan(), x, self._context), self.net)

    def backward(self, dy: Array, cache: Any) -> Array:
        return checked_cache(cache, self.net)(dy, True)

    def backward_params(self, dy: Array, cache: Any) -> None:
        if getattr(self.backward, "__func__", None) is not _BACKWARD:  # somebody's own must not be skipped
            return super().backward_params(dy, cache)
        checked_cache(cache, self.net)(dy, False)

    def __call__(self, x: Array) -> Array:
        if has_own_methods(self):
            return super().__call__(x)
        if (plan := self._current_plan()).own_code:
            return self.net(x)  # which may have a __call__ of its own
        return evaluating.call(self._run, plan, x, self._context._replace(backward=False)).y

    def _current_plan(self) -> Plan:
        plan = getattr(self, "_plan", None)
        if plan is None or plan.net is not self.net or not plan.is_current():
            plan = self._plan = Plan(self.net)
        return plan

    def _run(self, plan: Plan, x: Array, context: Context) -> Result:
        guards_pixels = isinstance(self.net, Sequential) and not plan.own_code  # as its own forward would
        if guards_pixels and getattr(x, "dtype", None) == "uint8" and self.net.tensors():
            raise errors.raw_pixels(x)
        allowed, at_once = self._allows(x), context.backward_first or not context.backward
        can_tape = type(x) is np.ndarray and (x.dtype == np.float32 or x.dtype.kind == "i") and not plan.own_code
        if allowed and at_once and can_tape and (cpu := policy.backend("cpu")):
            return cpu.forward(plan, x, context)
        return run.forward(plan, x, context, allowed)

    def _allows(self, x: Array) -> bool:
        return not policy.is_off()

    def __getitem__(self, index: int | str | slice) -> Layer:
        """The net's own layers, which are plain."""
        return self.net[index]  # type: ignore[index]

    def __setitem__(self, index: int | str, layer: Layer) -> None:
        self.net[index] = layer  # type: ignore[index]

    def summary(self, input_shape: Sequence[int], *, batch_size: int = 64) -> str:
        """The net's table. Its last column is the plan: what runs in the engine, and why the rest runs plain."""
        return summary(self.net, input_shape, batch_size)

    def __repr__(self) -> str:
        return f"compile({self.net!r})"


_BACKWARD = Compiled.backward


class InJob(Compiled):
    """For ``fit``, ``evaluate`` and ``predict``, which leave a small job to the plain layers.

    In ``fit``, each ``backward`` comes before the next update. In the others the weights never change, so over
    ``several`` batches they are prepared only once.
    """

    def __init__(self, net: Layer, several: bool = False):
        self.net, self._context = uncompiled(net), Context(prepared={} if several else None, backward_first=True)

    def _allows(self, x: Array) -> bool:
        return policy.allows(spec_of(x)[0])


_plans: weakref.WeakKeyDictionary[Layer, Plan] = weakref.WeakKeyDictionary()


def for_inference(net: Layer, several: bool) -> InJob:
    """A ``Sequential`` keeps its plan from call to call. That is the plan of a twin, so that the net can be freed."""
    if type(net := uncompiled(net)) is not Sequential or has_own_methods(net):
        return InJob(net, several)
    if (plan := _plans.get(net)) is None or vars(plan.net) is not vars(net) or not plan.is_current():
        twin = object.__new__(Sequential)
        twin.__dict__ = vars(net)
        plan = _plans[net] = Plan(twin)
        if any(operation.own_code for operation in plan.operations):  # which may refer to the net, and so keep it
            _plans.pop(net, None)
    model = InJob(net if plan.own_code else plan.net, several)
    model._plan = plan
    return model
