"""Layers that multiply each channel of ``(N, C, ...)`` by a number of its own."""

import math
from collections.abc import Iterable, Sequence

from ..backend import Array, array_module
from ..errors import raw_pixels, require_channels
from ..validation import as_floats, as_numbers, require_float, require_int
from .base import Layer
from .initial import initial
from .tensors import Parameter, checked_dy, checked_inputs


class Scale(Layer):
    """``y = weight * x``, with one learnt weight for each channel."""

    def __init__(self, features: int, *, start: float = 1):
        self.features, self.start = require_int("features", features), require_float("start", start, low=-math.inf)
        self.weight = Parameter(initial((self.features,), fill=self.start))

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Array]]:
        x, weight = checked_inputs(x, self.weight)
        require_channels(x, self.features)
        weight = weight.reshape(-1, *[1] * (x.ndim - 2))
        return x * weight, (x, weight)

    def backward(self, dy: Array, cache: tuple[Array, Array]) -> Array:
        x, weight = cache
        dy = checked_dy(dy, x.shape, x)
        self.weight.grad += (dy * x).sum(axis=(0, *range(2, x.ndim)), dtype="float64")
        return dy * weight


class Normalize(Layer):
    """``y = (x - mean) / std``, with fixed numbers for each channel. As a first layer, it is saved with the net."""

    def __init__(self, mean: Sequence[float], std: Sequence[float]):
        if not (isinstance(mean, Iterable) and isinstance(std, Iterable)):
            raise TypeError(f"mean and std must be lists, with a number for each channel, got {mean!r} and {std!r}")
        self.mean = tuple(require_float("each of mean", value, low=-math.inf) for value in mean)
        self.std = tuple(require_float("each of std", value, low=1e-30) for value in std)
        if not 0 < len(self.mean) == len(self.std):
            raise ValueError(f"mean and std need one number for each channel, got {self.mean} and {self.std}")

    def forward(self, x: Array) -> tuple[Array, Array]:
        if (x := as_numbers(x)).dtype == "uint8":
            raise raw_pixels(x)
        x = as_floats(x)
        require_channels(x, len(self.mean))
        channels = [(x[:, c] - mean) / std for c, (mean, std) in enumerate(zip(self.mean, self.std))]
        y = array_module(x).stack(channels, axis=1)
        return y, y

    def backward(self, dy: Array, y: Array) -> Array:
        dy = checked_dy(dy, y.shape, y)
        return array_module(y).stack([dy[:, c] / std for c, std in enumerate(self.std)], axis=1)
