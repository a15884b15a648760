"""The fully connected layer."""

from ..backend import Array
from ..ops.products import threaded_matmul
from ..validation import whole
from .base import Layer
from .tensors import Parameter, initial, operands, upstream


class Affine(Layer):
    """``y = x @ weight.T + bias``. The products are taken transposed, which keeps the batch innermost in memory."""

    def __init__(self, in_features: int, out_features: int, *, bias: bool = True):
        self.in_features = whole("in_features", in_features)
        self.out_features = whole("out_features", out_features)
        self.weight = Parameter(initial((self.out_features, self.in_features), fan_in=in_features))
        self.bias = Parameter(initial((self.out_features,), fan_in=in_features)) if bias else None

    def forward(self, x: Array) -> tuple[Array, Array]:
        x, weight, bias = operands(x, self.weight, self.bias)
        if x.ndim != 2 or x.shape[1] != self.in_features:
            hint = "; put Flatten() before it" if x.ndim > 2 else ""
            raise ValueError(f"expected input of shape (N, {self.in_features}), got {x.shape}{hint}")
        y = threaded_matmul(weight, x.T).T
        if bias is not None:
            y += bias
        return y, x

    def backward(self, dy: Array, x: Array) -> Array:
        dy = self._add_gradients(dy, x)
        return threaded_matmul(self.weight.value.astype(x.dtype, copy=False).T, dy.T).T

    def backward_params(self, dy: Array, x: Array) -> None:
        self._add_gradients(dy, x)

    def _add_gradients(self, dy: Array, x: Array) -> Array:
        dy = upstream(dy, (len(x), self.out_features), x)
        self.weight.grad += threaded_matmul(dy.T, x)
        if self.bias:
            self.bias.grad += dy.sum(axis=0)
        return dy
