"""How many threads the engine uses."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

MOST_THREADS = 8  # by default


def thread_count() -> int:
    """The cores that this process may use, capped by ``OMP_NUM_THREADS``."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(cores, int(asked) if asked.isdecimal() and int(asked) else MOST_THREADS)


def on_all_cores(work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """``work(item)`` for every item. This suits NumPy and SciPy calls that are long enough to share the GIL."""
    threads = min(thread_count(), len(items))
    with ThreadPoolExecutor(max(threads, 1)) as pool:
        return list((pool.map if threads > 1 else map)(work, items))
