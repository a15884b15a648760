"""How many threads the engine uses."""

import contextvars
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

MOST_THREADS = 8  # by default

core_sharers = contextvars.ContextVar("core_sharers", default=1)  # the processes that train on these cores


def usable_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def thread_count(sharers: int = 1) -> int:
    """This process's share of its cores, capped by ``OMP_NUM_THREADS``."""
    cores = max(len(usable_cores()) // sharers, 1)
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(cores, int(asked) if asked.isdecimal() and int(asked) else MOST_THREADS)


def on_all_cores(work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """``work(item)`` for every item. This suits NumPy and SciPy calls that are long enough to share the GIL."""
    threads = min(thread_count(core_sharers.get()), len(items))
    with ThreadPoolExecutor(max(threads, 1)) as pool:
        return list((pool.map if threads > 1 else map)(work, items))
