"""A convolution's programs, by whichever method its plan names."""

import functools
from typing import Any

import numpy as np

from ....backend import Array
from ....layers.tensors import Shape
from ...geometry import ConvPlan
from ..kernels.boxes import as_images
from ..runtime.programs import program
from . import depthwise, direct, mixing, planar, unpadded
from .epilogue import Gradient, Options, Output


def _method(plan: ConvPlan) -> Any:
    dense = direct if plan.method == "direct" else mixing
    separate = unpadded if unpadded.supports(plan) else depthwise
    return {"filters": dense, "channels": separate, "pixels": planar}[plan.lanes]


def _images(plan: ConvPlan, *arrays: Array | None) -> list[Array]:
    """Views, ``(N, H, W, C)``. Only a planar plan's arrays do not come with the channels last."""
    return as_images(*(np.moveaxis(a, 1, -1) if plan.lanes == "pixels" and a is not None else a for a in arrays))


@functools.lru_cache(256)
def prepared_shape(plan: ConvPlan) -> Shape:
    return _method(plan).prepared_shape(plan)


@program
def prepare(plan: ConvPlan, prepared: Array, weight: Array) -> None:
    """Put the weight in the form that the method needs."""
    if prepared.size:
        _method(plan).prepare(plan, prepared, *as_images(weight, axis=2))


@program
def forward(options: Options, weight: Array, prepared: Array, y: Array, z: Array, winners: Array, *rest: Array) -> None:
    """Given the ``weight``, it first prepares it; unless ``prepared`` is empty, as a plan may ask."""
    plan, (x, bias, numbers, other, *statistics) = options.plan, rest
    if not prepared.size:
        (prepared,) = as_images(weight, axis=2)
    elif weight is not None:
        _method(plan).prepare(plan, prepared, *as_images(weight, axis=2))
    y, z, winners, x, other = _images(plan, y, z, winners, x, other)
    output = Output(options, y, z, winners, bias, numbers)
    if statistics:
        output.normalise(options.eps, statistics, other)
    _method(plan).forward(plan, output, x, prepared)


@program
def backward(options: Options, weight: Array, prepared: Array, dx: Array, dweight: Array, *rest: Array) -> None:
    plan, (dbias, dy, y, z, winners, x, numbers) = options.plan, rest
    dx, dy, y, z, winners, x = _images(plan, dx, dy, y, z, winners, x)
    dweight, weight = as_images(dweight, weight, axis=2)
    gradient = Gradient(options, z, y, dy, winners, dbias, numbers)
    _method(plan).backward(plan, gradient, dx, dweight, x, weight, prepared)
    gradient.finish()
