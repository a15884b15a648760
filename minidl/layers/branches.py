"""Layers that send their input along several branches, and join what comes out."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ..backend import Array, array_module
from ..validation import as_floats
from .activations import ReLU
from .base import Layer, checked_forward, running
from .layer_list import require_layer
from .tensors import Shape, checked_dy


class Branches(Layer):
    """Give ``x`` to each branch. A subclass says how to ``join`` their outputs, and how to ``split`` the gradient."""

    _unnamed = "branches"
    join: Callable[..., tuple[Array, Any]]  # from the outputs to y and a cache
    split: Callable[..., list[Array]]  # from dy and that cache to each output's gradient

    def __init__(self, *branches: Layer):
        if not branches:
            raise ValueError(f"{type(self).__name__} needs at least one branch")
        self.branches = [require_layer(f"branch {i}", branch) for i, branch in enumerate(branches)]

    def forward(self, x: Array) -> tuple[Array, tuple[Array, Any, list[Any]]]:
        outputs, caches = [], []
        for position, branch in enumerate(self.branches):
            with running(position, branch, x):
                y, cache = checked_forward(branch, x)
            outputs.append(y)
            caches.append(cache)
        y, join_cache = self.join(outputs)
        return y, (y, join_cache, caches)

    def backward(self, dy: Array, cache: tuple[Array, Any, list[Any]]) -> Array:
        y, join_cache, caches = cache
        gradients = []
        for position, part in enumerate(self.split(checked_dy(dy, y.shape, y), join_cache)):
            with running(position, self.branches[position], part):
                gradients.append(self.branches[position].backward(part, caches[position]))
        return summed_gradients(gradients)


class Concat(Branches):
    """Lay the branches' outputs side by side, along the channels."""

    def join(self, outputs: list[Array]) -> tuple[Array, list[int]]:
        """The cache is the channels at which each output starts and ends."""
        outputs = [as_floats(y) for y in outputs]
        if outputs[0].ndim < 2 or len({(y.ndim, len(y), *y.shape[2:]) for y in outputs}) > 1:
            shapes = ", ".join(str(y.shape) for y in outputs)
            raise ValueError(f"the branches' outputs may differ only in their channels, but have shapes {shapes}")
        edges = list(itertools.accumulate((y.shape[1] for y in outputs), initial=0))
        return array_module(outputs[0]).concatenate(outputs, axis=1), edges

    def split(self, dy: Array, edges: list[int]) -> list[Array]:
        return [dy[:, start:end] for start, end in itertools.pairwise(edges)]


class Product(Branches):
    """Multiply the branches' outputs. An axis of size 1 broadcasts, so one gate can serve a whole map."""

    def join(self, outputs: list[Array]) -> tuple[Array, list[Array]]:
        factors = [as_floats(y) for y in outputs]
        self.output_shape([factor.shape for factor in factors])  # which checks them
        return math.prod(factors), factors

    def split(self, dy: Array, factors: list[Array]) -> list[Array]:
        """A factor's gradient is ``dy`` times the others, summed over the axes along which it was broadcast."""
        gradients = []
        for i, factor in enumerate(factors):
            gradient: Array = math.prod(factors[:i] + factors[i + 1 :], start=dy)
            spread = tuple(axis for axis in range(dy.ndim) if factor.shape[axis] != dy.shape[axis])
            gradients.append(gradient.sum(axis=spread, keepdims=True, dtype="float64").astype(factor.dtype))
        return gradients

    def output_shape(self, shapes: Sequence[Shape]) -> Shape:
        sizes = [set(along) - {1} for along in zip(*shapes)]
        if len(set(map(len, shapes))) > 1 or any(len(along) > 1 for along in sizes):
            raise ValueError(
                "the branches' outputs need as many axes, each of one size or of size 1, but have shapes "
                f"{', '.join(map(str, shapes))}. Reshape(-1, 1, 1) lets (N, C) multiply images"
            )
        return tuple(max(along, default=1) for along in sizes)


class Residual(Layer):
    """``y = body(x) + shortcut(x)``. Without a shortcut, ``body(x) + x``."""

    def __init__(self, body: Layer, shortcut: Layer | None = None):
        self.body = require_layer("body", body)
        self.shortcut = None if shortcut is None else require_layer("shortcut", shortcut)

    def forward(self, x: Array) -> tuple[Array, tuple[Any, Any]]:
        with running("body", self.body, x):
            y, body_cache = checked_forward(self.body, x)
        shortcut_cache = None
        if self.shortcut is not None:
            with running("shortcut", self.shortcut, x):
                x, shortcut_cache = checked_forward(self.shortcut, x)
        y, x = self.terms(y, x)
        return y + x, (body_cache, shortcut_cache)

    def backward(self, dy: Array, cache: tuple[Any, Any]) -> Array:
        with running("body", self.body, dy):
            dx = self.body.backward(dy, cache[0])
        if self.shortcut is None:
            return None if dx is None else dx + as_floats(dy).astype(dx.dtype, copy=False)
        with running("shortcut", self.shortcut, dy):
            return summed_gradients([dx, self.shortcut.backward(dy, cache[1])])

    def terms(self, body: Array, shortcut: Array) -> tuple[Array, Array]:
        """The two outputs, checked so that their sum cannot broadcast."""
        body, shortcut = as_floats(body), as_floats(shortcut)
        if body.shape != shortcut.shape:
            raise ValueError(f"the body gives shape {body.shape} but the shortcut gives {shortcut.shape}")
        return body, shortcut


class ResNetBlock(Residual):
    """A ``Residual`` and a ReLU, with torchvision's state names: the body's own, and ``downsample``."""

    def __init__(self, body: Layer, shortcut: Layer | None = None):
        super().__init__(body, shortcut)
        if any(name.split(".")[0] == "downsample" for name in body.tensors()):
            raise ValueError("the body cannot hold a layer called downsample, which is the shortcut's name")

    def forward(self, x: Array) -> tuple[Array, tuple[Any, Any]]:
        summed, cache = super().forward(x)
        y, relu_cache = ReLU().forward(summed)
        return y, (relu_cache, cache)

    def backward(self, dy: Array, cache: tuple[Any, Any]) -> Array:
        return super().backward(ReLU().backward(dy, cache[0]), cache[1])

    def _members(self) -> dict[str, Any]:
        return {{"body": "", "shortcut": "downsample"}.get(name, name): item for name, item in vars(self).items()}


def summed_gradients(gradients: list[Array]) -> Array:
    """Of an input that went several ways. It has none if any of them looked it up."""
    return None if any(dx is None for dx in gradients) else sum(gradients[1:], gradients[0])
