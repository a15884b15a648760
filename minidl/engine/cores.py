"""How many threads the engine uses."""

import contextvars
import ctypes
import math
import os
import platform
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

MOST_THREADS = 8  # by default

core_sharers = contextvars.ContextVar("core_sharers", default=1)  # the processes that train on these cores


def usable_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def quota(root: Path = Path("/")) -> float:
    """How many cores' time a container allows: the least that its control group, or any above that, is given."""
    limits = [math.inf]
    for _, controllers, group in (line.split(":", 2) for line in _text(root / "proc/self/cgroup").splitlines()):
        for above in (Path(group), *Path(group).parents) if "cpu" in (controllers or "cpu").split(",") else ():
            folder = root / "sys/fs/cgroup" / controllers / above.relative_to(above.anchor)
            names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)  # versions 1 and 2
            words = [word for name in names for word in _text(folder / name).split()]
            if len(words) == 2 and words[0].isdecimal():
                limits.append(int(words[0]) / int(words[1]))
    return min(limits)


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8", "replace")
    except OSError:
        return ""


def performance_cores() -> float:
    """On Apple silicon. All threads would wait for a task on one of the slower cores."""
    count, size = ctypes.c_int(), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
    if platform.system() == "Darwin":
        name = b"hw.perflevel0.physicalcpu"
        ctypes.CDLL(None).sysctlbyname(name, ctypes.pointer(count), ctypes.pointer(size), None, ctypes.c_size_t(0))
    return count.value or math.inf


def thread_count(sharers: int = 1) -> int:
    """This process's share of its cores, capped by ``OMP_NUM_THREADS``."""
    cores = max(int(min(len(usable_cores()), quota(), performance_cores())) // sharers, 1)
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(cores, int(asked) if asked.isdecimal() and int(asked) else MOST_THREADS)


def on_all_cores(work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """``work(item)`` for every item. This suits NumPy and SciPy calls that are long enough to share the GIL."""
    threads = min(thread_count(core_sharers.get()), len(items))
    with ThreadPoolExecutor(max(threads, 1)) as pool:
        return list((pool.map if threads > 1 else map)(work, items))
