"""The fully connected layer."""

from .. import errors
from ..backend import Array
from ..validation import require_int
from .base import Layer
from .initial import initial
from .tensors import Parameter, checked_dy, checked_inputs


class Affine(Layer):
    """``y = x @ weight.T + bias``, along the last axis."""

    def __init__(self, in_features: int, out_features: int, *, bias: bool = True):
        self.in_features = require_int("in_features", in_features)
        self.out_features = require_int("out_features", out_features)
        self.weight = Parameter(initial((self.out_features, self.in_features), fan_in=in_features))
        self.bias = Parameter(initial((self.out_features,), fan_in=in_features)) if bias else None

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Array]]:
        x, weight, bias = checked_inputs(x, self.weight, self.bias)
        if x.ndim < 2 or x.shape[-1] != self.in_features:
            raise errors.wrong_features(x, self.in_features)
        y = x @ weight.T
        return y if bias is None else y + bias, (x, weight)

    def backward(self, dy: Array, cache: tuple[Array, Array]) -> Array:
        x, weight = cache
        dy = checked_dy(dy, (*x.shape[:-1], self.out_features), x)
        rows = dy.reshape(-1, self.out_features)
        self.weight.grad += rows.T @ x.reshape(-1, self.in_features)
        if self.bias:
            self.bias.grad += rows.sum(axis=0, dtype="float64")  # a long sum in float32 loses digits
        return dy @ weight
