"""Run the pieces of one operation on all cores, with the same result for any number of threads."""

import contextlib
import contextvars
import functools
import os
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from ..backend import Array, on_gpu

Item = TypeVar("Item")

MOST_THREADS = 8  # by default: each thread holds a piece of scratch memory, and all share the GIL
_threads = contextvars.ContextVar("threads", default=0)  # how many `each` may use; 0 outside `sharing_cores`


def thread_count() -> int:
    """The cores that this process may use, capped by ``OMP_NUM_THREADS``."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(cores, int(asked) if asked.isdecimal() and int(asked) else MOST_THREADS)


def each(
    like: Array,
    work: Callable[[Item], Any],
    items: Sequence[Item],
    collect: Callable[[Item, Any], None] | None = None,
    *,
    divisible: bool = False,
) -> None:
    """Call ``work(item)`` for every item, on threads unless ``like`` is on a GPU.

    ``collect(item, result)`` runs for one item at a time, in order, so it may add into shared arrays. An ``each``
    inside another runs on its caller's thread. If ``work`` is ``divisible``, meaning that it calls ``each`` itself,
    items too few to share out evenly run in turn and leave the threads to it.
    """
    if _threads.get() == 1 or on_gpu(like):
        return _in_turn(work, items, collect)
    with sharing_cores(like):
        threads = _threads.get()
        if threads == 1 or len(items) < 2 or (divisible and len(items) % threads and len(items) < 4 * threads):
            return _in_turn(work, items, collect)
        _pool.run(_Job(work, items, collect), min(threads, len(items)) - 1)


@contextlib.contextmanager
def sharing_cores(like: Array) -> Iterator[None]:
    """The settings that ``each`` works under. Wrap any product that runs between two calls of ``each`` in it too."""
    if _threads.get() or on_gpu(like):
        yield
        return
    token = _threads.set(thread_count())
    try:
        with _pool.one_blas_thread(), np.errstate(all="ignore"):
            np.setbufsize(2048)  # until errstate ends; NumPy copies runs shorter than its buffer before using them
            yield
    finally:
        _threads.reset(token)


def _in_turn(work: Callable[[Any], Any], items: Sequence[Any], collect: Callable[[Any, Any], None] | None) -> None:
    for item in items:
        result = work(item)
        if collect:
            collect(item, result)


class _Job:
    """One call of ``each``. Threads take the next item until none is left or one has failed."""

    def __init__(self, work: Callable[[Any], Any], items: Sequence[Any], collect: Callable[[Any, Any], None] | None):
        self.work, self.items, self.collect = work, items, collect
        self.taken = self.done = self.helping = 0
        self.error: BaseException | None = None
        self.lock = threading.RLock()  # entered directly, since Ctrl-C can strike inside a Condition's own __enter__
        self.changed = threading.Condition(self.lock)

    def help(self) -> None:
        with self.lock:
            self.helping += 1
        self.take_part()
        with self.lock:
            self.helping -= 1
            self.changed.notify_all()

    def take_part(self) -> None:
        _threads.set(1)
        try:
            while self._do_next():
                pass
        except BaseException as error:
            with self.lock:
                self.error = self.error or error
                self.changed.notify_all()

    def finish(self) -> None:
        """Wait for the helpers, after an error too: their items may be writing into the caller's arrays."""
        with self.lock:
            self.changed.notify_all()
            self.changed.wait_for(lambda: not self.helping)

    def _do_next(self) -> bool:
        with self.lock:
            if self.error or self.taken == len(self.items):
                return False
            index, self.taken = self.taken, self.taken + 1
        for library in _blas().lib_controllers:  # one that is built on OpenMP has a setting for each thread
            if getattr(library, "threading_layer", "") not in ("pthreads", "disabled"):
                library.set_num_threads(1)
        result = self.work(self.items[index])
        if self.collect:
            with self.lock:
                self.changed.wait_for(lambda: self.error or self.done == index)
            if not self.error:
                self.collect(self.items[index], result)
            with self.lock:
                self.done += 1
                self.changed.notify_all()
        return True


class _Pool:
    """Helper threads, started when first needed, and the BLAS setting that they work under."""

    def __init__(self) -> None:
        self.invitations: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.lock, self.blas_lock = threading.Lock(), threading.Lock()
        self.helpers = 0
        self.blas_limit: Any = None

    def run(self, job: _Job, helpers: int) -> None:
        with self.lock:
            while self.helpers < helpers:
                threading.Thread(target=self._serve, name="minidl", daemon=True).start()
                self.helpers += 1
        try:
            for _ in range(helpers):
                self.invitations.put(functools.partial(contextvars.copy_context().run, job.help))
            contextvars.copy_context().run(job.take_part)
            job.finish()
        except KeyboardInterrupt as error:  # it struck outside any item
            job.error = error
            job.finish()
        if job.error:
            raise job.error
        del job.work, job.collect  # an invitation still in the queue must not keep their arrays alive

    def _serve(self) -> None:
        while True:
            self.invitations.get()()

    @contextlib.contextmanager
    def one_blas_thread(self) -> Iterator[None]:
        """BLAS's own threads spin after each product, on the cores that ours need.

        The setting is the whole process's, so callers that have to change it take turns.
        """
        with self.blas_lock:
            if any((library.get_num_threads() or 1) > 1 for library in _blas().lib_controllers):
                try:
                    with _blas().limit(limits=1) as self.blas_limit:
                        yield
                finally:
                    self.blas_limit = None
                return
        yield


@functools.cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _start_afresh() -> None:
    """A forked child has none of its parent's threads."""
    global _pool
    if _pool.blas_limit:
        _pool.blas_limit.restore_original_limits()
    _pool = _Pool()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
