"""One run at a time for each checkpoint."""

import contextlib
import contextvars
import errno
import os
import sys
import warnings
import weakref
from collections.abc import Callable
from typing import IO, TypeVar

from .files import PathLike, writing

Result = TypeVar("Result")

_markers: weakref.WeakSet[IO[bytes]] = weakref.WeakSet()


def while_claimed(path: PathLike, function: Callable[[], Result]) -> Result:
    """Call ``function`` while holding a lock on a file beside ``path``. The system drops it if the process dies."""
    with writing(path) as target:
        marker = target.with_name(f".{target.name}.lock")
        marker.touch()
    with marker.open("ab") as file:
        _markers.add(file)
        if not _lock(file, path):
            raise RuntimeError(f"another run is using {path}: wait for it to end, or choose another path")
        try:
            return contextvars.copy_context().run(function)  # so that a Ctrl-C cannot leave NumPy's warnings off
        finally:
            if sys.platform == "win32":  # which removes no file that is open, and so none that another run has taken
                file.close()
            with contextlib.suppress(OSError):
                marker.unlink()


def _lock(file: IO[bytes], path: PathLike) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(file.fileno()), os.stat(file.name))  # the last run may have just removed it
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EAGAIN, errno.ENOENT):
            return False
        warnings.warn(f"cannot lock {path} ({error}), so nothing stops a second run from writing to it", stacklevel=2)
        return True


def _let_go() -> None:
    """A forked worker shares its parent's locks, and may outlive it."""
    for file in list(_markers):
        file.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go)
