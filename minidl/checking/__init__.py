"""``gradcheck``: compare a hand-written ``backward`` with finite differences, and say what is wrong with it."""

import contextvars
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..backend import Array, device_of, move
from ..layers.base import Layer, checked_forward
from ..layers.tracing import duplicate, trace
from ..randomness import rng
from ..validation import as_numbers
from .contract import check_contract
from .differences import compare
from .trial import GradientError, LossLayer, Trial

__all__ = ["GradientError", "Report", "gradcheck"]


@dataclass(frozen=True, repr=False)
class Report:
    """A check that passed: the relative error of each tensor's gradient."""

    subject: str
    errors: dict[str, float]

    def __repr__(self) -> str:
        width = max(map(len, self.errors))
        lines = [f"  {name:<{width}}  relative error {error:.0e}" for name, error in self.errors.items()]
        return "\n".join([f"gradcheck passed for {self.subject}", *lines])


def gradcheck(subject: Layer | Callable[..., Any], x: Array, target: Array = None) -> Report:
    """Check a layer at input ``x``, or a loss function at output ``x`` and ``target``. Raises ``GradientError``.

    It works on a float64 copy, so the layer and the random generator are left as they were.
    """
    x = as_numbers(x).astype("float64")
    if x.size == 0 or x.ndim == 0:
        raise ValueError(f"gradcheck needs a batch with something in it, got shape {x.shape}")
    if isinstance(subject, Layer) and target is None:
        layer, name = duplicate(subject).astype("float64"), type(subject).__name__
    elif callable(subject) and not isinstance(subject, Layer | type) and target is not None:
        layer = LossLayer(subject, move(as_numbers(target, "target"), device_of(x)))
        name = getattr(subject, "__name__", "loss")
    else:
        raise TypeError(f"call gradcheck(layer, x) or gradcheck(loss_function, y, target), got {subject!r}")

    state = rng().bit_generator.state
    try:  # in a copy of the context, so that a Ctrl-C cannot leave NumPy's warnings switched off
        return Report(name, contextvars.copy_context().run(_check_inside_out, name, layer, x))
    finally:
        rng().bit_generator.state = state


def _check_inside_out(name: str, layer: Layer, x: Array) -> dict[str, float]:
    """Children go first, each with the input that it really gets, so that a fault is blamed on the innermost layer."""
    watched = duplicate(layer)
    for visit in trace([("", watched), *watched.sublayers()], lambda: checked_forward(watched, x)):
        if visit.name and getattr(visit.x, "dtype", None) == "float64":
            _check(f"layer {visit.name}, {type(visit.layer).__name__}", visit.layer, visit.x, visit.training)
    return _check(name, layer, x, training=True)


def _check(where: str, layer: Layer, x: Array, training: bool) -> dict[str, float]:
    try:
        trial = Trial(duplicate(layer), x, training)
        gradients = check_contract(trial)
        return {name: compare(trial, name, gradient) for name, gradient in gradients.items()}
    except GradientError as error:
        raise GradientError(f"{where}: {error}") from None
