"""The nodes of the convolution layers."""

import functools
import operator
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from ....backend import Array
from ....layers.normalisation import BatchNorm
from ....layers.tensors import Shape
from ... import outliers
from ...auto import METHODS
from ...formula import FLOAT, Formula
from ...geometry import ConvPlan, Grid, conv_shape, grid_of
from ...nodes import Context, Node, Result, epilogue_of
from ...tracing import PASS_THROUGH, TIMES_SLOPE
from ..arrays import (
    add_gradients,
    as_given,
    channels_last,
    channels_second,
    gradient_of,
    is_like,
    laid_out,
    matching_dy,
    values,
)
from ..conv import choice, passes
from ..conv.epilogue import Options
from ..kernels.elementwise import peak_of
from ..kernels.formulas import apply_to_all, as_array
from ..kernels.pooling import MOST_TAPS
from ..runtime import memory
from ..runtime.tape import live
from .activations import activated
from .channel_norms import add_column_sums, batch_norm_values


def convolution(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    asked = next(METHODS[kind] for kind in type(layer).__mro__ if kind in METHODS)
    if not (shape := conv_shape(layer, shapes[0])) or not (plan := choice.choose(shape, asked)):
        return None
    work = Convolution(layer, plan, slice(2 - len(shapes[0]), None), following, asked == "auto")
    return Node(work.run, work.epilogue.layers, plan.method)


class Convolution:
    """If it is ``guarded``, a batch with an outlier takes the direct method. An image has both ``axes``."""

    def __init__(self, layer: Any, plan: ConvPlan, axes: slice, following: Sequence[Any], auto: bool):
        def pool_grid(pool: Any) -> Grid | None:
            grid = grid_of(pool, (1, 1, *shape.grid.outputs[axes]))
            return grid if grid and self.last and grid.is_tiled and grid.taps <= MOST_TAPS else None

        self.layer, self.last, shape = layer, plan.lanes != "pixels", plan.shape
        self.filters = shape.groups * shape.filters
        self.epilogue = epilogue_of(following, pool_grid, (BatchNorm,) if self.last else ())
        self.plan = plan._replace(pool=self.epilogue.pool)
        self.direct, self.guarded = self.plan._replace(method="direct", tile=()), auto and plan.method != "direct"
        self.has_quicker_way = choice.cost(self.direct) > 2 * choice.PLAIN_FFT * choice.cost(plan)  # FFTs in float64
        self.call = live if self.guarded and not self.has_quicker_way else operator.call
        safe_type = outliers.type_for_mixing if shape.groups == 1 and self.last else outliers.transform_type
        self.safe_type = functools.partial(safe_type, signal=axes.start == -1)
        self.shapes = (self.filters, shape.channels, *shape.grid.kernel[axes]), (self.filters,)
        self.size, self.prepared_shape = (self.plan.pool or shape.grid).outputs[axes], passes.prepared_shape(self.plan)

    def run(self, context: Context, x: Array, other: Array = None, *, layer: Any = None) -> Result | None:
        """The tensors may come from another ``layer``."""
        layer, last, (_, _, ranks_outputs, norm, adds) = layer or self.layer, self.last, self.epilogue
        tensors, statistics = values(*zip((layer.weight, layer.bias), self.shapes)), norm and batch_norm_values(norm)
        if not tensors or (norm and not (statistics and norm.features == self.filters)):
            return None
        if adds and not is_like(other, (len(x), self.filters, *self.size)):
            return None
        if self.guarded and self.has_quicker_way:  # some batches may go to the plain layer
            context.forbid_tape()
        x, weight, bias = laid_out(x, last), context.kept(tensors[0]), tensors[1]
        activation, prepared = self.epilogue.activation(context), self._prepared(weight, context.prepared)
        y = memory.empty((len(x), *self.size, len(weight)) if last else (len(x), len(weight), *self.size))
        z = memory.empty(y.shape) if activation.keeps_x and context.backward else None
        winners = memory.empty(y.shape) if self.plan.pool and context.backward else None
        sloped = activation.with_slope() if z is not None and not self.plan.pool else None
        formula, numbers = sloped or (activation.formula, activation.numbers)
        options = Options(self.plan, formula, ranks_outputs, norm.eps if norm else 0)
        forward = functools.partial(self._forward, options, context.prepared is not None and prepared.size > 0)
        after = bias, as_array(numbers), channels_last(other) if adds else None, *(statistics or ())
        if not self.call(forward, weight, prepared, y, z, winners, x, *after):
            return None

        def backward(dy: Array, need_dx: bool) -> Array:
            dy, (formula, numbers) = (
                matching_dy(dy, y, last),
                (TIMES_SLOPE, None) if sloped else gradient_of(activation),
            )
            if formula.is_costly and need_dx:  # once, and not again for each of the two products
                apply_to_all(formula, numbers, dz := memory.empty(y.shape), z, y, dy)
                dy, formula = dz, PASS_THROUGH
            dx, both = memory.empty(x.shape) if need_dx else None, functools.partial(self._backward, formula)
            kept, pairs = (dy, y, z, winners, x, numbers), ((layer.weight, weight), (layer.bias, bias))
            add_gradients(lambda *grads: self.call(both, weight, prepared, dx, *grads, *kept), *pairs)
            return None if dx is None else as_given(dx, last)

        return Result(as_given(y, last), backward)

    def _prepared(self, weight: Array, store: dict[Any, Any] | None) -> Array:
        """Room for the weight in the kernels' form. With a ``store``, it is filled, once."""
        if store is None:
            return memory.empty(self.prepared_shape)
        if (key := (self.layer, *self.plan[1:4], self.prepared_shape)) not in store:
            store[key] = _prepare(self.plan, weight)
        return store[key]

    def _forward(self, options: Options, is_ready: bool, weight: Array, prepared: Array, *arrays: Array) -> bool:
        """Returns whether it has done the work."""
        if self.guarded and (safe := self.safe_type(arrays[3], peak_of(arrays[3]))) != FLOAT:
            if safe is not None and self.has_quicker_way:
                return False
            passes.prepare(self.plan, prepared, weight)  # for the backward pass
            options, is_ready = options._replace(plan=self.direct), False
            prepared = memory.empty(passes.prepared_shape(self.direct))
        passes.forward(options, None if is_ready else weight, prepared, *arrays)
        return True

    def _backward(self, formula: Formula, weight: Array, prepared: Array, *arrays: Array) -> None:
        if self.guarded and outliers.has_outlier_gradient(arrays[3], peak_of(arrays[3])):
            return passes.backward(Options(self.direct, formula), weight, _prepare(self.direct, weight), *arrays)
        passes.backward(Options(self.plan, formula), weight, prepared, *arrays)


def _prepare(plan: ConvPlan, weight: Array) -> Array:
    passes.prepare(plan, prepared := memory.empty(passes.prepared_shape(plan)), weight)
    return prepared


def transposed_convolution(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    """The direct method's passes for the convolution that goes the other way, each in the other's place."""
    y_shape, mirror = layer.output_shape(shapes[0], window := layer.window), SimpleNamespace(**vars(layer))
    vars(mirror).update(window=window, in_channels=layer.out_channels, out_channels=layer.in_channels)
    if not (shape := conv_shape(mirror, y_shape)):
        return None
    plan, epilogue = ConvPlan(shape, "direct", "filters"), epilogue_of(following)
    back, expected = Options(plan, PASS_THROUGH), (layer.weight_shape(window), (layer.out_channels,))

    def run(context: Context, x: Array) -> Result | None:
        if not (tensors := values(*zip((layer.weight, layer.bias), expected))):
            return None
        weight, bias, x = context.kept(tensors[0]), tensors[1], channels_last(x)
        sums = memory.empty((len(x), *y_shape[2:], y_shape[1]))
        passes.backward(back, weight, None, sums, None, None, x, None, None, None, None, None)
        y, activation_back = activated(epilogue.activation(context), context, sums, bias)

        def backward(dy: Array, need_dx: bool) -> Array:
            dy, dx = activation_back(matching_dy(dy, y)), memory.empty(x.shape)
            kept = None, x, None, None, None, dy, None
            add_gradients(
                lambda dweight: passes.backward(back, weight, None, None, dweight, *kept), (layer.weight, weight)
            )
            if bias is not None:
                add_gradients(lambda dbias: add_column_sums(dbias, dy), (layer.bias, bias))
            if not need_dx:
                return None
            prepared = memory.empty(passes.prepared_shape(plan))
            passes.forward(Options(plan), weight, prepared, dx, None, None, dy, None, None, None)
            return channels_second(dx)

        return Result(channels_second(y), backward)

    return Node(run, epilogue.layers)
