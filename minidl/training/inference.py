"""Run a net over many samples, a batch at a time."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import engine
from ..backend import Array, to_numpy
from ..classes import matched, output_names
from ..data.dataset import Dataset, is_renumbered
from ..devices import device_of, in_type, move, using
from ..layers.base import Layer
from ..layers.state import placement
from ..losses import softmax_loss
from ..validation import require_int
from .metrics import Loss, Meter, Metric, Score, labelled
from .mistakes import check_loss, for_renumbered

MOST_SAMPLES = 256  # in a batch, by default
MOST_VALUES = {"cpu": 1 << 20, "cuda": 1 << 22}  # of input or target: what the layers make of them is far larger


def predict(net: Layer, x: Array, *, batch_size: int | None = None, compile: bool = True) -> Array:
    """The net's outputs for all of ``x``, as a host array."""
    x = x.x if isinstance(x, Dataset) else Dataset(x).x
    outputs = None

    def collect(cut: slice, y: Array) -> None:
        nonlocal outputs
        if outputs is None:
            outputs = np.empty((len(x), *y.shape[1:]), y.dtype)
        outputs[cut] = to_numpy(y)

    _in_batches(net, x, default_batch_size(net, x) if batch_size is None else batch_size, compile, collect)
    return outputs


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
    size = default_batch_size(net, dataset.x, dataset.y) if batch_size is None else batch_size
    measure(net, dataset, meter := Meter(loss, dataset, metric), size, compile)
    return meter.score()


def measure(net: Layer, dataset: Dataset, meter: Meter, batch_size: int, compile: bool) -> None:
    meter.reset()

    def collect(cut: slice, y: Array) -> None:
        meter.add(y, move(dataset.y[cut], device_of(y)))

    if len(dataset):  # a rank's share may be empty
        _in_batches(net, dataset.x, batch_size, compile, collect)


def default_batch_size(net: Layer, x: Array, y: Array = None) -> int:
    values = max(math.prod(array.shape[1:]) for array in (x, y) if array is not None)
    room = MOST_VALUES[placement(net, x)[0].partition(":")[0]]
    return min(max(room // max(values, 1), 1), MOST_SAMPLES)


def _in_batches(net: Layer, x: Array, size: int, compile: bool, collect: Callable[[slice, Any], Any]) -> None:
    device, dtype = placement(net, x)
    cuts = [slice(start, start + size) for start in range(0, max(len(x), 1), require_int("batch_size", size))]
    model = engine.InJob(net, training=False) if compile else net

    def work() -> None:
        for cut in cuts:
            collect(cut, model(in_type(move(x[cut], device), dtype)))

    with using(device):
        engine.as_one_job(net, x.shape, work, compile)
