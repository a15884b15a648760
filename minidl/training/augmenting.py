"""Augment a batch so that a target that is a picture moves with its input."""

import contextvars
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

from ..backend import Array, array_module, on_its_device, to_numpy
from ..data.augment import Motion, motions
from ..data.dataset import Dataset
from ..losses import are_probabilities


class Augmenter:
    """Calls ``augment(x, y)``; or ``augment(x)``, and repeats on the target what any ``RandomAffine`` did meanwhile."""

    def __init__(self, augment: Callable[..., Any], train: Dataset):
        self.augment, self.train, self.paired = augment, train, _needs_two_arguments(augment)
        flattened = train.x.ndim == 4 and train.y.shape[1:] == (math.prod(train.x.shape[1:]),)
        flattened = flattened and not are_probabilities(to_numpy(train.y[:64])).all()  # as many classes as pixels
        self.target_shape = train.x.shape[1:] if flattened else train.y.shape[1:]

    def __call__(self, x: Array, y: Array) -> tuple[Array, Array]:
        if self.paired:
            pair = self.augment(x, y)
            if not (isinstance(pair, tuple) and len(pair) == 2):
                raise TypeError(f"augment(x, y) must return (x, y), got a {type(pair).__name__}")
            return pair
        if len(self.target_shape) < 2:
            return self._one_argument(x), y
        made: list[Motion] = []
        context = contextvars.copy_context()
        context.run(motions.set, made)
        changed, moved = context.run(self._one_argument, x.copy()), y
        for motion in made:
            self._require_picture(motion, len(y))
            pictures = moved.reshape(len(y), -1, *self.target_shape[-2:])
            moved = motion.apply(pictures, nearest=self._holds_classes).reshape(y.shape)
        if made and changed.shape == x.shape:  # augment may have kept some samples as they were
            kept = (changed == x).reshape(len(x), -1).all(axis=1)
            moved = array_module(y).where(kept.reshape(-1, *[1] * (y.ndim - 1)), y, moved)
        return changed, moved

    def _one_argument(self, x: Array) -> Array:
        if isinstance(changed := self.augment(x), tuple):
            raise TypeError("augment(x) must return one array; to change the targets too, make y a required argument")
        return changed

    def _require_picture(self, motion: Motion, samples: int) -> None:
        (height, width), (rows, cols) = motion.size, self.target_shape[-2:]
        in_scale = rows * width == cols * height and max(rows, height) % min(rows, height) == 0 and min(rows, cols) > 2
        if samples != len(motion.angle) or not (in_scale or (rows, cols) == motion.size):
            raise ValueError(
                f"RandomAffine moved {len(motion.angle)} images of {height}x{width}, but cannot move {samples} targets "
                f"of shape {self.target_shape} alike: make them pictures of the same view, at a whole multiple or "
                "fraction of that size; or, if they must stay where they are, pass RandomAffine(move_targets=False)"
            )

    @functools.cached_property
    def _holds_classes(self) -> bool:
        """Class numbers must not be blended, even if they are stored as floats."""
        return _holds_classes(self.train.x, self.train.y)


@on_its_device
def _holds_classes(x: Array, y: Array) -> bool:
    xp = array_module(y)
    if y.dtype.kind != "f":
        return True
    if y.size == x.size and bool((y[:64].reshape(x[:64].shape) == x[:64]).all()):
        return False
    whole = all(bool((part == xp.floor(part)).all()) for part in (y[i : i + 256] for i in range(0, len(y), 256)))
    return whole and (y.ndim == 3 or float(y.max()) > 1)


def _needs_two_arguments(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind("x")
    except (TypeError, ValueError) as error:  # the second is for a function with no signature, such as a ufunc
        return isinstance(error, TypeError)
    return False
