"""``BatchNorm`` and the activation after it: three launches forward, and two back. The plain layer has the maths."""

from collections.abc import Sequence
from typing import Any

from ...backend import Array
from ...layers.mode import is_training
from ...layers.tensors import Shape, checked_dy
from ..nodes import Context, Node, Result, epilogue_of
from .kernels import elementwise, empty, two_sums, values

_STATISTICS = "float32 mean, float32 variance"

_statistics = two_sums(
    "statistics", "float32 x, float64 fraction", _STATISTICS, "x * fraction, x * fraction * x",
    "mean = a.first, variance = a.second < a.first * a.first ? 0 : a.second - a.first * a.first",
)  # fmt: skip

# As BatchNorm.track does it.
_track = elementwise(
    "track", "raw float32 mean, raw float32 variance, float32 unbias, float32 momentum",
    "float32 running_mean, float32 running_var",
    """
    bool finite = true;
    for (int c = 0; c < variance.size(); c++) finite = finite && isfinite(variance[c]);
    if (finite) {
        running_mean += momentum * (mean[i] - running_mean);
        running_var += momentum * (variance[i] * unbias - running_var);
    }
    """,
)  # fmt: skip

_INPUTS = f"float32 x, {_STATISTICS}, float32 eps, float32 weight, float32 bias"
_NORMAL = "((x - mean) / sqrt(variance + eps))"
_DZ = f"FORMULA({_NORMAL} * weight + bias, y, dy).each[0]"

_normalise = elementwise("normalise", _INPUTS, "float32 y", f"y = FORMULA({_NORMAL} * weight + bias).each[0]")

_sums = two_sums(
    "sums", f"{_INPUTS}, float32 y, float32 dy", "float32 dbias, float32 dweight, T bias_grad, U weight_grad",
    f"{_DZ}, {_DZ} * {_NORMAL}", "dbias = a.first, dweight = a.second, bias_grad += a.first, weight_grad += a.second",
)  # fmt: skip

_input_gradient = elementwise(
    "input_gradient", f"{_INPUTS}, float32 y, float32 dy, float32 dbias, float32 dweight, float32 fraction",
    "float32 dx",
    f"dx = ({_DZ} - (fraction > 0 ? (dbias + dweight * {_NORMAL}) * fraction : 0)) * weight / sqrt(variance + eps)",
)  # fmt: skip


def batch_norm(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node:
    epilogue, training, others = epilogue_of(following), is_training(), (0, *range(2, len(shapes[0])))

    def by_channel(*arrays: Array) -> list[Array]:
        return [array.reshape(-1, *[1] * (len(others) - 1)) for array in arrays]

    def run(context: Context, x: Array) -> Result | None:
        owned = layer.weight, layer.bias, layer.running_mean, layer.running_var
        if not (tensors := values(x, *((tensor, (layer.features,)) for tensor in owned))):
            return None
        layer.check_shape(x)
        activation, count, statistics = epilogue.activation(context), x.size // layer.features, tensors[2:]
        if training:
            _statistics(x, 1 / count, *(batch := [empty((layer.features,)) for _ in range(2)]), axis=others)
            _track(*batch, count / (count - 1), layer.momentum, *statistics)
        mean, variance = by_channel(*(batch if training else map(context.kept, statistics)))
        weight, bias = by_channel(*map(context.kept, tensors[:2]))
        inputs = x, mean, variance, layer.eps, weight, bias
        y = _normalise(*inputs, using=(activation.formula, activation.numbers))

        def backward(dy: Array, need_dx: bool) -> Array:
            dy, using = checked_dy(dy, y.shape, y), activation.gradient()
            sums = empty((layer.features,)), empty((layer.features,))
            _sums(*inputs, y, dy, *sums, layer.bias.grad, layer.weight.grad, axis=others, using=using)
            fraction = 1 / count if training else 0.0  # that each value has in the statistics
            return _input_gradient(*inputs, y, dy, *by_channel(*sums), fraction, using=using) if need_dx else None

        return Result(y, backward)

    return Node(run, epilogue.layers)
