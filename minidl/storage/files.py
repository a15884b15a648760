"""Safetensors files with a versioned JSON header, written so that a crash never harms the file before."""

import contextlib
import errno
import json
import os
import stat
import time
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import safetensors.numpy

from ..backend import Array, on_gpu

PathLike: TypeAlias = str | os.PathLike[str]
VERSION = 3
MOST_HEADER_BYTES = 1 << 24
DAMAGE = safetensors.SafetensorError, LookupError, TypeError, AttributeError, OverflowError, RecursionError
RETRY_SECONDS = (0.01, 0.05, 0.25, 1, 2)  # on Windows, a virus scanner or a viewer can hold a file for a moment


def write(path: PathLike, tensors: dict[str, Array], header: dict[str, Any]) -> None:
    in_order = {name: np.asarray(array, order="C") for name, array in tensors.items()}  # safetensors ignores strides
    header = as_json({"version": VERSION, **header})
    data = safetensors.numpy.save(in_order, {"minidl": json.dumps(header | {"checksum": _checksum(in_order, header)})})
    if int.from_bytes(data[:8], "little") > MOST_HEADER_BYTES:
        raise ValueError(f"cannot write {path}: its header would be over the limit of {MOST_HEADER_BYTES:,} bytes")
    write_bytes(path, data)


def write_bytes(path: PathLike, data: bytes) -> None:
    with _beside(path) as (target, temporary):
        mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else 0o666
        with open(temporary, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            _sync(file.fileno())
        if target.exists():
            with contextlib.suppress(OSError):  # network mounts refuse; the file is then no more open than before
                temporary.chmod(mode)
        _replace(temporary, target)


def as_json(value: Any) -> Any:
    """``value`` as it will read back from a header. NumPy's numbers and arrays become Python's, and paths text."""
    if isinstance(value, np.ndarray | np.generic) or on_gpu(value):
        return value.tolist()
    if isinstance(value, dict):
        return json.loads(json.dumps({as_json(key): as_json(item) for key, item in value.items()}))
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def check_writable(path: PathLike) -> None:
    """Raise now what ``write`` would raise later."""
    with _beside(path) as (_, temporary):
        temporary.write_bytes(b"\0")


@contextlib.contextmanager
def writing(path: PathLike) -> Iterator[Path]:
    """The file that ``path`` leads to. What goes wrong in the block is reported with the path."""
    target = Path(path).resolve()
    try:
        if not target.parent.is_dir():
            raise OSError(errno.ENOENT, f"the folder {target.parent} does not exist")
        if target.exists() and not target.is_file():
            raise OSError(errno.EISDIR, "it is a folder or a device, not a file")
        yield target
    except OSError as error:
        raise OSError(error.errno, f"cannot write {path}: {error.strerror or error}") from error


@contextlib.contextmanager
def _beside(path: PathLike) -> Iterator[tuple[Path, Path]]:
    """The file to replace, and a temporary name in its folder."""
    with writing(path) as target:
        if target.exists() and not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
            raise OSError(errno.EACCES, "it is read-only")  # which a rename would not notice
        temporary = target.parent / f".minidl-{uuid.uuid4().hex}.tmp"
        try:
            yield target, temporary
        finally:
            with contextlib.suppress(OSError):
                temporary.unlink()


def _sync(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):  # some file systems have no such call
            raise


def _replace(temporary: Path, target: Path) -> None:
    for seconds in RETRY_SECONDS:
        with contextlib.suppress(PermissionError):
            return os.replace(temporary, target)
        time.sleep(seconds)
    os.replace(temporary, target)


def _checksum(tensors: dict[str, Array], header: dict[str, Any]) -> int:
    layouts = [[name, tensors[name].dtype.name, tensors[name].shape] for name in sorted(tensors)]
    others = {key: value for key, value in header.items() if key != "checksum"}
    checksum = zlib.crc32(json.dumps([others, layouts]).encode()) if header["version"] > 2 else 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].astype(tensors[name].dtype.newbyteorder("<"), copy=False).ravel(), checksum)
    return checksum


def _tensors(path: PathLike, stored: Any) -> dict[str, Array]:
    """Each tensor under each of its names. PyTorch's ``save_model`` lists a shared one's other names as metadata."""
    tensors = {}
    if any(stored.get_slice(name).get_dtype() == "BF16" for name in stored.keys()):  # noqa: SIM118
        for name, raw in safetensors.deserialize(Path(path).read_bytes()):  # type: ignore[no-untyped-call]
            if raw["dtype"] == "BF16":  # NumPy lacks this type, which is the upper half of a float32
                upper = np.frombuffer(raw["data"], "<u2").astype(np.uint32)
                tensors[name] = (upper << 16).view(np.float32).reshape(raw["shape"])
    tensors |= {name: stored.get_tensor(name) for name in stored.keys() if name not in tensors}  # noqa: SIM118
    return {alias: tensors[name] for alias, name in (stored.metadata() or {}).items() if name in tensors} | tensors


@contextlib.contextmanager
def reading(path: PathLike) -> Iterator[tuple[dict[str, Array], dict[str, Any]]]:
    """A file's tensors and header; the header is empty if minidl did not write the file."""
    with open(path, "rb") as file:
        start = file.read(9)
    with blaming_file(path):
        if start[8:] != b"{":
            hint = "; torch.save writes such files, so use safetensors.torch.save_file" if start[:2] == b"PK" else ""
            hint = "; an ONNX file is for other programs, such as ONNX Runtime" if start[:1] == b"\x08" else hint
            raise ValueError(f"it is not a safetensors file{hint}")
        if int.from_bytes(start[:8], "little") > MOST_HEADER_BYTES:
            raise ValueError(f"its header is over the limit of {MOST_HEADER_BYTES:,} bytes")
        with safetensors.safe_open(path, framework="numpy") as stored:
            header = json.loads((stored.metadata() or {}).get("minidl", "{}"))
            if header != {} and header["version"] not in range(1, VERSION + 1):
                raise ValueError(f"its format is version {header['version']}, later than {VERSION}: upgrade minidl")
            tensors = _tensors(path, stored)
        has_checksum = "checksum" in header or header.get("version", 0) > 2
        if has_checksum and header.get("checksum") != _checksum(tensors, header):
            raise ValueError("it is damaged: its tensors or its header have changed since it was saved")
        yield tensors, header


@contextlib.contextmanager
def blaming_file(path: PathLike) -> Iterator[None]:
    """A file can hold anything, so whatever goes wrong in using it becomes a ``ValueError`` with the path."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from error
    except DAMAGE as error:
        raise ValueError(f"cannot load {path}: it is cut off, damaged or unsupported ({error!r})") from error
