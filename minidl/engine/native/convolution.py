"""A convolution's two programs, by whichever method its plan names. Images are ``(N, H, W, C)``."""

import functools
from typing import Any

from ...backend import Array
from ...layers.tensors import Shape
from ..geometry import Plan
from . import direct, tiled
from .endings import Gradient, Output
from .programs import program


def _method(plan: Plan) -> Any:
    return direct if plan.method == "direct" else tiled


@functools.lru_cache(256)
def prepared_shape(plan: Plan) -> Shape:
    return _method(plan).prepared_shape(plan)


@program
def forward(
    plan: Plan, y: Array, winners: Array | None, x: Array, weight: Array | None, prepared: Array, bias: Array | None
) -> None:
    """Given the ``weight``, it first fills ``prepared`` with it, in the form that the method needs."""
    if weight is not None:
        _method(plan).prepare(plan, prepared, weight)
    _method(plan).forward(plan, Output(plan, y, winners, bias), x, prepared)


@program
def backward(
    plan: Plan,
    dx: Array | None,
    dweight: Array,
    dbias: Array | None,
    dy: Array,
    y: Array | None,
    winners: Array | None,
    *inputs: Array,
) -> None:
    """``inputs`` are ``x``, the weight and its prepared form. It adds to ``dweight`` and ``dbias``."""
    gradient = Gradient(plan, dy, y, winners, dbias)
    _method(plan).backward(plan, gradient, dx, dweight, *inputs)
    gradient.finish()
