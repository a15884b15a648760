"""Run a net over many samples, a batch at a time."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import engine
from ..backend import Array, to_numpy
from ..checking.trial import parts
from ..classes import matched, output_names
from ..data.dataset import Dataset
from ..data.naming import is_renumbered
from ..devices import in_type, move, using
from ..layers.base import Layer
from ..layers.state import placement
from ..losses import softmax_loss
from ..validation import require_int
from .metrics import Loss, Meter, Metric, Score, labelled, usable
from .mistakes import check_class_axis, check_loss, for_renumbered

IN_ORDER = "without shuffle, a data set's batches must give each sample once, in order"
MOST_SAMPLES = 256  # in a batch, by default
MOST_VALUES = {"cpu": 1 << 20, "cuda": 1 << 22}  # of input or target: what the layers make of them is far larger


def predict(net: Layer, x: Array | Dataset, *, batch_size: int | None = None, compile: bool = True) -> Any:
    """The net's outputs for all of ``x``, as a host array; or a tuple of those, if the net gives a tuple."""
    dataset = usable(x) if isinstance(x, Dataset) else Dataset(x)
    outputs: list[Array] = []
    labels: list[Array] = []
    done, several = 0, False

    def collect(count: int, output: Any, target: Array) -> None:
        nonlocal done, several
        ys, several = [to_numpy(y) for y in parts(output)], isinstance(output, tuple)
        outputs[:] = outputs or [np.empty((len(dataset), *y.shape[1:]), y.dtype) for y in ys]
        if done + count > len(dataset):
            raise ValueError(f"{IN_ORDER}, but it gave more than {len(dataset)}")
        for whole, y in zip(outputs, ys, strict=True):
            if (place := whole[done : done + count]).shape != y.shape:
                raise ValueError(f"expected outputs of one shape for each sample: {place.shape} here, not {y.shape}")
            place[...] = y
        labels.extend([to_numpy(target)] if dataset.has_own_batches and np.ndim(target) == 1 else [])
        done += count

    size = default_batch_size(net, dataset.take(slice(1))[0]) if batch_size is None else batch_size
    _in_batches(net, dataset, size, compile, collect)
    if labels and dataset.y is not None and _is_shuffled(np.concatenate(labels), to_numpy(dataset.y)):
        raise ValueError(f"{IN_ORDER}, but its labels came in another")
    return tuple(outputs) if several else outputs[0]


def _is_shuffled(labels: Array, y: Array) -> bool:
    return labels.shape == y.shape and sorted(labels.tolist()) == sorted(y.tolist()) and not np.array_equal(labels, y)


def evaluate(
    net: Layer,
    dataset: Dataset,
    *,
    loss: Loss = softmax_loss,
    metric: Metric | None = None,
    batch_size: int | None = None,
    compile: bool = True,
) -> Score:
    """The ``.loss``, ``.accuracy`` and ``.metric`` of a net in eval mode. The batch size does not change them."""
    check_loss(net, loss)
    if is_renumbered(labelled(dataset).classes or [], classes := output_names(net)):
        loss, metric = for_renumbered(loss, metric, dataset, classes)
    dataset = matched(dataset, classes)
    size = default_batch_size(net, *dataset.take(slice(1))) if batch_size is None else batch_size
    measure(net, dataset, meter := Meter(loss, dataset, metric), size, compile)
    return meter.score()


def measure(net: Layer, dataset: Dataset, meter: Meter, batch_size: int, compile: bool) -> None:
    meter.reset()

    def collect(_: int, output: Any, target: Array) -> None:
        check_class_axis(net, meter.kind, output)
        meter.add(output, target)

    if len(dataset):  # a rank's share may be empty
        _in_batches(net, dataset, batch_size, compile, collect)


def default_batch_size(net: Layer, x: Array, y: Array = None) -> int:
    values = max(math.prod(array.shape[1:]) for array in (x, y) if array is not None)
    room = MOST_VALUES[placement(net, x)[0].partition(":")[0]]
    return min(max(room // max(values, 1), 1), MOST_SAMPLES)


def _in_batches(net: Layer, dataset: Dataset, size: int, compile: bool, collect: Callable[..., None]) -> None:
    """``collect`` gets each batch's number of samples, its output and its target."""
    first = dataset.take(slice(1))
    device, dtype = placement(net, first[0])
    several = require_int("batch_size", size) < len(dataset)
    model = engine.for_inference(net, several) if compile else net

    def work() -> None:
        done = 0
        for x, y in dataset.batches(size) if len(dataset) else [first]:
            collect(len(x), model(in_type(move(x, device), dtype)), y)
            done += len(x)
        if done < len(dataset):
            raise ValueError(f"{IN_ORDER}, but it gave only {done} of {len(dataset)}")

    with using(device):
        engine.as_one_job(net, (len(dataset), *first[0].shape[1:]), work, compile)
