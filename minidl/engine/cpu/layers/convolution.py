"""The nodes of the convolution layers."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from ....backend import Array
from ....layers.tensors import Shape
from ... import outliers
from ...auto import METHODS
from ...geometry import ConvPlan, Grid, conv_shape, grid_of
from ...nodes import Context, Epilogue, Node, Result, epilogue_of
from ...tracing import PASS_THROUGH
from ..arrays import add_gradients, as_given, channels_last, channels_second, gradient_of, laid_out, matching_dy, values
from ..conv import choice, passes
from ..conv.epilogue import Options
from ..kernels.elementwise import peak_of
from ..kernels.formulas import apply_to_all, as_array
from ..kernels.pooling import MOST_TAPS
from ..runtime import memory
from .activations import activated
from .channel_norms import add_column_sums


def convolution(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    asked = next(METHODS[kind] for kind in type(layer).__mro__ if kind in METHODS)
    shape, axes = conv_shape(layer, shapes[0]), slice(2 - len(shapes[0]), None)  # a signal has only the second
    if not shape or not (plan := choice.choose(shape, asked)):
        return None

    def pool_grid(pool: Any) -> Grid | None:
        grid = grid_of(pool, (1, 1, *shape.grid.outputs[axes]))
        return grid if grid and lanes != "pixels" and grid.is_tiled and grid.taps <= MOST_TAPS else None

    lanes = plan.lanes
    epilogue, guarded = epilogue_of(following, pool_grid), asked == "auto" and plan.method != "direct"
    plan = plan._replace(pool=epilogue.pool)
    direct = plan._replace(method="direct", tile=())
    safe_type = outliers.type_for_mixing if shape.groups == 1 and lanes != "pixels" else outliers.transform_type
    expected = (layer.out_channels, shape.channels, *shape.grid.kernel[axes]), (layer.out_channels,)

    def run(context: Context, x: Array) -> Result | None:
        if not (tensors := values(*zip((layer.weight, layer.bias), expected))):
            return None
        x, way = laid_out(x, plan.lanes != "pixels"), plan
        if guarded and (safe := safe_type(x, peak_of(x))) != x.dtype:
            if safe is not None and choice.cost(direct) > 2 * choice.PLAIN_FFT * choice.cost(plan):
                return None  # the plain FFT in float64 is exact enough, and quicker
            way = direct
        return _convolve(layer, way, direct if guarded and way is plan else None, epilogue, context, x, *tensors)

    return Node(run, epilogue.layers, plan.method)


def _convolve(
    layer: Any, plan: ConvPlan, safer: ConvPlan | None, epilogue: Epilogue, context: Context, x: Array, *tensors: Array
) -> Result:
    """The backward pass takes the ``safer`` plan, if there is one, for a ``dy`` with an outlier."""
    weight, bias, last = context.kept(tensors[0]), tensors[1], plan.lanes != "pixels"
    activation = epilogue.activation(context)
    store, prepared_shape = {} if context.prepared is None else context.prepared, passes.prepared_shape(plan)
    key = id(layer), plan.method, plan.lanes, plan.tile, prepared_shape
    prepared = store[key] if key in store else memory.empty(prepared_shape)
    size = (plan.pool or plan.shape.grid).outputs[2 - x.ndim :]
    y = memory.empty((len(x), *size, len(weight)) if last else (len(x), len(weight), *size))
    z = memory.empty(y.shape) if activation.keeps_x and context.backward else None
    winners = memory.empty(y.shape) if plan.pool and context.backward else None
    weights = weight if key not in store or not prepared.size else None, prepared, bias
    options = Options(plan, activation.formula, epilogue.ranks_outputs)
    passes.forward(options, y, z, winners, x, *weights, as_array(activation.numbers))
    store[key] = prepared

    def backward(dy: Array, need_dx: bool) -> Array:
        dy, (formula, numbers) = matching_dy(dy, y, last), gradient_of(activation)
        if formula.is_costly and need_dx:  # once, and not again for each of the two products
            apply_to_all(formula, numbers, dz := memory.empty(y.shape), z, y, dy)
            dy, formula = dz, PASS_THROUGH
        way, ready = plan, prepared
        if safer and outliers.has_outlier_gradient(dy, peak_of(dy)):
            passes.prepare(way := safer, ready := memory.empty(passes.prepared_shape(safer)), weight)
        dx, kept = memory.empty(x.shape) if need_dx else None, (y, z, winners, x, weight, ready, numbers)
        pairs = (layer.weight, weight), (layer.bias, bias)
        add_gradients(lambda *grads: passes.backward(Options(way, formula), dx, *grads, dy, *kept), *pairs)
        return None if dx is None else as_given(dx, last)

    return Result(as_given(y, last), backward)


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
        passes.backward(back, sums, None, None, x, None, None, None, None, weight, None, None)
        y, activation_back = activated(epilogue.activation(context), context, sums, bias)

        def backward(dy: Array, need_dx: bool) -> Array:
            dy, dx = activation_back(matching_dy(dy, y)), memory.empty(x.shape)
            kept = None, None, None, dy, weight, None, None
            add_gradients(lambda dweight: passes.backward(back, None, dweight, None, x, *kept), (layer.weight, weight))
            if bias is not None:
                add_gradients(lambda dbias: add_column_sums(dbias, dy), (layer.bias, bias))
            if not need_dx:
                return None
            prepared = memory.empty(passes.prepared_shape(plan))
            passes.forward(Options(plan), dx, None, None, dy, weight, prepared, None, None)
            return channels_second(dx)

        return Result(channels_second(y), backward)

    return Node(run, epilogue.layers)
