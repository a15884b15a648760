"""Checksums for Numba's cache. Without them, a file that a power cut has damaged would crash every later run."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache

# Numba sees changes to a function's own file only. So each kernel's name holds a hash of all the kernels' source.
_SOURCES = sorted(Path(__file__).parents[1].glob("[a-z]*/*.py*"))
VERSION = hashlib.sha256(b"".join(map(Path.read_bytes, _SOURCES))).hexdigest()[:8]


def checked(function: Any, build: Callable[[], Any]) -> Any:
    """``build()``, which loads or compiles the function's kernel, once any damaged files of it are gone."""
    folder = _cleared(FunctionCache(function).cache_path)
    record, files = folder / f"{function.__qualname__}.nbs", f"*.{function.__qualname__}-*.nb[ic]"
    if not record.exists() or record.read_bytes() != _checksum(folder.glob(files)):
        for path in folder.glob(files):
            path.unlink(missing_ok=True)
    kernel = build()
    if not kernel.cache_hits:
        record.write_bytes(_checksum(folder.glob(files)))
    return kernel


def _checksum(files: Any) -> bytes:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(files)))).digest()


@functools.cache
def _cleared(folder: str) -> Path:
    """The folder, without the kernels of other versions."""
    for path in Path(folder).glob("*.nb[cis]"):
        if f"_{VERSION}_" not in path.name:
            with contextlib.suppress(OSError):
                path.unlink()
    return Path(folder)
