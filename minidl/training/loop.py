"""``fit``: epoch after epoch, with checkpoints and the callback between them."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..backend import on_gpu
from ..classes import name_outputs
from ..data.dataset import Dataset
from ..devices import using
from ..engine import uncompiled
from ..layers.base import Layer
from ..layers.state import placement
from ..losses import softmax_loss
from ..optim import Optimizer
from ..storage.claim import while_claimed
from ..storage.files import PathLike
from ..validation import require_int
from .best import Best, held_out_loss
from .checkpoint import Checkpoint
from .epochs import Trainer
from .identity import describe_rank, describe_run
from .metrics import Loss, Metric, Record, labelled
from .mistakes import check_loss, check_optimizer
from .ranks import Ranks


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
    on_step: Callable[[float], object] | None = None,
    checkpoint: PathLike | None = None,
    progress: bool = True,
    compile: bool = True,
    comm: Any = None,
) -> list[Record]:
    """Train for ``epochs`` in all, and return a record of each.

    ``metric(outputs, targets)`` scores each epoch. ``augment(x)`` or ``augment(x, y)`` changes each training batch.
    With ``patience``, the run ends once ``watch(record)`` has not fallen for so many epochs, and the net gets the best
    epoch's weights. ``on_epoch(record)`` ends the run by returning ``True``. ``on_step(loss)`` comes between each
    backward pass and its update. The ``checkpoint`` is written after each epoch, and continued from if it exists.
    Without ``compile``, only the plain layers run. The ranks of ``comm``, an mpi4py communicator, share each batch.
    """
    ranks, net = Ranks(comm), uncompiled(net)
    functions: dict[str, Any] = {"loss": loss, "augment": augment, "metric": metric, "watch": watch}

    def start() -> list[Record]:
        require_int("epochs", epochs, least=0)
        require_int("batch_size", batch_size)
        for dataset in (train,) if validation is None else (train, validation):
            labelled(dataset)
        _check(net, optimizer, validation, patience, functions | {"on_epoch": on_epoch, "on_step": on_step})
        best = None if patience is None else Best(net, patience, watch)
        if ranks.size > 1 or checkpoint is not None:
            in_use = functions | {"watch": watch if best else None}
            run = describe_run(net, train, validation, int(batch_size), patience, **in_use)
        if ranks.size > 1:
            ranks.begin(net, optimizer, describe_rank(net, optimizer, run | {"epochs": epochs}))
        with using(placement(net, None)[0]):
            if checkpoint is None or ranks.rank:
                return go_on(best, [])
            known = in_use | ({"batches": train.batches} if train.has_own_batches else {})
            saved = Checkpoint(checkpoint, net, optimizer, train.input_shape[1:], run, known, best)
            return while_claimed(checkpoint, lambda: resume(best, saved))

    def resume(best: Best | None, saved: Checkpoint) -> list[Record]:
        records, stopped = saved.resume(epochs)
        if stopped := (stopped and on_epoch is not None):
            print(f"{checkpoint} holds a finished run: on_epoch stopped it after epoch {len(records)}", file=sys.stderr)
        elif records:
            print(f"continuing from {checkpoint}, which holds {len(records)} of {epochs} epochs", file=sys.stderr)
        return go_on(best, records, saved, stopped)

    def go_on(
        best: Best | None, records: list[Record], saved: Checkpoint | None = None, stopped: bool = False
    ) -> list[Record]:
        (records, stopped), shown = ranks.gather((records, stopped))[0], progress and not ranks.rank
        trainer = Trainer(
            net, optimizer, train, validation, int(batch_size), loss, metric, augment, on_step, compile, ranks
        )
        restore = best.restore if best else lambda: None
        try:
            while len(records) < epochs and not stopped:
                if any(ranks.gather(best and best.is_out_of_patience(records))):
                    break
                records.append(trainer.epoch(len(records) + 1, epochs, shown))
                if best:
                    best.note(records)
                if saved:
                    saved.write(records)
                if shown:
                    print(f"{records[-1]}{trainer.scheduled_rates()}", flush=True)
                ranks.gather(None)  # so that all are well before on_epoch, which may use MPI itself
                stopped = any(ranks.gather(on_epoch is not None and _is_true(on_epoch(records[-1]))))
                if saved and (on_epoch is not None or stopped):  # again, with its answer and whatever it has changed
                    saved.write(records, stopped)
                if stopped and not ranks.rank:
                    print(f"on_epoch returned True, so the run stops after epoch {len(records)}", file=sys.stderr)
        except BaseException:
            with contextlib.suppress(ValueError):  # on_epoch may have changed the net, and the first error says more
                restore()
            raise
        restore()
        ranks.broadcast()
        name_outputs(net, trainer.classes)
        return records

    return ranks.together(start)


def _is_true(answer: Any) -> bool:
    """Python's, NumPy's or CuPy's ``True``. A function that writes a log may return a count, which means nothing."""
    is_array = isinstance(answer, np.ndarray | np.generic) or on_gpu(answer)
    return answer is True or (is_array and answer.dtype == bool and answer.size == 1 and bool(answer.all()))


def _check(
    net: Layer, optimizer: Optimizer, validation: Dataset | None, patience: int | None, functions: dict[str, Any]
) -> None:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            f"expected an optimizer, such as Adam(net.parameters()), got {optimizer!r}. One of your own must subclass "
            "Optimizer, and write its update"
        )
    if not set(optimizer.params) & set(net.parameters()):
        raise ValueError("the optimizer has none of this net's parameters: make it from net.parameters()")
    check_optimizer(net, optimizer)
    check_loss(net, functions["loss"])
    watches_loss = functions["watch"] is held_out_loss
    if (patience is None and not watches_loss) or (patience and validation is None and watches_loss):
        raise ValueError("early stopping needs patience, and either validation data or something else to watch")
    for name, function in functions.items():
        if function is not None and not callable(function):
            raise TypeError(f"{name} must be a function, got {function!r}")
