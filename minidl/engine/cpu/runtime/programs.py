"""Record once which kernels a function calls, and on what parts of its arrays. Then replay that without Python.

While it is recorded, a function has blank arrays of the real ones' shapes, and its kernels do not run. It finds their
parts by NumPy's slicing, which stays in bounds. Kernels check nothing, so all their safety comes from here.
"""

import bisect
import contextlib
import contextvars
import ctypes
import functools
import itertools
import math
import operator
import struct
from array import array as Words
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ....backend import Array
from ....layers.tensors import Shape
from . import memory, team
from .llvm import LANES, MOST_WORDS
from .team import DATA, PRIVATE, SLOT_SHIFT

Item = TypeVar("Item")

SHARED, FIRST_ARGUMENT = PRIVATE + 1, PRIVATE + 2  # slots
SHARES = 8  # a long sum is taken in so many shares, whatever the number of threads, so that its bits never vary
LEAST_PRIVATE = 1 << 18
LINE = 16  # the numbers in a cache line
MOST_ARRAYS = 1200  # in one program, since a word has only so many bits for its slot
MOST_TASKS = 256  # between two looks for a Ctrl-C
_layout = operator.attrgetter("shape", "__class__", "dtype", "flags.c_contiguous")


def program(function: Callable[..., None]) -> Callable[..., None]:
    """Its first argument is any hashable options. The others are contiguous float32 arrays, or ``None``."""

    @functools.lru_cache(512)
    def recorded(options: Any, *layouts: Any) -> Recording:
        if any(layout and layout[1:] != (np.ndarray, np.float32, True) for layout in layouts):
            raise RuntimeError(f"{function.__name__} needs contiguous float32 arrays")
        shapes = [layout and layout[0] for layout in layouts]
        return contextvars.copy_context().run(Recording, function, options, shapes)

    @functools.wraps(function)
    def replay(options: Any, *arrays: Array) -> None:
        recording = recorded(options, *[None if array is None else _layout(array) for array in arrays])
        if tape := memory.tape.get():
            tape.add(recording.play, arrays)
        recording.play(arrays)

    return replay


class Recording:
    """A list of *stages*, one after another. The tasks of one stage may run at the same time."""

    def __init__(self, function: Callable[..., None], options: Any, shapes: Sequence[Shape | None]):
        self.words = Words("q")
        self.stages: list[list[int]] = []  # where each task starts among the words
        self.in_task = False
        self.constants: dict[int, Array] = {}
        self.blanks: list[tuple[int, int, Array]] = []  # each one's address, and its own slot, in order of address
        self.slots = FIRST_ARGUMENT + len(shapes)
        self.scratch: dict[tuple[int, str], tuple[int, dict[int, Array]]] = {}  # each name's own slot, and its blanks
        self.patterns: dict[Any, tuple[Array, list[int]]] = {}
        _recording.set(self)
        slots = enumerate(shapes, FIRST_ARGUMENT)
        function(options, *[None if shape is None else self.blank(shape, slot) for slot, shape in slots])
        self._finish()

    def blank(self, shape: Shape, slot: int) -> Array:
        array = np.empty(shape, np.float32)
        bisect.insort(self.blanks, (array.ctypes.data, slot, array))
        return array

    def address(self, view: Array) -> int:
        """A word, with the slot of the blank array that holds ``view`` and how far in it starts."""
        start = ctypes.c_int64.from_address(id(view) + DATA).value  # view.ctypes.data, which takes five times as long
        index = bisect.bisect(self.blanks, (start + 1,)) - 1
        if index >= 0 and start < self.blanks[index][0] + self.blanks[index][2].nbytes:
            return (self.blanks[index][1] << SLOT_SHIFT) + start - self.blanks[index][0]
        if view.flags.writeable:  # such as the copy that a reshape can make
            raise RuntimeError("a kernel was given an array that is neither an argument, scratch nor a constant")
        self.constants[id(view)] = view
        return start

    def _finish(self) -> None:
        """Lay the scratch arrays end to end, and let go of the blanks."""
        sizes, moves = {PRIVATE: 0, SHARED: 0}, [0] * self.slots
        for (slot, _), (own_slot, blanks) in self.scratch.items():
            moves.append((slot - own_slot << SLOT_SHIFT) + 4 * sizes[slot])
            sizes[slot] += spaced(max(blanks))
        self.private, self.shared = sizes.values()
        words = np.array(self.words)
        words += np.array(moves)[_slots(words)]
        stages = [stage[i : i + MOST_TASKS] for stage in self.stages for i in range(0, len(stage), MOST_TASKS)]
        tables = [words.ctypes.data + 8 * np.array(stage, np.int64) for stage in stages]
        self.runs = [(table.ctypes.data + table.nbytes, len(table)) for table in tables]
        self.kept = words, tables
        self.pack = struct.Struct(f"{self.slots}q").pack
        del self.words, self.stages, self.blanks, self.scratch, self.patterns

    def play(self, arrays: Sequence[Array]) -> None:
        threads = team.in_use()
        step = max(self.private, LEAST_PRIVATE)  # so that each thread finds its own in its cache from last time
        private, shared = memory.borrow(threads.size * step, self.shared)
        threads.run(self.runs, self.pack(4 * step, id(private), id(shared), *map(id, arrays)))
        memory.give_back(private, shared)


_recording: contextvars.ContextVar[Recording] = contextvars.ContextVar("recording")


def in_parallel(items: Iterable[Item]) -> Iterator[Item]:
    """A loop over this is a stage, with a task for each item. Inside a task it is an ordinary loop."""
    recording = _recording.get()
    if recording.in_task:
        yield from items
        return
    recording.stages.append([])
    recording.in_task = True
    for item in items:
        recording.stages[-1].append(len(recording.words))
        yield item
        recording.words.append(0)
    recording.in_task = False


@contextlib.contextmanager
def reusing(key: Any, *views: Array | None) -> Iterator[bool]:
    """Gives whether this ``key`` and layout of the views is new. If not, the first block's calls are copied and moved.

    Of the arrays that the views are parts of, the block must use no other part. Recording is then ten times as quick.
    """
    recording, start = _recording.get(), len(_recording.get().words)
    given = [view for view in views if view is not None]
    places = [recording.address(view) if view.size else 0 for view in given]
    key = key, *((view.shape, view.strides) for view in given)
    if key not in recording.patterns:
        yield True
        recording.patterns[key] = np.array(recording.words[start:]), places
        return
    words, old_places = recording.patterns[key]
    moves = np.zeros(recording.slots + len(recording.scratch), np.int64)
    for old, new in zip(old_places, places):
        moves[new >> SLOT_SHIFT] = new - old
    recording.words.frombytes((words + moves[_slots(words)]).tobytes())
    yield False


def reused(work: Callable[..., None], *views: Array | None, key: Any = None) -> None:
    """``work(*views)``, within ``reusing``."""
    with reusing((work, key), *views) as is_new:
        if is_new:
            work(*views)


def _slots(words: Array) -> Array:
    return (words + (1 << SLOT_SHIFT - 1)) >> SLOT_SHIFT


def record(kernel: Any, *arguments: Any) -> None:
    """A call of a kernel, with whole numbers and the addresses of arrays."""
    recording = _recording.get()
    assert len(arguments) <= MOST_WORDS
    recording.constants[id(kernel)] = kernel  # two threads may each have compiled one, and the cache keeps only one
    for _ in in_parallel([kernel]):
        words = [recording.address(each) if isinstance(each, np.ndarray) else int(each) for each in arguments]
        recording.words.extend([kernel.address, len(words), *words])


def scratch(name: str, shape: Shape, *, shared: bool = False, spaced_from: int | None = None) -> Array:
    """An array of the thread's own, unless it is ``shared``. All arrays of one name start at one address.

    With ``spaced_from``, each block of the axes from that one on takes an odd number of cache lines.
    """
    recording, slot = _recording.get(), SHARED if shared else PRIVATE
    split = len(shape) if spaced_from is None else spaced_from
    blocks, size = math.prod(shape[:split]), math.prod(shape[split:])
    step = size if spaced_from is None else spaced(size)
    own_slot, blanks = recording.scratch.setdefault((slot, name), (recording.slots + len(recording.scratch), {}))
    if blocks * step not in blanks:
        blanks[blocks * step] = recording.blank((blocks * step,), own_slot)
    return blanks[blocks * step].reshape(blocks, step)[:, :size].reshape(shape)


def spaced(size: int) -> int:
    """Rounded up to an odd number of cache lines. Rows that are a power of two apart would evict each other."""
    return (-(-size // LINE) | 1) * LINE


def whole_vectors(size: int) -> int:
    return -(-size // LANES) * LANES


def constant(values: Any, dtype: Any = np.float32) -> Array:
    array = np.array(values, dtype, order="C")
    array.flags.writeable = False
    return array


@functools.lru_cache(1024)
def offsets(shape: Shape, strides: Shape) -> Array:
    """A table of where each element of such an array is, in numbers from its first."""
    along = [np.arange(size) * (stride // 4) for size, stride in zip(shape, strides)]
    return constant(functools.reduce(np.add.outer, along, np.zeros((), int)).ravel(), np.int64)


def strided(array: Array, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """``as_strided``, checked to stay within ``array``."""
    view = np.lib.stride_tricks.as_strided(array, shape, strides)
    (low, high), (first, last) = byte_bounds(array), byte_bounds(view)
    if not low <= first <= last <= high:
        raise RuntimeError("a view reaches outside its array")
    return view


def cut(length: int, pieces: int, unit: int = 1) -> list[slice]:
    """At most so many near-equal slices of ``range(length)``, which start at multiples of ``unit``."""
    units = -(-length // unit)
    pieces = max(min(pieces, units), 1)
    edges = [min(units * i // pieces * unit, length) for i in range(pieces + 1)]
    return list(itertools.starmap(slice, itertools.pairwise(edges)))
