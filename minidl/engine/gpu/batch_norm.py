"""``BatchNorm`` and the activation after it: four launches forward, and three back. The plain layer has the maths."""

from collections.abc import Sequence
from typing import Any

from ...backend import Array
from ...layers.mode import is_training
from ...layers.tensors import Shape, checked_dy
from ..nodes import Context, Node, Result, epilogue_of
from .kernels import channel_sums, elementwise, empty, values

_statistics = channel_sums(
    "statistics", "x", "", "float64 total, float64 squares", "x, double(x) * x", "total = a.first, squares = a.second"
)

# The batch's mean and variance, which the running ones follow as in BatchNorm.track.
_track = elementwise(
    "track", "raw float64 total, raw float64 squares, float64 count, float32 momentum",
    "float32 mean, float32 variance, float32 running_mean, float32 running_var",
    """
    auto spread = [&](int c) { return squares[c] / count - total[c] / count * (total[c] / count); };
    mean = total[i] / count, variance = spread(i) < 0 ? 0 : spread(i);
    bool finite = true;
    for (int c = 0; c < total.size(); c++) finite = finite && isfinite(float(spread(c)));
    if (finite) {
        running_mean += momentum * (mean - running_mean);
        running_var += momentum * (variance * float(count / (count - 1)) - running_var);
    }
    """,
)  # fmt: skip

_INPUTS = "float32 x, float32 mean, float32 variance, float32 weight, float32 bias, float32 eps"
_NORMAL = "((x - mean) / sqrt(variance + eps))"
_DZ = f"FORMULA({_NORMAL} * weight + bias, y, dy).each[0]"

_normalise = elementwise("normalise", _INPUTS, "float32 y", f"y = FORMULA({_NORMAL} * weight + bias).each[0]")

_sums = channel_sums(
    "sums", "x y dy", "mean variance weight bias", "float32 dbias, float32 dweight, T bias_grad, U weight_grad",
    f"{_DZ}, {_DZ} * {_NORMAL}", "dbias = a.first, dweight = a.second, bias_grad += a.first, weight_grad += a.second",
    numbers="float32 eps, ",
)  # fmt: skip

_input_gradient = elementwise(
    "input_gradient", f"{_INPUTS}, float32 y, float32 dy, float32 dbias, float32 dweight, float32 fraction",
    "float32 dx",
    f"dx = ({_DZ} - (fraction > 0 ? (dbias + dweight * {_NORMAL}) * fraction : 0)) * weight / sqrt(variance + eps)",
)  # fmt: skip


def batch_norm(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node:
    epilogue, training = epilogue_of(following), is_training()

    def by_channel(*arrays: Array) -> list[Array]:
        return [array.reshape(-1, *[1] * (len(shapes[0]) - 2)) for array in arrays]

    def run(context: Context, x: Array) -> Result | None:
        owned = layer.weight, layer.bias, layer.running_mean, layer.running_var
        if not (tensors := values(x, *((tensor, (layer.features,)) for tensor in owned))):
            return None
        layer.check_shape(x)
        activation, count, statistics = epilogue.activation(context), x.size // layer.features, tensors[2:]
        if training:
            _statistics(x, *(totals := empty((2, layer.features), "float64")))
            _track(*totals, count, layer.momentum, *(batch := empty((2, layer.features))), *statistics)
        constants = *(batch if training else map(context.kept, statistics)), *map(context.kept, tensors[:2])
        inputs = x, *by_channel(*constants), layer.eps
        y = _normalise(*inputs, using=(activation.formula, activation.numbers))

        def backward(dy: Array, need_dx: bool) -> Array:
            dy, using = checked_dy(dy, y.shape, y), activation.gradient()
            sums = empty((layer.features,)), empty((layer.features,))
            _sums(x, y, dy, *constants, inputs[-1], *sums, layer.bias.grad, layer.weight.grad, using=using)
            fraction = 1 / count if training else 0.0  # that each value has in the statistics
            return _input_gradient(*inputs, y, dy, *by_channel(*sums), fraction, using=using) if need_dx else None

        return Result(y, backward)

    return Node(run, epilogue.layers)
