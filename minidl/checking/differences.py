"""Finite differences along a direction: two forward passes test every element of a tensor at once."""

from typing import NamedTuple

import numpy as np

from ..backend import Array
from .contract import ignores_dy
from .trial import INPUT, GradientError, Trial, typical

TOLERANCE = 1e-6  # relative to the size of the gradient
STEPS = (1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10, 1e-11)  # relative to the size of the tensor


class Slope(NamedTuple):
    value: float  # of sum(y * dy), by central differences
    bend: float  # how far the slopes on the two sides differ: the most that kinks or curvature can have added


def compare(trial: Trial, name: str, gradient: Array) -> float:
    """The relative error of a tensor's gradient. Raises ``GradientError`` if rounding and kinks cannot explain it."""
    scale, size = typical(trial.point[name]), float(np.linalg.norm(gradient))
    rounding = _rounding(trial, name)
    clear_failures = 0
    for step in (scale * step for step in STEPS for _ in range(2)):
        direction = trial.random.standard_normal(gradient.shape)
        slope = _slope(trial, name, direction, step)
        error = abs(slope.value - float(np.sum(gradient * direction)))
        if error <= TOLERANCE * size + rounding / step:
            return error / max(size, rounding / step / TOLERANCE, np.finfo(float).tiny)
        clear_failures += error > 10 * slope.bend  # otherwise a kink may lie within the step: try a smaller one
        if clear_failures == 2:
            break
    raise GradientError(_explain(trial, name, gradient, step, rounding / step))


def _slope(trial: Trial, name: str, direction: Array, step: float) -> Slope:
    with np.errstate(all="ignore"):
        ahead, behind = trial.output(name, step * direction), trial.output(name, -step * direction)
        return Slope(
            value=float(np.sum(trial.dy * (ahead - behind))) / (2 * step),
            bend=float(np.linalg.norm(trial.dy * (ahead - 2 * trial.y + behind))) / step,
        )


def _rounding(trial: Trial, name: str) -> float:
    """A bound on the rounding error in ``sum(y * dy)``, measured with a step too small to show anything else."""
    step = 1e-13 * typical(trial.point[name])
    measured = step * _slope(trial, name, trial.random.standard_normal(trial.point[name].shape), step).bend
    return 10 * max(float(np.finfo(float).eps * np.linalg.norm(trial.dy * trial.y)), measured)


def _explain(trial: Trial, name: str, gradient: Array, step: float, noise: float) -> str:
    indices = _suspects(trial, name, gradient, step)
    claimed = gradient.ravel()[indices]
    true = np.array([_slope(trial, name, _only(gradient, [index], 1), step).value for index in indices])
    worst = int(np.abs(claimed - true).argmax())
    position = ", ".join(str(i) for i in np.unravel_index(indices[worst], gradient.shape))
    message = (
        f"the gradient of {name}{' (dx)' if name == INPUT else ''} is wrong. At [{position}], "
        f"backward gives {claimed[worst]:.7g} but finite differences give {true[worst]:.7g}."
    )
    if not gradient.any():
        return f"{message} It is zero everywhere: is it ever computed?"
    if ignores_dy(trial, name):
        return f"{message} It is not 0 when dy is 0: has a * dy been left out?"
    square = gradient.ndim > 1 and gradient.shape[-1] == gradient.shape[-2]
    if square and np.abs(gradient.mT.ravel()[indices] - true).max() <= 1e-4 * np.abs(true).max():
        return f"{message} It is the transpose of the true gradient."
    if name in trial.parameters and any(len(np.unique(trial.point[x])) < trial.point[x].size for x in trial.whole):
        message += " If backward does grad[ids] += dy, a repeated id counts only once: use np.add.at(grad, ids, dy)."
    if np.abs(true).max() <= noise:
        return f"{message} The output does not seem to depend on {name}."
    factor = float(claimed @ true / (true @ true))
    residue = np.abs(claimed - factor * true).max()
    if len(indices) > 1 and residue > min(1e-4 * abs(factor), 1e-2 * abs(factor - 1)) * np.abs(true).max():
        return message
    if abs(factor + 1) < 1e-4:
        return f"{message} It has the wrong sign everywhere."
    fraction = f" (1/{1 / factor:.5g})" if 0 < abs(factor) < 0.6 else ""
    return f"{message} It is off by a constant factor: {factor:.5g}{fraction} times the true gradient."


def _suspects(trial: Trial, name: str, gradient: Array, step: float) -> Array:
    """Flat indices worth a look each: all of a small tensor; else a sample, and one found by halving."""
    if gradient.size <= 512:
        return np.arange(gradient.size)

    def error(indices: Array) -> float:
        direction = _only(gradient, indices, trial.random.choice([-1, 1], len(indices)))
        return abs(_slope(trial, name, direction, step).value - float(np.sum(gradient * direction)))

    indices = np.arange(gradient.size)
    while len(indices) > 1:
        indices = max(np.array_split(indices, 2), key=error)
    return np.array([*indices, np.abs(gradient).argmax(), *trial.random.choice(gradient.size, 32)])


def _only(like: Array, indices: Array, values: Array) -> Array:
    direction = np.zeros(like.shape)
    direction.flat[indices] = values
    return direction
