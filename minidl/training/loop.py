"""``fit``: epoch after epoch, with checkpoints and the callback between them."""

import sys
from collections.abc import Callable

from ..backend import Array
from ..classes import name_outputs
from ..data.dataset import Dataset
from ..engine import uncompiled
from ..layers.base import Layer
from ..losses import softmax_loss
from ..optim import Optimizer
from ..storage.claim import while_claimed
from ..storage.files import PathLike
from ..validation import require_int
from .checkpoint import Checkpoint
from .epochs import Trainer
from .identity import describe_run
from .metrics import Loss, Record, labelled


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
    compile: bool = True,
) -> list[Record]:
    """Train for ``epochs`` in all, and return a record of each.

    ``augment(x)`` changes each training batch. ``on_epoch(record)`` ends the run by returning true. The ``checkpoint``
    is written after each epoch, and continued from if it exists. Without ``compile``, only the plain layers run.
    """
    epochs, batch_size = require_int("epochs", epochs, least=0), require_int("batch_size", batch_size)
    net = uncompiled(net)
    train, validation = labelled(train), None if validation is None else labelled(validation)
    if not set(optimizer.params) & set(net.parameters()):
        raise ValueError("the optimizer has none of this net's parameters: make it from net.parameters()")

    def go_on(records: list[Record], saved: Checkpoint | None = None) -> list[Record]:
        trainer = Trainer(net, optimizer, train, validation, batch_size, loss, augment, compile)
        stopped = False
        while len(records) < epochs and not stopped:
            records.append(trainer.epoch(len(records) + 1, epochs, progress))
            if saved:
                saved.write(records)
            if progress:
                print(records[-1], flush=True)
            if on_epoch:
                stopped = bool(on_epoch(records[-1]))
                if saved:  # again, with its answer and with whatever it has changed
                    saved.write(records, stopped)
        name_outputs(net, trainer.classes)
        return records

    def resume(path: PathLike) -> list[Record]:
        run = describe_run(net, train, validation, batch_size, loss, augment)
        saved = Checkpoint(path, net, optimizer, train.x.shape[1:], run)
        records, stopped = saved.resume(epochs)
        if stopped and on_epoch:
            print(f"{path} holds a finished run: on_epoch stopped it after epoch {len(records)}", file=sys.stderr)
            return records
        if records:
            print(f"continuing from {path}, which holds {len(records)} of {epochs} epochs", file=sys.stderr)
        return go_on(records, saved)

    return go_on([]) if checkpoint is None else while_claimed(checkpoint, lambda: resume(checkpoint))
