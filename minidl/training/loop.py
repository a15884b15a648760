"""``fit``: epoch after epoch, with checkpoints and the callback between them."""

import sys
from collections.abc import Callable
from typing import Any

from ..backend import using
from ..classes import name_outputs
from ..data.dataset import Dataset
from ..engine import uncompiled
from ..layers.base import Layer, placement
from ..losses import softmax_loss
from ..optim import Optimizer
from ..storage.claim import while_claimed
from ..storage.files import PathLike
from ..validation import require_int
from .best import Best, held_out_loss
from .checkpoint import Checkpoint
from .epochs import Trainer
from .identity import describe_run
from .metrics import Loss, Metric, Record, labelled


def fit(
    net: Layer,
    optimizer: Optimizer,
    train: Dataset,
    validation: Dataset | None = None,
    *,
    epochs: int,
    batch_size: int = 64,
    loss: Loss = softmax_loss,
    metric: Metric | None = None,
    augment: Callable[..., Any] | None = None,
    patience: int | None = None,
    watch: Callable[[Record], float | None] = held_out_loss,
    on_epoch: Callable[[Record], object] | None = None,
    checkpoint: PathLike | None = None,
    progress: bool = True,
    compile: bool = True,
) -> list[Record]:
    """Train for ``epochs`` in all, and return a record of each.

    ``metric(outputs, targets)`` scores each epoch. ``augment(x)`` or ``augment(x, y)`` changes each training batch.
    With ``patience``, the run ends once ``watch(record)`` has not fallen for so many epochs, and the net gets the best
    epoch's weights. ``on_epoch(record)`` ends the run by returning true. The ``checkpoint`` is written after each
    epoch, and continued from if it exists. Without ``compile``, only the plain layers run.
    """
    epochs, batch_size = require_int("epochs", epochs, least=0), require_int("batch_size", batch_size)
    net = uncompiled(net)
    train, validation = labelled(train), None if validation is None else labelled(validation)
    if not set(optimizer.params) & set(net.parameters()):
        raise ValueError("the optimizer has none of this net's parameters: make it from net.parameters()")
    if (patience is None and watch is not held_out_loss) or (
        patience and validation is None and watch is held_out_loss
    ):
        raise ValueError("early stopping needs patience, and either validation data or something else to watch")
    for name, function in {"loss": loss, "metric": metric, "augment": augment, "watch": watch}.items():
        if function is not None and not callable(function):
            raise TypeError(f"{name} must be a function, got {function!r}")
    best = None if patience is None else Best(net, patience, watch)

    def go_on(records: list[Record], saved: Checkpoint | None = None, stopped: bool = False) -> list[Record]:
        trainer = Trainer(net, optimizer, train, validation, batch_size, loss, metric, augment, compile)
        while len(records) < epochs and not stopped and not (best and best.is_out_of_patience(records)):
            records.append(trainer.epoch(len(records) + 1, epochs, progress))
            if best:
                best.note(records)
            if saved:
                saved.write(records)
            if progress:
                print(records[-1], flush=True)
            if on_epoch:
                stopped = bool(on_epoch(records[-1]))
                if saved:  # again, with its answer and with whatever it has changed
                    saved.write(records, stopped)
        if best:
            best.restore()
        name_outputs(net, trainer.classes)
        return records

    def resume(path: PathLike) -> list[Record]:
        functions = {"loss": loss, "augment": augment, "metric": metric, "watch": watch if best else None}
        run = describe_run(net, train, validation, batch_size, patience, **functions)
        saved = Checkpoint(path, net, optimizer, train.x.shape[1:], run, best)
        records, stopped = saved.resume(epochs)
        if stopped := (stopped and on_epoch is not None):
            print(f"{path} holds a finished run: on_epoch stopped it after epoch {len(records)}", file=sys.stderr)
        elif records:
            print(f"continuing from {path}, which holds {len(records)} of {epochs} epochs", file=sys.stderr)
        return go_on(records, saved, stopped)

    with using(placement(net, train.x)[0]):
        return go_on([]) if checkpoint is None else while_claimed(checkpoint, lambda: resume(checkpoint))
