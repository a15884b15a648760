"""``gradcheck``: compare a hand-written ``backward`` with finite differences, and say what is wrong with it."""

import contextvars
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ..backend import Array
from ..devices import device_of, move, on_its_device
from ..engine import is_built_in
from ..layers.base import Layer, checked_forward
from ..layers.tracing import duplicate, trace
from ..randomness import replayed
from ..validation import as_numbers
from .accidents import bare_arrays, random_in_eval_mode, widening_layer
from .contract import check_contract
from .differences import compare
from .trial import GradientError, LossLayer, Trial, input_names, is_several, parts, widened

__all__ = ["GradientError", "Report", "bare_arrays", "gradcheck", "widening_layer"]


@dataclass(frozen=True, repr=False)
class Report:
    """A check that passed: the relative error of each tensor's gradient."""

    subject: str
    errors: dict[str, float]
    notes: tuple[str, ...] = ()  # on what was not checked

    def __repr__(self) -> str:
        width = max(map(len, self.errors), default=0)
        lines = [f"  {name:<{width}}  relative error {error:.0e}" for name, error in self.errors.items()]
        return "\n".join([f"gradcheck passed for {self.subject}", *lines, *(f"  {note}" for note in self.notes)])


@on_its_device
def gradcheck(subject: Layer | Callable[..., Any], x: Array, target: Array = None) -> Report:
    """Check a layer at input ``x``, or a loss function at output ``x`` and ``target``. Raises ``GradientError``.

    It works on a float64 copy, so the layer and the random generator are left as they were. ``x`` and the layer's
    output may be tuples of arrays.
    """
    x = tuple(map(as_numbers, x)) if is_several(x) else as_numbers(x)
    if (first := parts(x)[0]).size == 0 or first.ndim == 0:
        raise ValueError(f"gradcheck needs a batch with something in it, got shape {first.shape}")
    if isinstance(subject, Layer) and target is None:
        layer, name = duplicate(subject).astype("float64"), type(subject).__name__
    elif callable(subject) and not isinstance(subject, Layer | type) and target is not None:
        layer = LossLayer(subject, move(as_numbers(target, "target"), device_of(first)))
        name = getattr(subject, "__name__", "loss")
    else:
        raise TypeError(f"call gradcheck(layer, x) or gradcheck(loss_function, y, target), got {subject!r}")

    # In a copy of the context, so that a Ctrl-C cannot leave NumPy's warnings switched off.
    try:
        report = contextvars.copy_context().run(replayed, _check_inside_out, name, layer, x)
    except (TypeError, AttributeError) as error:
        if "'Parameter'" in str(error):  # as in Python's own message for 2 * self.gain or self.weight.T
            error.args = (f"{error}. A Parameter is no array: compute with its .value",)
        raise
    return replace(report, notes=(*report.notes, *_accidents(subject, x))) if isinstance(subject, Layer) else report


def _check_inside_out(name: str, layer: Layer, x: Any) -> Report:
    """Children go first, each with the input that it really gets, so that a fault is blamed on the innermost layer."""
    watched, x = duplicate(layer), widened(layer, x)
    for visit in trace(watched, lambda: checked_forward(watched, x)):
        types = [getattr(part, "dtype", None) for part in parts(visit.x)]
        if visit.name and all(each is not None and (each == "float64" or each.kind in "biu") for each in types):
            where = f"layer {visit.name}, {type(visit.layer).__name__}"
            _check(where, visit.layer, widened(visit.layer, visit.x), visit.training)
    whole = [name for name, part in zip(input_names(x), parts(x)) if part.dtype.kind != "f"]
    notes = [f"{name} is whole numbers, and has no gradient" for name in whole]
    errors = _check(name, layer, x, training=True)
    return Report(name, errors, (*notes, *random_in_eval_mode(layer, x)))


def _accidents(net: Layer, x: Any) -> list[str]:
    bare = bare_arrays(net, "f")
    notes = [f"{name} is an array and not a Parameter, so it never trains and is not saved" for name in bare]
    innermost = [layer for _, layer in [("", net), *net.sublayers()] if layer.tensors() and not layer.sublayers()]
    on_purpose = any(map(is_built_in, innermost))  # these start as float32
    on_purpose = on_purpose and not any(tensor.value.dtype == "float32" for tensor in net.tensors().values())
    cause = None if on_purpose else widening_layer(net, x)
    return [*notes, f"{cause}. In a float32 net, that slows all the layers after it"] if cause else notes


def _check(where: str, layer: Layer, x: Any, training: bool) -> dict[str, float]:
    try:
        trial = Trial(duplicate(layer), x, training)
        gradients = check_contract(trial)
        return {name: compare(trial, name, gradient) for name, gradient in gradients.items()}
    except GradientError as error:
        raise GradientError(f"{where}: {error}") from None
