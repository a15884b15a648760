"""Samples that are held in memory, or read a batch at a time."""

import functools
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..backend import Array, device_for, on_gpu, to_numpy
from ..devices import device_of, move, on_its_device, resolve_device
from ..errors import raw_pixels
from ..randomness import rng
from ..validation import as_floats, as_numbers, require_float, require_int
from .keys import as_keys, needs_two_arguments, pick
from .naming import class_numbers, numbered, renumbered


class Dataset:
    """Inputs ``x``, their labels or targets ``y``, and the names of the ``classes``.

    With ``read``, ``x`` holds only keys, such as paths, and ``read(x)`` makes a batch's inputs from its keys. A
    ``read(x, y)`` makes the targets too, so ``y`` may then be keys as well.
    """

    read: Callable[..., Any] | None = None
    _reads_targets = False

    @on_its_device
    def __init__(
        self, x: Any, y: Any = None, classes: Sequence[str] | None = None, *, read: Callable[..., Any] | None = None
    ):
        if read is not None and not callable(read):
            raise TypeError(f"read must be a function, which makes a batch from its keys, got {read!r}")
        self.read, self._reads_targets = read, read is not None and needs_two_arguments(read)
        x = _as_inputs(x) if read is None else as_keys(x)
        if x.ndim == 0:
            raise ValueError(f"x must be a list or an array, with an item for each sample, got {x.item()!r}")
        if isinstance(classes, str):
            raise TypeError(f"classes must be a list of names, got the text {classes!r}")
        if y is not None and self._reads_targets:
            y = as_keys(y)
        elif y is not None:
            y, classes = numbered(y, classes)
            y = move(as_numbers(y, "y"), device_of(x))
            if y.ndim > 2 and y.dtype == np.uint8:
                raise raw_pixels(y, "y")
        if y is not None and y.shape[:1] != x.shape[:1]:
            raise ValueError(f"x has {len(x)} samples but y has shape {y.shape}")
        self.x, self.y = x, y
        self.classes = None if classes is None else [str(name) for name in classes]

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: Any) -> "Dataset":
        """The samples that a slice, an array of positions or a mask picks."""
        if not isinstance(index, slice):
            positions = np.arange(len(self))[to_numpy(index)]  # checked here, since a GPU would wrap a bad index
            if positions.ndim != 1:
                raise TypeError(
                    f"index a Dataset with a slice or a list, got {index!r}; one sample is dataset.take([i])"
                )
            index = move(positions, device_of(self.x))
        with device_for(self.x):
            return self._with(pick(self.x, index), pick(self.y, index), self.classes, self.read)

    def __repr__(self) -> str:
        labels, read = None if self.y is None else self.y.shape, ", read=..." if self.read else ""
        return f"Dataset(x={self.x.shape}, y={labels}, classes={self.classes and len(self.classes)}{read})"

    @property
    def input_shape(self) -> tuple[int, ...]:
        """That of all its inputs as one array, if they are like the first."""
        return len(self), *self.take(slice(1))[0].shape[1:]

    @property
    def has_own_batches(self) -> bool:
        return getattr(self.batches, "__func__", None) is not Dataset.batches

    @property
    def makes_targets(self) -> bool:
        """Whether a batch's targets can differ from its part of ``y``."""
        return self._reads_targets or self.has_own_batches

    def take(self, index: Any) -> tuple[Array, Array]:
        """One batch, ``(x, y)``, at a slice or some positions. On a GPU, positions are not checked."""
        with device_for(self.x):
            x, y = self.x[index], None if self.y is None else self.y[index]
            if self.read is None:
                return x, y
            if len(self) and not len(x):  # a user's function need not cope with no keys
                x, y = self.take(slice(1))
                return x[:0], None if y is None else y[:0]
            try:
                batch = self._read(x.copy(), None if y is None else y.copy())
            except Exception as error:
                keys = f"the keys {x.tolist()}" if x.ndim == 1 else f"rows {np.arange(len(self))[index].tolist()} of x"
                error.add_note(f"read gets a whole batch at a time, here {keys}")
                raise
        return batch.x, batch.y

    def _read(self, keys: Array, labels: Array) -> "Dataset":
        assert self.read
        if isinstance(keys, np.ndarray) and keys.ndim == 1:
            keys.flags.writeable = False  # sorting them would part them from their labels
        made = self.read(keys, labels) if self._reads_targets else self.read(keys)
        if made is None or (isinstance(made, tuple) and len(made) == 2) != self._reads_targets:
            raise TypeError("read(x) must return one array, and read(x, y), with two required arguments, a pair")
        x, y = made if self._reads_targets else (made, labels)
        if len(inputs := Dataset(x)) != len(keys):
            raise ValueError(f"read got {len(keys)} keys, and must make as many samples, but made {inputs.x.shape}")
        if (batch := Dataset(inputs.x, y, self.classes)).classes != self.classes:
            raise ValueError("read made labels that are text, so the Dataset needs a list of all their classes")
        return batch

    def _with(self, x: Any, y: Any, classes: Sequence[str] | None, read: Callable[..., Any] | None) -> "Dataset":
        if self.has_own_batches:
            raise TypeError(
                f"a {type(self).__name__} has its own batches, which a part or a copy of it would lose: "
                "split, move or renumber a plain Dataset, and make yours from that"
            )
        return Dataset(x, y, classes, read=read)

    def _then(self, change: Callable[["Dataset"], "Dataset"], classes: Sequence[str] | None) -> "Dataset":
        """The same keys, with that change to each batch once it is read."""
        return self._with(self.x, self.y, classes, functools.partial(_read_and_change, self, change))

    def to(self, device: str) -> "Dataset":
        """The same samples on ``device``. This data set stays where it is."""
        if self.read:
            return self._then(operator.methodcaller("to", resolve_device(device)), self.classes)
        return self._with(move(self.x, resolve_device(device)), self.y, self.classes, None)

    def numbered_as(self, classes: Sequence[str] | None) -> "Dataset":
        """With labels renumbered by name to follow ``classes``: a test set that is read alone may lack a class."""
        names, wanted = self.classes or [], [] if classes is None else [str(name) for name in classes]
        if names == wanted or max(class_numbers(names, wanted), default=-1) < 0:  # nothing to change, or to go by
            return self
        if self._reads_targets:
            return self._then(operator.methodcaller("numbered_as", wanted), wanted)
        y = None if self.y is None else renumbered(to_numpy(self.y), names, wanted)
        return self if y is None else self._with(self.x, y, wanted, self.read)

    def batches(self, size: int, *, shuffle: bool = False) -> Iterator[tuple[Array, Array]]:
        """``(x, y)`` for ``size`` samples at a time. The last batch may be shorter."""
        cuts = [slice(start, start + size) for start in range(0, len(self), require_int("batch size", size))]
        return self.shuffled(cuts) if shuffle else (self.take(cut) for cut in cuts)

    def shuffled(self, cuts: Sequence[slice]) -> Iterator[tuple[Array, Array]]:
        """``(x, y)`` for each slice of the samples, in a new random order."""
        order = move(rng().permutation(len(self)), device_of(self.x))
        return (self.take(order[cut]) for cut in cuts)

    def split(self, validation: float = 0.1, seed: int = 0, *, stratify: bool = False) -> tuple["Dataset", "Dataset"]:
        """``(train, validation)``, shuffled. The split depends on ``seed`` alone, and not on ``dl.rng()``.

        ``stratify`` holds out that share of each class.
        """
        held_out = max(round(require_float("validation", validation, high=1) * len(self)), 1)
        if validation == 0 or held_out >= len(self):
            raise ValueError(f"validation={validation} of {len(self)} samples leaves one part empty")
        order = np.random.default_rng(seed).permutation(len(self))
        held = _of_each_class(self.y, order, validation) if stratify else np.arange(len(self)) < held_out
        return self[order[~held]], self[order[held]]


def _as_inputs(x: Any) -> Array:
    for i, sample in enumerate(x) if isinstance(x, list | tuple) else ():
        if getattr(sample, "dtype", None) == np.uint8:  # among floats, NumPy would hide it
            raise raw_pixels(sample)
        if isinstance(sample, np.ndarray) and sample.shape != np.shape(x[0]):
            raise ValueError(f"all samples need one shape, but the first is {np.shape(x[0])} and x[{i}] {sample.shape}")
    if not on_gpu(x) and (x := np.asarray(x)).size and isinstance(x.flat[0], str | os.PathLike):
        raise TypeError("x holds text or paths, so it needs a function that makes a batch: Dataset(x, y, read=...)")
    if (x := as_numbers(x)).dtype == np.uint8:
        raise raw_pixels(x)
    return x if x.dtype.kind in "iu" else as_floats(x)


def _read_and_change(source: Dataset, change: Callable[[Dataset], Dataset], x: Array, y: Array) -> tuple[Array, Array]:
    batch = change(source._read(x, y))
    return batch.x, batch.y


def _of_each_class(y: Array, order: Array, share: float) -> Array:
    """Which places in ``order`` to hold out. Classes of one size would all round one way, so they share a quota."""
    labels = None if y is None or y.ndim > 2 else to_numpy(numbered(y[:], None)[0])[order]
    if labels is None or (labels != np.floor(labels * 1.0)).any():
        raise ValueError("stratify needs a class for each sample")
    classes, held = np.unique(labels, axis=0, return_inverse=True)[1].ravel(), np.zeros(len(order), bool)
    by_size: dict[int, list[Array]] = {}
    for members in sorted(np.split(np.argsort(classes, kind="stable"), np.cumsum(np.bincount(classes))[:-1]), key=min):
        by_size.setdefault(len(members), []).append(members)
    if labels.size == len(order) and by_size.keys() == {1}:
        raise ValueError("stratify needs classes, but no two samples have the same label")
    for size, alike in by_size.items():
        quota = round(share * size * len(alike))
        quota = quota if size == 1 else min(max(quota, 1), (size - 1) * len(alike))
        held[np.transpose(alike).ravel()[:quota]] = True  # from each class in turn
    if held.all() or not held.any():
        raise ValueError(f"validation={share} of each class leaves one part empty")
    return held
