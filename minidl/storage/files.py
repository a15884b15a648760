"""Safetensors files with a versioned JSON header, written so that a crash never harms the file before."""

import contextlib
import errno
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import safetensors.numpy

from ..backend import Array

PathLike: TypeAlias = str | os.PathLike[str]
VERSION = 1
MOST_HEADER_BYTES = 1 << 24


def write(path: PathLike, tensors: dict[str, Array], header: dict[str, Any]) -> None:
    in_order = {name: np.asarray(array, order="C") for name, array in tensors.items()}  # safetensors ignores strides
    data = safetensors.numpy.save(in_order, {"minidl": json.dumps({"version": VERSION, **header})})
    if int.from_bytes(data[:8], "little") > MOST_HEADER_BYTES:
        raise ValueError(f"cannot write {path}: its header would be over the limit of {MOST_HEADER_BYTES:,} bytes")
    with _beside(path) as (target, temporary):
        with temporary.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        os.replace(temporary, target)


def check_writable(path: PathLike) -> None:
    """Raise now what ``write`` would raise later."""
    with _beside(path) as (_, temporary):
        temporary.write_bytes(b"\0")


@contextlib.contextmanager
def _beside(path: PathLike) -> Iterator[tuple[Path, Path]]:
    """The file that ``path`` leads to, and a temporary name in its folder."""
    target = Path(path).resolve()
    temporary = target.parent / f".minidl-{uuid.uuid4().hex}.tmp"
    try:
        if not target.parent.is_dir():
            raise OSError(errno.ENOENT, f"the folder {target.parent} does not exist")
        if target.exists() and not target.is_file():
            raise OSError(errno.EISDIR, "it is a folder or a device, not a file")
        yield target, temporary
    except OSError as error:
        raise OSError(error.errno, f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


@contextlib.contextmanager
def reading(path: PathLike) -> Iterator[tuple[dict[str, Array], dict[str, Any]]]:
    """A file's tensors and header; the header is empty if minidl did not write the file.

    A header can hold anything, so whatever goes wrong while it is being used becomes a ``ValueError`` with the path.
    """
    with open(path, "rb") as file:
        start = file.read(9)
    try:
        if start[8:] != b"{":
            hint = "; torch.save writes such files, so use safetensors.torch.save_file" if start[:2] == b"PK" else ""
            raise ValueError(f"it is not a safetensors file{hint}")
        if int.from_bytes(start[:8], "little") > MOST_HEADER_BYTES:
            raise ValueError(f"its header is over the limit of {MOST_HEADER_BYTES:,} bytes")
        with safetensors.safe_open(path, framework="numpy") as stored:
            header = json.loads((stored.metadata() or {}).get("minidl", "{}"))
            if header != {} and header["version"] != VERSION:
                raise ValueError(f"its format is version {header['version']}, not {VERSION}: upgrade minidl")
            tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
        yield tensors, header
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from error
    except (
        safetensors.SafetensorError,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise ValueError(f"cannot load {path}: it is cut off, damaged or unsupported ({error!r})") from error
