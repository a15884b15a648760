"""From a file to an upright Pillow image."""

import contextlib
import functools
import importlib
import io
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias

Source: TypeAlias = str | os.PathLike[str] | IO[bytes]

ORIENTATION, SUBFILE_TYPE = 0x0112, 254  # tags
TURNS = {2: 0, 3: 3, 4: 1, 5: 5, 6: 4, 7: 6, 8: 2}  # from an orientation to a value of Pillow's Transpose
DAMAGE = OSError, SyntaxError, ValueError, EOFError, struct.error
LOSSY = "JPEG", "MPO", "WEBP", "AVIF", "HEIF"  # formats that may change values
JPEG_END = b"\xff\xd9"


def pillow() -> Any:
    try:
        from PIL import Image
    except ImportError as error:
        raise ImportError('images need Pillow: in the minidl folder run pip install ".[images]"') from error
    _register_heif()
    return Image


@functools.cache
def _register_heif() -> None:
    for plug_in in "pi_heif", "pillow_heif":
        with contextlib.suppress(ImportError):
            importlib.import_module(plug_in).register_heif_opener()


@contextlib.contextmanager
def decoded(source: Source, least: int | None = None) -> Iterator[Any]:
    """A JPEG may come at a fraction of its size, with at ``least`` so many pixels a side. Errors get the file's name.

    Its ``info`` also says whether it was ``"deep"``, with 16 bits a channel, or ``"lossy"``, and if ``"white is 0"``.
    """
    file: Any
    library = pillow()
    with contextlib.nullcontext(source) if hasattr(source, "read") else Path(source).open("rb") as file:
        name = getattr(file, "name", "the image")
        try:
            yield _load(file, least)
        except library.UnidentifiedImageError as error:
            file.seek(4)
            cure = "for HEIC, run pip install pi-heif" if file.read(4) == b"ftyp" else "PNG and JPEG always work"
            raise ValueError(f"{name}: not an image that Pillow can read; {cure}") from error
        except (*DAMAGE, library.DecompressionBombError) as error:
            raise ValueError(f"{name}: cannot read this image: {error}") from error


def _load(file: Any, least: int | None) -> Any:
    image = _opened(file, least)
    tags = getattr(image, "tag_v2", {})
    facts = {"deep": bool(re.search(r";16[BLN]", str(image.tile))), "white is 0": tags.get(262) == 0}
    facts["lossy"] = image.format in LOSSY or "jpeg" in str(image.info.get("compression"))
    if image.format == "TIFF" and (pages := _pages(image)) > 1:
        raise ValueError(f"it has {pages} pages. Save each as a file, or read them yourself within Dataset(read=)")
    try:
        image.load()  # which turns a TIFF itself, and drops its tag
    except OSError:
        if image.format not in ("JPEG", "MPO") or (image := _with_an_end(file, least)) is None:
            raise
    with contextlib.suppress(*DAMAGE):  # a viewer shows a photo whose tags are spoilt
        if (turn := TURNS.get(image.getexif().get(ORIENTATION))) is not None:
            image = image.transpose(turn)  # exif_transpose also rewrites the other tags, and fails on unusual ones
    image.info.update(facts)
    return image


def _opened(file: Any, least: int | None) -> Any:
    image = pillow().open(file)  # which refuses one of too many pixels
    if least:
        image.draft(None, (least, least))
    return image


def _pages(image: Any) -> int:
    """Thumbnails do not count."""
    count = 0
    for page in reversed(range(image.n_frames)):
        image.seek(page)
        count += not image.tag_v2.get(SUBFILE_TYPE, 0) & 1
    return count


def _with_an_end(file: Any, least: int | None) -> Any:
    """A JPEG that lacks only its end marker. If any of its pixels were missing, junk before the marker would show."""
    file.seek(0)
    data = file.read()
    bare, with_junk = (_opened(io.BytesIO(data + junk + JPEG_END), least) for junk in (b"", b"\x5a\xa5" * 512))
    return bare if bare.tobytes() == with_junk.tobytes() else None
