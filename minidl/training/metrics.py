"""Loss and accuracy, added up where the arrays are."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..backend import Array, array_module, to_numpy
from ..data.dataset import Dataset
from ..engine import cross_entropy
from ..losses import are_probabilities, check_labels, mse_loss, softmax_loss

Loss: TypeAlias = Callable[[Array, Array], tuple[Array, Array]]


class Score(NamedTuple):
    """Means over samples. ``accuracy`` is ``None`` unless the outputs score classes."""

    loss: float
    accuracy: float | None

    def __str__(self) -> str:
        return f"loss {self.loss:.4f}" + ("" if self.accuracy is None else f", accuracy {self.accuracy:.2%}")


@dataclass(frozen=True)
class Record:
    """One epoch, counted from 1. ``loss`` and ``accuracy`` are taken while training, as the weights change."""

    epoch: int
    loss: float
    accuracy: float | None
    val_loss: float | None
    val_accuracy: float | None
    seconds: float

    def __str__(self) -> str:
        held_out = "" if self.val_loss is None else f" | held out: {Score(self.val_loss, self.val_accuracy)}"
        return f"epoch {self.epoch}: {Score(self.loss, self.accuracy)}{held_out} | {self.seconds:.1f} s"


class Meter:
    """Applies a loss to batches of one data set and keeps the totals. Only ``score`` waits for a GPU."""

    def __init__(self, loss: Loss, dataset: Dataset):
        self.labels = to_numpy(labelled(dataset).y)
        function, options = (loss.func, loss.keywords) if isinstance(loss, functools.partial) else (loss, {})
        self.built_in = function in (softmax_loss, mse_loss)
        # softmax_loss checks each batch's labels on the host. Checking all of them once spares a GPU that trip.
        self.must_check_labels = function is softmax_loss
        self.loss: Loss = functools.partial(cross_entropy, **options) if self.must_check_labels else loss
        self.classifying = function is not mse_loss and _are_classes(self.labels)
        self.mistakes: Any = 0  # under a user's loss
        self.corrected: Any = 0  # those of them for which it raises the label's output most, and not every output
        self.reset()

    def reset(self) -> None:
        self.samples = 0
        self.total_loss: Any = 0.0
        self.correct: Any = None

    def check(self, output: Array) -> None:
        """Check all labels against the number of classes, once."""
        if self.must_check_labels:
            check_labels(self.labels, (len(self.labels), *output.shape[1:]))
            self.must_check_labels = False

    def add(self, output: Array, target: Array) -> Array:
        """Count a batch in, and return the gradient of its loss."""
        self.check(output)
        loss, gradient = self.loss(output, target)
        self.samples += len(output)
        self.total_loss += array_module(output).asarray(loss).astype(np.float64) * len(output)
        if self.classifying and output.ndim == 2 and output.shape[1] > 1 and target.shape[1:] in ((), output.shape[1:]):
            self._count(output, target if target.ndim == 1 else target.argmax(axis=1), gradient)
        return gradient

    def _count(self, output: Array, labels: Array, gradient: Array) -> None:
        right = output.argmax(axis=1) == labels
        self.correct = right.sum() if self.correct is None else self.correct + right.sum()
        if not self.built_in and getattr(gradient, "shape", None) == output.shape:
            pulled = ~right & (gradient != 0).any(axis=1)
            self.mistakes += pulled.sum()
            favoured = (gradient.argmin(axis=1) == labels) & (gradient.min(axis=1) < 0) & (gradient.max(axis=1) >= 0)
            self.corrected += (pulled & favoured).sum()

    def score(self) -> Score:
        """A user's loss may take labels without wanting the label's output to be the largest, as for an embedding."""
        loss = float(self.total_loss) / self.samples
        if self.correct is None or int(self.corrected) < 0.75 * int(self.mistakes):
            return Score(loss, None)
        return Score(loss, math.nan if math.isnan(loss) else int(self.correct) / self.samples)


def labelled(dataset: Dataset) -> Dataset:
    if not isinstance(dataset, Dataset):
        raise TypeError(f"expected a Dataset, as in Dataset(x, y), got a {type(dataset).__name__}")
    if dataset.y is None or len(dataset) == 0:
        raise ValueError(f"expected samples with labels, got {dataset}")
    return dataset


def _are_classes(labels: Array) -> bool:
    if labels.ndim == 1:
        return bool((labels == np.floor(labels * 1.0)).all())
    return labels.ndim == 2 and bool(are_probabilities(labels).all())
