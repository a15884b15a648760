"""Run the pieces of one operation on all cores, with the same result for any number of threads."""

import contextvars
import functools
import os
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from . import blas

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_THREADS = 8  # by default: each thread holds a piece of scratch memory, and all share the GIL
_threads = contextvars.ContextVar("threads", default=0)  # how many `each` may use; 0 outside `sharing_cores`


def thread_count() -> int:
    """The cores that this process may use, capped by ``OMP_NUM_THREADS``."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(cores, int(asked) if asked.isdecimal() and int(asked) else MOST_THREADS)


def each(
    work: Callable[[Item], Any],
    items: Sequence[Item],
    collect: Callable[[Item, Any], None] | None = None,
    *,
    divisible: bool = False,
) -> None:
    """Call ``work(item)`` for every item, on threads.

    ``collect(item, result)`` runs for one item at a time, in order, so it may add into shared arrays. An ``each``
    inside another runs on its caller's thread. If ``work`` is ``divisible``, meaning that it calls ``each`` itself,
    items too few to share out evenly run in turn and leave the threads to it.
    """
    threads = _threads.get()
    if not threads:
        return sharing_cores(lambda: each(work, items, collect, divisible=divisible))
    uneven = len(items) % threads and len(items) < 4 * threads
    if threads > 1 and len(items) > 1 and not (divisible and uneven):
        return _Job(work, items, collect, min(threads, len(items))).run()
    for item in items:
        result = work(item)
        if collect:
            collect(item, result)


def sharing_cores(function: Callable[[], Result]) -> Result:
    """Call ``function`` under the settings that ``each`` works under, as any product between two of its calls needs."""
    if _threads.get():
        return function()

    def call(blas_is_limited: bool) -> Result:
        _threads.set(thread_count() if blas_is_limited else 1)  # our threads and BLAS's would fight for the cores
        np.seterr(all="ignore")
        np.setbufsize(2048)  # NumPy copies runs shorter than its buffer before using them
        return function()

    # The settings go with the copied context, even if a Ctrl-C ends the call.
    return contextvars.copy_context().run(blas.on_one_thread, call)


class _Job:
    """One call of ``each``. Threads take the next item until none is left or one has failed."""

    def __init__(
        self, work: Callable[[Any], Any], items: Sequence[Any], collect: Callable[[Any, Any], None] | None, threads: int
    ):
        self.work, self.items, self.collect, self.threads = work, items, collect, threads
        self.failed = False
        self.errors: list[BaseException] = []
        self.helping: list[threading.Lock] = []  # each is held by a helper until it leaves
        self.collecting, self.collected = threading.Lock(), 0
        self.results: dict[int, Any] = {}  # those that wait for an earlier item
        # Results hold memory, so only a few items are let out ahead of the one to be collected next.
        self.ahead = 2 * threads if collect else len(items) + threads
        self.indices: queue.SimpleQueue[int] = queue.SimpleQueue()
        for index in range(self.ahead):
            self.indices.put(index)

    def run(self) -> None:
        try:
            _pool.invite(self._help, self.threads - 1)
            contextvars.copy_context().run(self._take_part)
            self._wait()
        except KeyboardInterrupt as error:  # it struck outside any item
            self._fail(error)
            self._wait()  # the helpers' items may be writing into the caller's arrays
        del self.work, self.collect  # an invitation that is still open must not keep their arrays alive
        if self.errors:
            del self.errors[1:]
            raise self.errors.pop()  # nor must a cycle through its traceback

    def _help(self) -> None:
        lock = threading.Lock()
        with lock:
            self.helping.append(lock)
            self._take_part(helper=True)

    def _take_part(self, helper: bool = False) -> None:
        _threads.set(1)
        try:
            while (index := self.indices.get()) < len(self.items) and not self.failed:
                if helper:
                    blas.limit_helper()
                self._finish(index, self.work(self.items[index]))
        except BaseException as error:
            self._fail(error)

    def _finish(self, index: int, result: Any) -> None:
        if self.collect:
            with self.collecting:
                self.results[index] = result
                while self.collected in self.results and not self.failed:
                    self.collect(self.items[self.collected], self.results.pop(self.collected))
                    self.indices.put(self.collected + self.ahead)
                    self.collected += 1

    def _fail(self, error: BaseException) -> None:
        self.errors.append(error)
        self.failed = True
        for _ in range(self.threads):  # wakes any thread that waits for an index
            self.indices.put(len(self.items))

    def _wait(self) -> None:
        for lock in self.helping:
            with lock:
                pass


class _Pool:
    """Helper threads, started when first needed."""

    def __init__(self) -> None:
        self.invitations: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.lock, self.helpers = threading.Lock(), 0

    def invite(self, task: Callable[[], None], helpers: int) -> None:
        with self.lock:
            while self.helpers < helpers:
                threading.Thread(target=self._serve, name="minidl", daemon=True).start()
                self.helpers += 1
        for _ in range(helpers):
            self.invitations.put(functools.partial(contextvars.copy_context().run, task))

    def _serve(self) -> None:
        while True:
            self.invitations.get()()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.__init__)  # type: ignore[misc]  # a child has none of its parent's threads
