"""Augment a batch so that a target that is a picture moves with its input."""

import contextvars
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..backend import Array, array_module, to_numpy
from ..data.augment import Motion, motions
from ..data.dataset import Dataset
from ..data.keys import needs_two_arguments


class Augmenter:
    """Calls ``augment(x, y)``; or ``augment(x)``, and repeats on the target what any ``RandomAffine`` did meanwhile."""

    def __init__(self, augment: Callable[..., Any], train: Dataset):
        self.augment, self.train, self.paired = augment, train, needs_two_arguments(augment)
        x, y = train.take(slice(1))
        sizes = [(math.prod(x.shape[axis:]),) for axis in (1, 2)] if x.ndim == 4 and y is not None else []
        self.maybe_flat = bool(sizes) and y.shape[1:] in sizes and y.shape[1] != len(train.classes or ())

    def __call__(self, x: Array, y: Array) -> tuple[Array, Array]:
        if self.paired:
            pair = self.augment(x, y)
            if not (isinstance(pair, tuple) and len(pair) == 2):
                raise TypeError(f"augment(x, y) must return (x, y), got a {type(pair).__name__}")
            return pair
        if y.ndim < 3 and not self.maybe_flat:
            return self._one_argument(x), y
        made: list[Motion] = []
        context = contextvars.copy_context()
        context.run(motions.set, made)
        changed, moved = context.run(self._one_argument, x.copy()), y
        for motion in made:
            if self.maybe_flat and (motion.same_view or self._is_the_input):
                moved = moved.reshape(len(y), -1, *x.shape[2:])
            moved = motion.apply_to_targets(moved).reshape(y.shape)
        if made and changed.shape == x.shape:  # augment may have kept some samples as they were
            kept = (changed == x).reshape(len(x), -1).all(axis=1)
            moved = array_module(y).where(kept.reshape(-1, *[1] * (y.ndim - 1)), y, moved)
        return changed, moved

    def _one_argument(self, x: Array) -> Array:
        if isinstance(changed := self.augment(x), tuple):
            raise TypeError("augment(x) must return one array; to change the targets too, make y a required argument")
        return changed

    @functools.cached_property
    def _is_the_input(self) -> bool:
        return all(np.array_equal(to_numpy(x).ravel(), to_numpy(y).ravel()) for x, y in self.train.batches(256))
