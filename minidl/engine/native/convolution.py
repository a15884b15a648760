"""A convolution's programs, by whichever method its plan names."""

import functools
from typing import Any

import numpy as np

from ...backend import Array
from ...layers.tensors import Shape
from ..geometry import Plan
from . import depthwise, direct, mixing, planar, unpadded
from .boxes import as_images
from .endings import Gradient, Output
from .programs import program


def _method(plan: Plan) -> Any:
    dense = direct if plan.method == "direct" else mixing
    separate = unpadded if unpadded.suits(plan) else depthwise
    return {"filters": dense, "channels": separate, "pixels": planar}[plan.lanes]


def _images(plan: Plan, *arrays: Array | None) -> list[Array]:
    """Views, ``(N, H, W, C)``. Only a planar plan's arrays do not come with the channels last."""
    return as_images(*(np.moveaxis(a, 1, -1) if plan.lanes == "pixels" and a is not None else a for a in arrays))


@functools.lru_cache(256)
def prepared_shape(plan: Plan) -> Shape:
    return _method(plan).prepared_shape(plan)


@program
def prepare(plan: Plan, prepared: Array, weight: Array) -> None:
    """Put the weight in the form that the method needs."""
    if prepared.size:
        _method(plan).prepare(plan, prepared, *as_images(weight, axis=2))


@program
def forward(plan: Plan, y: Array, winners: Array, x: Array, weight: Array | None, prepared: Array, bias: Array) -> None:
    """Given the ``weight``, it first prepares it; unless ``prepared`` is empty, as a plan may ask."""
    if not prepared.size:
        (prepared,) = as_images(weight, axis=2)
    elif weight is not None:
        _method(plan).prepare(plan, prepared, *as_images(weight, axis=2))
    y, winners, x = _images(plan, y, winners, x)
    _method(plan).forward(plan, Output(plan, y, winners, bias), x, prepared)


@program
def backward(
    plan: Plan, dx: Array, dweight: Array, dbias: Array, dy: Array, y: Array, winners: Array, *inputs: Array
) -> None:
    """``inputs`` are ``x``, the weight and its prepared form. ``y`` is given if a ReLU made it."""
    x, weight, prepared = inputs
    (dx, dy, y, winners, x), (dweight, weight) = (
        _images(plan, dx, dy, y, winners, x),
        as_images(dweight, weight, axis=2),
    )
    gradient = Gradient(plan, dy, y, winners, dbias)
    _method(plan).backward(plan, gradient, dx, dweight, x, weight, prepared)
    gradient.finish()
