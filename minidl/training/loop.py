"""``fit``: the loop of forward, loss, backward and step, with the bookkeeping around it."""

import math
import sys
import time
from collections.abc import Callable, Iterable

from tqdm import tqdm

from ..backend import Array, array_module, device_of, has_room, move
from ..data.dataset import Dataset
from ..layers.base import Layer, checked_forward, placement
from ..losses import softmax_loss
from ..optim import Optimizer
from ..storage.files import PathLike
from ..validation import whole
from .checkpoint import Checkpoint
from .inference import evaluate
from .metrics import Loss, Meter, Record, labelled

REPORT_SECONDS = 0.25  # between readings of the loss, each of which makes a GPU wait


def fit(
    net: Layer,
    optimizer: Optimizer,
    train: Dataset,
    validation: Dataset | None = None,
    *,
    epochs: int,
    batch_size: int = 64,
    loss: Loss = softmax_loss,
    augment: Callable[[Array], Array] | None = None,
    on_epoch: Callable[[Record], object] | None = None,
    checkpoint: PathLike | None = None,
    progress: bool = True,
) -> list[Record]:
    """Train for ``epochs`` in all, and return a record of each.

    ``augment(x)`` changes each training batch. ``on_epoch(record)`` ends the run by returning true. The ``checkpoint``
    is written after each epoch, and continued from if it exists.
    """
    epochs, meter = whole("epochs", epochs, least=0), Meter(loss, train)
    if not set(optimizer.params) & set(net.parameters()):
        raise ValueError("the optimizer has none of this net's parameters: make it from net.parameters()")
    device, dtype = placement(net, train.x)
    held_out = None
    if validation is not None:
        validation = _near(labelled(validation).numbered_as(train.classes), device)
        held_out = Meter(loss, validation)  # only to refuse bad labels now, and not after an epoch
    train = _near(train, device)
    cuts = _cuts(len(train), whole("batch_size", batch_size))
    saved = None if checkpoint is None else Checkpoint(checkpoint, net, optimizer, train)
    records = saved.resume(epochs) if saved else []
    if records:
        print(f"continuing from {checkpoint}, which holds {len(records)} of {epochs} epochs", file=sys.stderr)
    net.classes = train.classes or net.classes
    optimizer.zero_grad()

    for epoch in range(len(records) + 1, epochs + 1):
        started = reported = time.perf_counter()
        meter.reset()
        batches = train.shuffled(cuts)
        with tqdm(batches, f"epoch {epoch}/{epochs}", len(cuts), leave=False, disable=not progress) as bar:
            for x, y in bar:
                x = move(x, device).astype(dtype, copy=False)
                output, cache = checked_forward(net, augment(x) if augment else x)
                if held_out:
                    held_out.check(output)
                gradient = meter.add(output, move(y, device))
                if device == "cpu":  # where looking is free, a bad step never reaches the weights
                    _require_finite([meter.total_loss], "loss", epoch)
                net.backward_params(gradient, cache)
                del output, cache  # or two batches' activations would be alive during the next forward
                optimizer.step()
                if time.perf_counter() - reported > REPORT_SECONDS:
                    score, reported = meter.score(), time.perf_counter()
                    _require_finite([score.loss], "loss", epoch)
                    bar.set_postfix_str(str(score), refresh=False)
        score = meter.score()
        _require_finite([score.loss], "loss", epoch)
        _require_finite((array_module(p.value).abs(p.value).max() for p in optimizer.params), "largest weight", epoch)
        val_loss, val_accuracy = (None, None) if validation is None else evaluate(net, validation, loss=loss)
        _require_finite([val_loss or 0], "validation loss", epoch)
        records.append(Record(epoch, *score, val_loss, val_accuracy, time.perf_counter() - started))
        if saved:
            saved.write(records)
        if progress:
            print(records[-1], flush=True)
        if on_epoch and on_epoch(records[-1]):
            break
    return records


def _near(dataset: Dataset, device: str) -> Dataset:
    """The data set on ``device`` if it fits there; otherwise its batches go one at a time."""
    if device_of(dataset.x) != device and has_room(device, dataset.x.nbytes + dataset.y.nbytes):
        return dataset.to(device)
    return dataset


def _cuts(samples: int, size: int) -> list[slice]:
    """A last batch of one joins the batch before, since BatchNorm cannot train on one sample."""
    starts = list(range(0, samples, size))
    if samples % size == 1 and len(starts) > 1:
        starts.pop()
    return [slice(start, stop) for start, stop in zip(starts, [*starts[1:], samples])]


def _require_finite(values: Iterable[Array], what: str, epoch: int) -> None:
    for value in map(float, values):
        if not math.isfinite(value):
            raise FloatingPointError(
                f"the {what} became {value} in epoch {epoch}: lower the learning rate, or look for NaN in the data"
            )
