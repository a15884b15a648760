"""Calls of ``fit`` and ``evaluate`` that would run, but not do what was meant."""

import warnings
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import engine, layers
from ..backend import Array, array_module, to_numpy
from ..checking import widening_layer
from ..data.dataset import Dataset
from ..data.naming import class_numbers
from ..devices import device_of, move
from ..errors import classes_second
from ..layers.base import Layer
from ..layers.tensors import Parameter, Shape
from ..losses import softmax_loss
from ..optim import SGD, Adam, AdamW, Optimizer
from ..randomness import replayed
from .metrics import BUILT_IN, Loss, Metric, kind_and_options
from .settings import settings_in

POOLS = layers.MaxPool, layers.AvgPool, layers.GlobalAvgPool
# After these, probabilities are still probabilities.
REARRANGING = layers.Reshape, layers.Permute, layers.Dropout, layers.Upsample, *POOLS
KEEPING_AXES = layers.Dropout, layers.LayerNorm, layers.ReLU, layers.LeakyReLU, layers.GELU, layers.SiLU, layers.Tanh
BY_NUMBER = (
    "{} goes by class number, but the data numbers its classes {} and the net {}. Pass data.numbered_as(net.classes), "
    "and go by the net's numbers"
)


def check_optimizer(net: Layer, optimizer: Optimizer) -> None:
    """It may hold a part of the net, or the net and more. With neither, a layer has been replaced since it was made."""
    held, names = set(optimizer.params), {tensor: name for name, tensor in net.tensors().items()}
    lacking = [names.get(parameter) for parameter in net.parameters() if parameter not in held]
    if lacking and not held <= names.keys():
        raise ValueError(
            f"the optimizer lacks the net's {lacking[0]}, and holds parameters that are not in the net: "
            "after replacing a layer, make a new optimizer from net.parameters(). If that part is meant to stay "
            "as it is, put it in Frozen"
        )


def check_loss(net: Layer, loss: Loss) -> None:
    if not callable(loss):
        raise TypeError(f"loss must be a function, got {loss!r}")
    names = (str(value) for _, value in settings_in(loss, "loss"))
    if _ends_in(layers.Sigmoid, net, REARRANGING) and "sigmoid_loss" in names:
        raise ValueError(
            "the net ends in Sigmoid(), but sigmoid_loss applies its own: leave that layer out, "
            "and apply it to the outputs when you need probabilities"
        )


def check_class_axis(net: Layer, kind: Any, output: Any) -> None:
    """``Affine`` puts its outputs on the last axis. If axis 1 is as long, no shape shows where the classes are."""
    shape: Shape = getattr(output, "shape", ())
    both_ways = kind is softmax_loss and len(shape) > 2 and len(set(shape[1:])) == 1 < shape[1]
    if both_ways and _ends_in(layers.Affine, net, KEEPING_AXES):
        raise ValueError(
            f"the last Affine gives shape {shape}, whose classes could be along axis 1 or the last. If they are the "
            f"Affine's outputs, {classes_second(len(shape))}. If not, end the net in Permute{tuple(range(len(shape)))}"
        )


def _ends_in(kind: type, layer: Layer, passed_over: tuple[type, ...]) -> bool:
    layer = engine.uncompiled(layer)
    if isinstance(layer, layers.Sequential):
        inside = [each for each in layer if not isinstance(each, passed_over)][-1:]
    elif isinstance(layer, layers.Concat):
        inside = layer.branches
    elif isinstance(layer, layers.Frozen):
        inside = [layer.layer]
    else:
        return isinstance(layer, kind)
    return any(_ends_in(kind, each, passed_over) for each in inside)


def warn_of_spent_schedule(optimizer: Optimizer, steps: int) -> None:
    """Before an epoch of so many steps."""
    rates = [group.get("lr", optimizer.lr) for group in optimizer.groups]
    ahead = range(optimizer.steps, optimizer.steps + steps)
    if any(map(callable, rates)) and not any(any(map(lr, ahead)) if callable(lr) else lr for lr in rates):
        warnings.warn(
            "the learning rate's schedule gives 0 for a whole epoch, in which nothing can be learnt. It counts all of "
            "an optimizer's steps, in earlier calls of fit too: give it more steps, or make a new optimizer",
            stacklevel=2,
        )


def watch_own_update(optimizer: Optimizer) -> Callable[[], None]:
    """Call the result after some steps. In an ``update``, ``value = value - step`` only makes a new array."""
    is_own = type(optimizer).update not in (SGD.update, Adam.update, AdamW.update, Optimizer.update)

    def checksums() -> list[list[int]]:
        rows = [(parameter.value, *state.values()) for parameter, state in zip(optimizer.params, optimizer._state)]
        return [[zlib.crc32(to_numpy(array).tobytes()) for array in column] for column in zip(*rows) if is_own]

    def warn() -> None:
        for name, then, now in zip(["value", *optimizer._state[0]], before, checksums()):
            if then == now and any(optimizer.rates()):
                advice = f"Write into it, as in {name} -= ... or {name}[...] = ..."
                warnings.warn(f"{type(optimizer).__name__}.update never changed {name}. {advice}", stacklevel=2)

    before = checksums()
    return warn


def warn_of_float64(net: Layer, x: Array, output: Any) -> None:
    """For a batch and what the net made of it."""
    parameters = (tensor for tensor in net.tensors().values() if isinstance(tensor, Parameter))
    if getattr(output, "dtype", None) == np.float64 and any(p.value.dtype == np.float32 for p in parameters):
        cause = widening_layer(net, x) or "a layer turns float32 into float64"
        warnings.warn(f"{cause}. Training will be several times as slow", stacklevel=2)


def for_renumbered(loss: Loss, metric: Metric | None, data: Dataset, classes: list[str]) -> tuple[Loss, Metric | None]:
    """For data whose labels must be renumbered to follow the net's ``classes``.

    A class's weight could follow either numbering. So the functions must be ones for which that makes no difference.
    """
    kind, options = kind_and_options(loss)
    places = class_numbers(data.classes or [], classes)

    def refusal(what: str) -> ValueError:
        return ValueError(BY_NUMBER.format(what, data.classes, classes))

    for name in ("weights", "positive_weight", "ignore") if kind in BUILT_IN else ():
        if options.get(name) is not None and _goes_by_number(name, to_numpy(options[name]), places, data):
            raise refusal(f"the loss's {name}")
    if kind not in BUILT_IN:
        loss = _symmetric(loss, refusal("the loss"))
    return loss, metric and _symmetric(metric, refusal("the metric"))


def _goes_by_number(name: str, option: Array, places: list[int], data: Dataset) -> bool:
    if name == "ignore":
        return 0 <= option < len(places) and places[option] != option
    if option.size == 1:  # it weighs one class against the other, unless each has a column
        return data.take(slice(1))[1].shape[1:2] != (len(places),)
    return option.shape == (len(places),) and not np.array_equal(option, option.take(places, mode="clip"))


def _symmetric(function: Callable[[Array, Array], Any], refusal: ValueError) -> Callable[[Array, Array], Any]:
    """``function``, checked to give the same when every class moves on by one place."""

    def checked(output: Array, target: Array) -> Any:
        xp = array_module(output)
        if getattr(output, "ndim", 0) < 2 or (count := output.shape[1]) < 2:
            raise refusal
        if target.shape == output.shape:
            moved = xp.roll(target, 1, axis=1)
        else:
            moved = xp.where((target >= 0) & (target < count), (target + 1) % count, target).astype(target.dtype)
        jitter = move(np.random.default_rng(0).random(output.shape, np.float32), device_of(output))
        untied = output * (1 - 1e-3 * jitter) + 1e-6 * jitter  # a tie goes to the first class under any function
        both = replayed(function, untied, target), replayed(function, xp.roll(untied, 1, axis=1), moved)
        a, b = (to_numpy(each[0] if isinstance(each, tuple) else each) for each in both)
        if not np.allclose(a, b, rtol=1e-4, atol=1e-6, equal_nan=True):  # which allows for sums in another order
            raise refusal
        return function(output, target)

    return checked
