"""A table of learnt rows."""

import math

from ..backend import Array, array_module, on_gpu
from ..validation import as_numbers, require_int
from .base import Layer
from .initial import initial
from .mode import is_training
from .tensors import Parameter, checked_dy, checked_x


class Embedding(Layer):
    """``y = weight[x]``: whole numbers in, rows out. Its input has no gradient, so ``backward`` returns ``None``."""

    def __init__(self, count: int, features: int):
        self.count, self.features = require_int("count", count), require_int("features", features)
        self.weight = Parameter(initial((self.count, self.features), normal=True))

    def forward(self, x: Array) -> tuple[Array, Array]:
        x, xp = as_numbers(x), array_module(x)
        if x.dtype.kind not in "iu":
            raise TypeError(
                f"expected whole numbers, got {x.dtype}: pass x.astype(int), with no other layer before this one"
            )
        x = x.astype("int64", copy=False)
        checked_x(x, self.weight)
        weight, known = self.weight.value, (x >= 0) & (x < self.count)
        if on_gpu(x) and is_training():  # looking would make the GPU wait, so a wrong number gives NaN, which stops fit
            return xp.where(known[..., None], weight[x], math.nan), x
        if not known.all():
            raise ValueError(f"expected numbers from 0 to {self.count - 1}, got {x[~known][0]}")
        return weight[x], x

    def backward(self, dy: Array, x: Array) -> None:
        """``grad[x] += dy`` would count a number that appears twice only once."""
        xp, dy = array_module(x), checked_dy(dy, (*x.shape, self.features), self.weight.grad)
        rows, places = (slice(None), x) if on_gpu(x) else xp.unique(x, return_inverse=True)  # for which a GPU waits
        sums = xp.zeros(self.weight.grad[rows].shape, "float64")
        xp.add.at(sums, places.reshape(x.shape), dy.astype("float64"))
        self.weight.grad[rows] += sums
