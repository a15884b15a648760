"""The GPU's stand-in for ``BatchNorm`` and the ReLU after it: three launches forward, and two back.

The formulas are the plain layer's. ``level`` and ``tilt`` are the sums of ``dy`` and of ``dy`` times the normal input.
"""

from collections.abc import Sequence
from typing import Any

from ...backend import Array
from ...layers.activations import ReLU
from ...layers.mode import is_training
from ...layers.normalisation import BatchNorm
from ...layers.tensors import checked_dy
from ..stand_ins import Done, Purpose, is_next
from .kernels import elementwise, empty, floor_for, two_sums, values

_STATISTICS = "float32 mean, float32 variance"

_statistics = two_sums(
    "statistics", "float32 x, float64 fraction", _STATISTICS,
    "x * fraction, x * fraction * x", "mean = a.first, variance = at_least(a.second - a.first * a.first, 0)",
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

_normalise = elementwise(
    "normalise", f"float32 x, {_STATISTICS}, float32 eps, float32 weight, float32 bias, float32 floor", "float32 y",
    "y = at_least((x - mean) / sqrt(variance + eps) * weight + bias, floor)",
)  # fmt: skip

_GRADIENT = f"float32 dy, float32 y, bool relu, float32 x, {_STATISTICS}, float32 eps"

_slopes = two_sums(
    "slopes", _GRADIENT, "float32 level, float32 tilt, T bias_grad, U weight_grad",
    "gated(dy, y, relu), gated(dy, y, relu) * ((x - mean) / sqrt(variance + eps))",
    "level = a.first, tilt = a.second, bias_grad += a.first, weight_grad += a.second",
)  # fmt: skip

_input_gradient = elementwise(
    "input_gradient", f"{_GRADIENT}, float32 weight, float32 level, float32 tilt, float32 fraction", "float32 dx",
    """
    float deviation = sqrt(variance + eps);
    float drift = fraction > 0 ? (level + tilt * (x - mean) / deviation) * fraction : 0;
    dx = (gated(dy, y, relu) - drift) * weight / deviation;
    """,
)  # fmt: skip


def batch_norm(layer: BatchNorm, x: Array, following: Sequence[Any], purpose: Purpose) -> Done | None:
    owned = layer.weight, layer.bias, layer.running_mean, layer.running_var
    if not (tensors := values(x, *((tensor, (layer.features,)) for tensor in owned))):
        return None
    layer.check_shape(x)
    weight, bias, *statistics = purpose.kept(tensors[0]), *tensors[1:]
    relu, count, others = is_next(following, ReLU), x.size // layer.features, (0, *range(2, x.ndim))
    fraction = 1 / count if is_training() else 0.0  # that each value has in the statistics
    if is_training():
        batch = [empty(bias.shape), empty(bias.shape)]
        _statistics(x, fraction, *batch, axis=others)
        _track(*batch, count / (count - 1), layer.momentum, *statistics)
        statistics = batch
    elif purpose.training:
        statistics = [array.copy() for array in statistics]

    def by_channel(*arrays: Array) -> list[Array]:
        return [array.reshape(-1, *[1] * (x.ndim - 2)) for array in arrays]

    inputs = x, *by_channel(*statistics), layer.eps
    y = _normalise(*inputs, *by_channel(weight, bias), floor_for(relu))

    def backward(dy: Array, need_dx: bool) -> Array:
        gradient, sums = (checked_dy(dy, y.shape, y), y, relu, *inputs), (empty(bias.shape), empty(bias.shape))
        _slopes(*gradient, *sums, layer.bias.grad, layer.weight.grad, axis=others)
        return _input_gradient(*gradient, *by_channel(weight, *sums), fraction) if need_dx else None

    return Done(y, backward, 1 + relu)
