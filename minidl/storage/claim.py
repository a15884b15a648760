"""One run at a time for each checkpoint."""

import contextlib
import errno
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO, TypeVar

from .files import PathLike, writing

Result = TypeVar("Result")

_in_use: dict[tuple[int, Path], threading.Lock] = {}  # the system's lock tells processes apart, but not calls in one


def while_claimed(path: PathLike, function: Callable[[], Result]) -> Result:
    """Call ``function`` while holding a lock on a file beside ``path``. The system drops it if the process dies."""
    taken = RuntimeError(f"another run is using {path}: wait for it to end, or choose another path")
    with writing(path) as target:
        marker = target.with_name(f".{target.name}.lock")
        in_use = _in_use.setdefault((os.getpid(), marker), threading.Lock())
        if in_use.locked():
            raise taken
        marker.touch()
    with in_use, marker.open("ab") as file:
        if not _lock(file):
            raise taken
        try:
            return function()
        finally:
            with contextlib.suppress(OSError):
                marker.unlink()


def _lock(file: IO[bytes]) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # unlike flock's, a forked worker does not inherit it
        return os.path.samestat(os.fstat(file.fileno()), os.stat(file.name))  # the last run may have just removed it
    except OSError as error:  # any other error means a file system without locks, which must not stop the run
        return error.errno not in (errno.EACCES, errno.EAGAIN, errno.ENOENT)
