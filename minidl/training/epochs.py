"""One epoch: forward, loss, backward and step for each batch, then validation."""

import functools
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from tqdm import tqdm

from .. import engine
from ..backend import Array
from ..classes import matched, name_outputs, names_to_train
from ..data.dataset import Dataset
from ..data.naming import is_renumbered
from ..devices import device_of, has_room, in_type, move
from ..layers.base import Layer, checked_forward
from ..layers.normalisation import BatchNorm
from ..layers.state import placement
from ..optim import Optimizer
from ..randomness import replayed
from . import mistakes
from .augmenting import Augmenter
from .guard import Guard, guard_for
from .inference import default_batch_size, measure
from .metrics import Loss, Meter, Metric, Record, Score
from .ranks import Ranks

REPORT_SECONDS = 0.25  # between readings of the loss, each of which makes a GPU wait


class Trainer:
    """The epochs of one call of ``fit``."""

    def __init__(
        self,
        net: Layer,
        optimizer: Optimizer,
        train: Dataset,
        validation: Dataset | None,
        batch_size: int,
        loss: Loss,
        metric: Metric | None,
        augment: Callable[..., Any] | None,
        on_step: Callable[[float], object] | None,
        compile: bool,
        ranks: Ranks,
    ):
        self.net, self.optimizer, self.batch_size, self.ranks = net, optimizer, batch_size, ranks
        (self.device, self.dtype), self.shape, self.on_step = placement(net, None), train.input_shape, on_step
        if ranks.size > 1 and any(each is not None and each.has_own_batches for each in (train, validation)):
            raise TypeError("ranks cannot share out a subclass's own batches: use Dataset(read=) or augment instead")
        self.compile, self.model = compile, engine.InJob(net) if compile else net
        names = engine.as_one_job(net, self.shape, lambda: names_to_train(net, train), compile=False)
        self.classes = ranks.gather(names)[0]
        given, train = train, train.numbered_as(self.classes)
        self.meter, self.train = Meter(loss, train, metric), _on_device_if_room(train, self.device)
        self.augment = Augmenter(augment, train) if augment else None
        if is_renumbered(given.classes or [], self.classes):
            if self.augment and self.augment.paired:
                raise ValueError(mistakes.BY_NUMBER.format("an augment(x, y) perhaps", given.classes, self.classes))
            checked, self.meter.metric = mistakes.for_renumbered(loss, metric, given, self.classes)
            if checked is not loss:  # a trial, since a second call in each step would repeat whatever else it does
                replayed(measure, net, train, Meter(checked, train), batch_size, compile)
        self.warned = False
        self.pooled_loss = ranks.size > 1 and not self.meter.adds_up  # then each rank applies it to the whole batch
        self.held_out = None
        if validation is not None:
            validation = matched(validation, self.classes)
            size = min(batch_size, default_batch_size(net, *validation.take(slice(1))))
            batches = ranks.share(slice(0, math.ceil(len(validation) / size)))
            share = validation[batches.start * size : batches.stop * size] if ranks.size > 1 else validation
            self.held_out = _on_device_if_room(share, self.device), Meter(loss, validation, metric), size
        optimizer.zero_grad()

    def epoch(self, epoch: int, epochs: int, progress: bool) -> Record:
        self.ranks.broadcast()
        started = time.perf_counter()
        mistakes.check_optimizer(self.net, self.optimizer)  # again, since on_epoch may have changed the net
        mistakes.warn_of_spent_schedule(self.optimizer, len(_cuts(len(self.train), self.batch_size)))
        warn_if_unchanged = mistakes.watch_own_update(self.optimizer)
        guard = self._train(epoch, epochs, progress)
        warn_if_unchanged()
        self.ranks.broadcast()  # for its buffers
        trained, tested = self._score(self.meter, self.pooled_loss), Score(None, None)
        if self.held_out:
            validation, meter, size = self.held_out
            measure(self.net, validation, meter, size, self.compile)
            tested = self._score(meter)
            guard.require_finite("validation loss", tested.loss)
        record = Record(epoch, *trained, *tested, time.perf_counter() - started, trained.metric, tested.metric)
        return self.ranks.gather(record)[0]

    def _train(self, epoch: int, epochs: int, progress: bool) -> Guard:
        guard = guard_for(self.net, self.optimizer, epoch)
        self.meter.reset()
        try:
            steps = functools.partial(self._steps, guard, f"epoch {epoch}/{epochs}", progress)
            # Only the epochs so far count, so that a run can be lengthened exactly.
            engine.as_one_job(self.net, self.shape, steps, self.compile, epoch, len(self.train) // self.batch_size)
        except BaseException:
            guard.undo()
            raise
        finally:
            guard.zero_gradients()
        return guard

    def scheduled_rates(self) -> str:
        """For a line of progress: what each schedule gave for the last step."""
        rates = [group.get("lr", self.optimizer.lr) for group in self.optimizer.groups]
        shown = dict.fromkeys(f"{lr(self.optimizer.steps - 1):.3g}" for lr in rates if callable(lr))
        return f" | rate {', '.join(shown)}" if shown else ""

    def _score(self, meter: Meter, pooled: bool = False) -> Score:
        return meter.merged(self.ranks.gather(meter.totals())[: 1 if pooled else None]).score()

    def _steps(self, guard: Guard, title: str, progress: bool) -> None:
        engine.in_fit_step.set(True)  # until the job ends
        cuts, reported = _cuts(len(self.train), self.batch_size), time.perf_counter()
        first_step = self.optimizer.steps
        hidden = None if progress else True  # None hides the bar unless it goes to a terminal
        has_batch_norm = self.ranks.size > 1 and any(isinstance(item, BatchNorm) for _, item in self.net.walk())
        if self.train.has_own_batches:
            batches = self.train.batches(self.batch_size, shuffle=True)
        else:
            batches = self.train.shuffled([self.ranks.share(cut, least=1 + has_batch_norm) for cut in cuts])
        self.ranks.seed_each_rank()  # now that all have drawn the same order
        with tqdm(batches, title, len(cuts), leave=False, disable=hidden) as bar:
            for i, (x, y) in enumerate(bar):
                before = self._totals()
                weight = self._add_gradients(in_type(move(x, self.device), self.dtype), y)
                if self.ranks.size > 1:
                    guard.check_share(self.meter.total_loss)
                    self.ranks.average_gradients(self.optimizer, float(weight))
                if self.on_step:
                    added = self.ranks.gather(self._totals() - before)[: 1 if self.pooled_loss else None]
                    loss, count = np.sum(added, axis=0).tolist()
                    self.on_step(loss / (count or math.inf))
                guard.step(self.meter.total_loss)
                if i == 0:  # only now, so that a call that is refused renames nothing
                    name_outputs(self.net, self.classes)
                if time.perf_counter() - reported > REPORT_SECONDS:
                    guard.check()
                    if not bar.disable:
                        bar.set_postfix_str(f"{self.meter.so_far()}{self.scheduled_rates()}", refresh=False)
                    reported = time.perf_counter()
        if self.train.has_own_batches and self.optimizer.steps == first_step:
            raise ValueError(f"{type(self.train).__name__}.batches gave no batch in {title}")
        guard.check()

    def _totals(self) -> Array:
        """For ``on_step`` alone, since reading them makes a GPU wait."""
        return self.on_step and np.array([float(self.meter.total_loss), float(self.meter.total_weight)])

    def _add_gradients(self, x: Array, y: Array) -> Array:
        """Returns how much they weigh beside those of other ranks."""
        output = cache = None
        if len(x):  # a rank's share may be empty
            if self.augment:
                x, y = self.augment(x, move(y, self.device))
                x = in_type(x, self.dtype) if hasattr(x, "dtype") else x
            output, cache = checked_forward(self.model, x)
            if not self.warned:
                self.warned = True
                mistakes.warn_of_float64(self.net, x, output)
            mistakes.check_class_axis(self.net, self.meter.kind, output)
            if self.augment and self.augment.paired and self.device == "cpu":  # it may have made new labels
                self.meter.check_labels(y, output)
            if self.held_out:  # to refuse bad labels now, and not after an epoch
                self.held_out[1].check(output)
        if self.pooled_loss:
            outputs, targets, mine = self.ranks.pool(output, move(y, self.device))
            gradient, weight = self.ranks.size * self.meter.add(outputs, targets)[mine], 1
        elif len(x):
            gradient, weight = self.meter.add(output, y), self.meter.last_weight
        else:
            return 0
        if len(x):
            self.model.backward_params(gradient, cache)
        return weight


def _on_device_if_room(dataset: Dataset, device: str) -> Dataset:
    """The data set on ``device`` if it fits there; otherwise its batches go one at a time."""
    movable = not (dataset.read or dataset.has_own_batches) and device_of(dataset.x) != device
    if movable and has_room(device, dataset.x.nbytes + dataset.y.nbytes):
        return dataset.to(device)
    return dataset


def _cuts(samples: int, size: int) -> list[slice]:
    """A last batch of one joins the batch before, since BatchNorm cannot train on one sample."""
    starts = list(range(0, samples, size))
    if samples % size == 1 and len(starts) > 1:
        starts.pop()
    return [slice(start, stop) for start, stop in zip(starts, [*starts[1:], samples])]
