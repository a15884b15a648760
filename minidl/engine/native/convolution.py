"""A convolution's programs, by whichever method its plan names."""

import functools
from typing import Any

from ...backend import Array
from ...layers.tensors import Shape
from ..geometry import Plan
from . import depthwise, direct, mixing, planar, unpadded
from .endings import Gradient, Output
from .programs import program


def _method(plan: Plan) -> Any:
    dense = direct if plan.method == "direct" else mixing
    separate = unpadded if unpadded.suits(plan) else depthwise
    return {"filters": dense, "channels": separate, "pixels": planar}[plan.lanes]


def _channels_last(plan: Plan, *images: Array | None) -> list[Array]:
    """Views. Only a planar plan's arrays come as ``(N, C, H, W)``."""
    return [image.transpose(0, 2, 3, 1) if plan.lanes == "pixels" and image is not None else image for image in images]


@functools.lru_cache(256)
def prepared_shape(plan: Plan) -> Shape:
    return _method(plan).prepared_shape(plan)


@program
def prepare(plan: Plan, prepared: Array, weight: Array) -> None:
    _method(plan).prepare(plan, prepared, weight)


@program
def forward(
    plan: Plan, y: Array, winners: Array | None, x: Array, weight: Array | None, prepared: Array, bias: Array | None
) -> None:
    """Given the ``weight``, it first fills ``prepared`` with it, in the form that the method needs."""
    if weight is not None:
        _method(plan).prepare(plan, prepared, weight)
    y, x = _channels_last(plan, y, x)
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
    x: Array,
    weight: Array,
    prepared: Array,
) -> None:
    """It adds to ``dweight`` and ``dbias``. ``y`` is given if a ReLU made it."""
    dx, dy, y, x = _channels_last(plan, dx, dy, y, x)
    gradient = Gradient(plan, dy, y, winners, dbias)
    _method(plan).backward(plan, gradient, dx, dweight, x, weight, prepared)
    gradient.finish()
