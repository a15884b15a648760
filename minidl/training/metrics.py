"""Loss and accuracy, added up where the arrays are."""

import collections
import copy
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .. import engine
from ..backend import Array, array_module, to_numpy
from ..checking.trial import packed_like, parts
from ..data.dataset import Dataset
from ..devices import device_of, move, on_its_device
from ..elementwise_losses import l1_loss, mse_loss, sigmoid_loss
from ..labels import Checked, are_probabilities, check_targets, label_count, weighted
from ..losses import log_softmax, softmax_loss, times_log
from ..targets import check_labels, one_hot

Loss: TypeAlias = Callable[[Array, Array], tuple[Array, Array]]
Metric: TypeAlias = Callable[[Array, Array], float]

# These losses check each batch's labels on the host. Checking all of them once spares a GPU that trip.
CHECKS: dict[Any, Any] = {softmax_loss: check_labels, sigmoid_loss: check_targets}
BUILT_IN = softmax_loss, sigmoid_loss, mse_loss, l1_loss
TOTALS = "total_loss", "total_weight", "correct", "answers", "mistakes", "corrected", "not_classes"


class Score(collections.namedtuple("Score", "loss accuracy")):
    """``accuracy`` is ``None`` unless the outputs score classes, and ``metric`` unless one was asked for."""

    metric: float | None = None

    def __str__(self) -> str:
        return _in_words(self.loss, self.accuracy, self.metric)


@dataclass(frozen=True)
class Record:
    """One epoch, counted from 1. ``loss``, ``accuracy`` and ``metric`` are taken as the weights change."""

    epoch: int
    loss: float
    accuracy: float | None
    val_loss: float | None
    val_accuracy: float | None
    seconds: float
    metric: float | None = None
    val_metric: float | None = None

    def __str__(self) -> str:
        parts = [f"epoch {self.epoch}: {_in_words(self.loss, self.accuracy, self.metric)}", f"{self.seconds:.1f} s"]
        if self.val_loss is not None:
            parts.insert(1, f"held out: {_in_words(self.val_loss, self.val_accuracy, self.val_metric)}")
        return " | ".join(parts)


def _in_words(loss: float, accuracy: float | None, metric: float | None) -> str:
    named = ("loss", loss, ".4f"), ("accuracy", accuracy, ".2%"), ("metric", metric, ".4g")
    return ", ".join(f"{name} {value:{form}}" for name, value, form in named if value is not None)


class Meter:
    """Applies a loss to batches of one data set and keeps the totals. Only the scores wait for a GPU."""

    def __init__(self, loss: Loss, dataset: Dataset, metric: Metric | None = None):
        self.labels = None if labelled(dataset).makes_targets else to_numpy(dataset.y)  # or they come batch by batch
        self.loss, self.metric = loss, metric
        self.kind, self.options = kind_and_options(loss)
        self.built_in = self.kind in BUILT_IN
        self.original = self.built_in and engine.is_original(self.kind)  # or it must be called as it is
        self.smoothed_weights = self.options.get("weights") is not None and self.options.get("label_smoothing")
        self.adds_up = self.original and not self.smoothed_weights  # whether a batch's loss follows from its parts'
        self.unchecked = self.kind in tuple(CHECKS)
        self.not_classes = not (self.built_in or self.labels is None or _are_classes(self.labels))
        self.mistakes: Any = 0  # under a user's loss, in all epochs so far
        self.corrected: Any = 0  # those of them for which it raises the label's output most, and not every output
        self.reset()

    def reset(self) -> None:
        self.total_loss: Any = 0.0
        self.total_weight: Any = 0
        self.correct: Any = 0
        self.answers: Any = 0
        self.batches: list[tuple[Array, Array]] = []  # for the metric

    def check(self, output: Array) -> None:
        """Check all labels against the output's shape, once."""
        if self.unchecked:
            if self.labels is not None:
                self.check_labels(self.labels, output)
            moved = {k: move(x, device_of(output)) for k, x in self.options.items() if "weight" in k and x is not None}
            self.options = self.options | moved
            self.unchecked = False

    def check_labels(self, labels: Array, output: Array) -> None:
        if self.kind in tuple(CHECKS):
            options = {name: value for name, value in self.options.items() if name != "label_smoothing"}
            try:
                CHECKS[self.kind](labels, (len(labels), *parts(output)[0].shape[1:]), **options)
            except ValueError as error:
                if self.loss is softmax_loss:
                    advice = "For yes-or-no labels or for regression, pass loss=sigmoid_loss or mse_loss"
                    error.args = (f"{error}\n{advice}",)
                raise
        elif not self.built_in:
            self.not_classes = self.not_classes or not _are_classes(labels)

    @on_its_device
    def add(self, output: Array, target: Array) -> Array:
        """Count a batch in, and return the gradient of its loss."""
        if self.built_in and isinstance(output, tuple):
            raise TypeError(
                f"the net's output is a tuple, but {self.kind.__name__} takes one array: pass your own loss="
            )
        if self.labels is None:
            self.check_labels(to_numpy(target), output)
        self.check(output)
        target = move(target, device_of(parts(output)[0]))
        if self.metric:
            self.batches.append((output, target))
        softmax, ignore = self.kind is softmax_loss, self.options.get("ignore")
        weight = label_count(output, target, self.options.get("weights"), ignore) if softmax else len(target)
        totals = self.total_loss, self.correct
        added = self.original and engine.add_loss(self.kind, output, target, totals, **self.options)
        gradient, self.total_loss, self.correct = added or self._add_loss(output, target, weight)
        if softmax and output.shape[1] > 1:
            self.answers += output.size // output.shape[1] if ignore is None else (target != ignore).sum()
        elif self.kind is sigmoid_loss:
            self.answers += output.size
        self.last_weight = weight
        self.total_weight += weight if isinstance(weight, int) else weight.astype(np.float64)
        return gradient

    def _add_loss(self, output: Array, target: Array, weight: Array) -> tuple[Array, Array, Array]:
        """The gradient, and the new totals of the loss and of the right answers."""
        checked = self.original and self.kind in CHECKS
        loss, gradient = self.kind(output, Checked(target), **self.options) if checked else self.loss(output, target)
        summed, right = array_module(target).asarray(loss).astype(np.float64) * weight, 0
        if self.kind is softmax_loss:  # an ignored label, if it is a class, is no right answer
            labels, ignore = target if target.ndim < output.ndim else target.argmax(axis=1), self.options.get("ignore")
            right = ((output.argmax(axis=1) == labels) & (labels != (-1 if ignore is None else ignore))).sum()
            if checked and self.smoothed_weights:  # then even labels of no weight add to the sum
                each = weighted(one_hot(output, target), target, **self.options)
                summed = -times_log(each, log_softmax(output, 1)).sum(dtype=np.float64)
        elif self.kind is sigmoid_loss:
            right = ((output > 0) == (target > 0.5)).sum()
        elif not (self.built_in or self.not_classes) and _scores_classes(output, target):
            right = self._count(output, target if target.ndim == 1 else target.argmax(axis=1), gradient)
        return gradient, self.total_loss + summed, self.correct + right

    def _count(self, output: Array, labels: Array, gradient: Array) -> Array:
        right = output.argmax(axis=1) == labels
        self.answers += right.size
        if getattr(gradient, "shape", None) == output.shape:
            pulled = ~right & (gradient != 0).any(axis=1)
            self.mistakes += pulled.sum()
            favoured = (gradient.argmin(axis=1) == labels) & (gradient.min(axis=1) < 0) & (gradient.max(axis=1) >= 0)
            self.corrected += (pulled & favoured).sum()
        return right.sum()

    def totals(self) -> dict[str, Any]:
        """On the host, for ``merged``."""
        numbers = {name: to_numpy(getattr(self, name)).item() for name in TOTALS}
        return numbers | {"batches": [(_joined([y]), to_numpy(target)) for y, target in self.batches]}

    def merged(self, shares: list[dict[str, Any]]) -> "Meter":
        """A meter with the sums of all ranks' ``totals``."""
        whole = copy.copy(self)
        vars(whole).update({name: sum(share[name] for share in shares) for name in TOTALS})
        whole.batches, self.batches = [batch for share in shares for batch in share["batches"]], []
        return whole

    def so_far(self) -> Score:
        """A user's loss may take labels without wanting the label's output to be the largest, as for an embedding."""
        loss = float(self.total_loss) / (float(self.total_weight) or math.inf)  # 0 if no label counts
        if self.not_classes or not int(self.answers) or int(self.corrected) < 0.75 * int(self.mistakes):
            return Score(loss, None)
        return Score(loss, math.nan if math.isnan(loss) else int(self.correct) / int(self.answers))

    def score(self) -> Score:
        """The metric sees all samples at once, since one such as F1 is no mean over batches."""
        score = self.so_far()
        if self.metric:
            value = np.asarray(self.metric(*map(_joined, zip(*self.batches))))
            if value.size != 1 or value.dtype.kind not in "biuf":
                raise TypeError(f"metric(outputs, targets) must return one number, got {value!r}")
            score.metric, self.batches = float(value.item()), []
        return score


def kind_and_options(loss: Loss) -> tuple[Any, dict[str, Any]]:
    return (loss.func, loss.keywords) if isinstance(loss, functools.partial) else (loss, {})


def _joined(batches: Sequence[Any]) -> Any:
    """Arrays, or tuples of them, end to end on the host."""
    columns = zip(*map(parts, batches))
    return packed_like(batches[0], (np.concatenate([np.atleast_1d(to_numpy(a)) for a in each]) for each in columns))


def usable(dataset: Dataset) -> Dataset:
    if not isinstance(dataset, Dataset):
        raise TypeError(f"expected a Dataset, as in Dataset(x, y), got a {type(dataset).__name__}")
    if not hasattr(dataset, "x") or type(dataset).__getitem__ is not Dataset.__getitem__:
        raise TypeError(
            f"samples are not taken one by one from a {type(dataset).__name__}: give Dataset(keys, y, read=...) "
            "a function that makes a batch"
        )
    return dataset


def labelled(dataset: Dataset) -> Dataset:
    if len(usable(dataset)) == 0 or not (dataset.has_own_batches or dataset.take(slice(1))[1] is not None):
        raise ValueError(f"expected samples with labels, got {dataset}")
    return dataset


def _scores_classes(output: Array, target: Array) -> bool:
    return getattr(output, "ndim", 0) == 2 and output.shape[1] > 1 and target.shape[1:] in ((), output.shape[1:])


def _are_classes(labels: Array) -> bool:
    if labels.ndim == 1:
        return bool((labels == np.floor(labels * 1.0)).all())
    return labels.ndim == 2 and bool(are_probabilities(labels).all())
