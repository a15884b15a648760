"""Faults that finite differences alone would miss: they only show when a layer is used twice."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..backend import Array, to_numpy
from ..layers.base import Layer
from .accidents import arrays_in
from .trial import GradientError, LossLayer, Trial, typical


def check_contract(trial: Trial) -> dict[str, Array]:
    """The gradients that ``backward`` gives at the trial's point, once the layer has been seen to behave."""
    if not _same(trial.output(), trial.y):
        raise GradientError("forward gives different outputs for one input: draw random numbers from minidl.rng()")
    gradients = _gradients(trial, "backward")
    for name, gradient in gradients.items():
        if not np.isfinite(gradient).all():
            raise GradientError(f"the gradient of {name} holds NaN or infinity")
    if isinstance(trial.layer, LossLayer):
        return gradients

    advice = "backward must take what it needs from its cache, not from self"
    try:
        again = _gradients(trial, "backward", interrupted=True)
    except (ValueError, IndexError) as error:
        raise GradientError(f"a second forward made backward fail for the first ({error}): {advice}") from None
    for name, gradient in again.items():
        if not _close(gradient, gradients[name]):
            raise GradientError(f"a second forward changed the gradient of {name} for the first: {advice}")
    for method in ("backward", "backward_params"):
        start = {name: typical(gradients[name]) + 1 for name in trial.parameters}
        for name, gradient in _gradients(trial, method, start).items():
            if name not in start or _close(gradient, gradients[name] + start[name]):
                continue
            if method == "backward" or _close(gradient, gradients[name]):
                raise GradientError(f"{method} overwrites {name}.grad: add to it, with += rather than =")
            raise GradientError(f"backward_params and backward disagree on the gradient of {name}")
    return gradients


def ignores_dy(trial: Trial, name: str) -> bool:
    """Whether some of that tensor's gradient is left when ``dy`` is 0."""
    return not isinstance(trial.layer, LossLayer) and bool(_gradients(trial, "backward", times=0)[name].any())


def _gradients(
    trial: Trial, method: str, start: dict[str, float] | None = None, interrupted: bool = False, times: int = 1
) -> dict[str, Array]:
    """One forward and one backward, with each ``grad`` at ``start`` and an eye on what must not change."""
    for name, parameter in trial.parameters.items():
        parameter.grad = trial.device_copy(np.full(parameter.value.shape, (start or {}).get(name, 0.0)))
    x, dy = trial.fresh_x(), trial.fresh_dy(times)
    inputs = {"x": x} | {f"{name}.value": parameter.value for name, parameter in trial.parameters.items()}
    with _unchanged("forward", inputs):
        y, cache = trial.forward(x)
    kept = {"y": y, "its cache": cache}
    if interrupted:
        with _unchanged("a second forward", {f"the first call's {name}": item for name, item in kept.items()}):
            _interrupt(trial)
    with _unchanged(method, inputs | {"dy": dy} | kept):
        try:
            dx = getattr(trial.layer, method)(dy, cache)
        except ValueError as error:
            for name, parameter in trial.parameters.items():  # NumPy's message for += lists the shapes
                both_ways = f"{parameter.value.shape}{parameter.value.shape[::-1]}"
                if both_ways.replace(" ", "") in str(error).replace(" ", ""):
                    raise GradientError(f"what is added to {name}.grad is transposed: {error}") from error
            raise

    gradients = {name: to_numpy(parameter.grad).copy() for name, parameter in trial.parameters.items()}
    if method == "backward":
        gradients = _input_gradients(trial, dx) | gradients
        if interrupted:
            with _unchanged("a second backward", {"the first call's dx": dx}):
                trial.layer.backward(trial.fresh_dy(times=2), cache)
    for name, gradient in gradients.items():
        if gradient.shape != trial.point[name].shape:
            label = "dx" if name in trial.inputs else f"{name}.grad"
            hint = ": is it transposed?" * (gradient.shape[::-1] == (shape := trial.point[name].shape))
            raise GradientError(f"{label} has shape {gradient.shape}, but {name} has shape {shape}{hint}")
    return gradients


def _input_gradients(trial: Trial, dx: Any) -> dict[str, Array]:
    wanted = [name for name in trial.inputs if name not in trial.whole]
    if dx is None and wanted:
        raise GradientError("backward returned None: it must return dx, the gradient of the input")
    given = dict(zip(trial.inputs, dx if isinstance(trial.x, tuple) and isinstance(dx, tuple | list) else [dx]))
    if not all(hasattr(given.get(name), "shape") for name in wanted):
        form = "a tuple, with a gradient for each input" if isinstance(trial.x, tuple) else "one array, dx"
        raise GradientError(f"backward returned a {type(dx).__name__}: it must return {form}")
    return {name: to_numpy(given[name]).copy() for name in wanted}


def _interrupt(trial: Trial) -> None:
    """Run other inputs through the layer, and see whether they leave a mark on it."""

    def other(x: Array) -> Array:
        return np.roll(x, 1) * 0.99 if x.dtype.kind == "f" else np.roll(x, 1)

    before = _attributes(trial.layer)
    with np.errstate(all="ignore"):
        trial.forward(trial.fresh_x(other), draws=1)
        with contextlib.suppress(ValueError, IndexError):  # a layer may insist on one batch size
            trial.forward(trial.fresh_x(lambda x: np.concatenate([other(x), x[:1]]) if x.ndim else x), draws=1)
    for name, value in _attributes(trial.layer).items():
        if not _same(value, before.get(name)):
            raise GradientError(
                f"forward keeps self.{name}, so a second forward spoils the first: "
                "return activations in the cache, and hold running statistics in a Buffer"
            )


def _attributes(layer: Layer) -> dict[str, list[Array]]:
    return {name: arrays for name, value in vars(layer).items() if (arrays := _snapshot(value))}


@contextlib.contextmanager
def _unchanged(who: str, items: dict[str, Any]) -> Iterator[None]:
    before = {name: _snapshot(item) for name, item in items.items()}
    yield
    for name, item in items.items():
        if not _same(_snapshot(item), before[name]):
            raise GradientError(f"{who} writes into {name}, which others still need: make a new array instead")


def _snapshot(item: Any) -> list[Array]:
    return [copy.deepcopy(to_numpy(array)) for array in arrays_in(item)]


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, list):
        return isinstance(b, list) and len(a) == len(b) and all(map(_same, a, b))
    return a.shape == b.shape and a.tobytes() == b.tobytes()


def _close(a: Array, b: Array) -> bool:
    return bool(np.abs(a - b).max(initial=0) <= 1e-8 * np.abs(b).max(initial=0))
