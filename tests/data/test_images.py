import io
import struct
import zlib

import numpy as np
import pytest
from helpers import close
from PIL import Image, ImageCms

import minidl as dl
from minidl.data import read_image

NOISE = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)


def test_read_image(saved):
    close(read_image(saved(np.array([[0, 32896, 65535]], np.uint16))), [[[0, 0.502, 1]]], 1e-3)
    close(read_image(saved(np.array([[[0, 0, 0, 0], [255, 0, 0, 51]]], np.uint8))), [[[1, 1]], [[1, 0.8]], [[1, 0.8]]])
    close(read_image(saved(Image.fromarray(np.array([[0, 51]], np.uint8)).convert("P"))), [[[0, 0.2]]])
    close(read_image(saved(Image.new("CMYK", (1, 1), (255, 0, 0, 0)), "a.tif")), [[[0]], [[1]], [[1]]])
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned a quarter clockwise
    close(255 * read_image(saved(np.array([[1, 2, 3], [4, 5, 6]], np.uint8), exif=exif)), [[[4, 1], [5, 2], [6, 3]]])


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
def test_every_orientation(suffix, saved):
    upright = np.arange(6, dtype=np.uint8).reshape(2, 3)
    stored = [upright, upright[:, ::-1], upright[::-1, ::-1], upright[::-1]]
    for orientation, pixels in enumerate([*stored, *(pixels.T for pixels in stored)], 1):
        exif = Image.Exif()
        exif[0x0112] = orientation
        close(255 * read_image(saved(pixels.copy(), f"a.{suffix}", exif=exif, lossless=True))[0], upright)


def test_a_turned_photo_with_a_tag_of_the_wrong_type(saved):
    tags = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")  # XResolution as text
    path = saved(np.zeros((8, 16), np.uint8), "a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0\x02\0" + tags + bytes(4))
    assert read_image(path).shape == (1, 16, 8)


def test_a_cut_off_image(saved):
    path = saved(np.random.default_rng(0).integers(0, 256, (50, 50), np.uint8))
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(ValueError, match=r"image.png: .*truncated"):
        read_image(path)


def test_a_jpeg_may_lack_its_end_but_no_pixels(saved):
    for progressive in False, True:
        path = saved(NOISE, "a.jpg", progressive=progressive)
        whole, expected = path.read_bytes(), read_image(path)
        assert np.array_equal(read_image(io.BytesIO(whole[:-2])), expected)
        with pytest.raises(ValueError, match="truncated"):
            read_image(io.BytesIO(whole[:-40]))


def test_spoilt_tags_and_profiles_are_ignored(saved):
    for spoilt in {"exif": b"Exif\0\0nonsense"}, {"icc_profile": b"nonsense"}:
        close(255 * read_image(saved(NOISE, **spoilt)), NOISE.transpose(2, 0, 1))


def test_a_colour_profile_is_applied(saved):
    """This one is sRGB's with the red and the blue primaries swapped."""
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    close(read_image(saved(NOISE, icc_profile=swapped)), NOISE.transpose(2, 0, 1)[::-1] / 255, 0.01)
    clear = np.array([[[255, 0, 0, 51]]], np.uint8)
    close(read_image(saved(clear, icc_profile=swapped)), [[[0.8]], [[0.8]], [[1]]], 0.01)


def test_heic(tmp_path):
    (tmp_path / "spoilt.heic").write_bytes(b"\0\0\0\x18ftypnone")
    with pytest.raises(ValueError, match="pi-heif"):
        read_image(tmp_path / "spoilt.heic")
    pytest.importorskip("pillow_heif").from_pillow(Image.new("RGB", (64, 32), "red")).save(tmp_path / "a.heic")
    close(read_image(tmp_path / "a.heic").mean(axis=(1, 2)), [1, 0, 0], 0.02)


def png_of(width, height, depth, colour_type, rows):
    chunks = {
        b"IHDR": struct.pack(">IIBB3x", width, height, depth, colour_type),
        b"IDAT": zlib.compress(rows),
        b"IEND": b"",
    }
    packed = (
        struct.pack(f">I{len(data) + 4}sI", len(data), name + data, zlib.crc32(name + data))
        for name, data in chunks.items()
    )
    return io.BytesIO(b"\x89PNG\r\n\x1a\n" + b"".join(packed))


def test_deep_images_are_right_or_refused(saved):
    scan = saved(np.array([[0, 4095]], np.uint16))
    for read in read_image, dl.data.read_photo:
        with pytest.raises(ValueError, match=r"only 4095 of 65535.*white="):
            read(scan)
    close(read_image(scan, white=4095), [[[0, 1]]])
    close(dl.data.read_photo(saved(np.full((2, 2), 4095, np.uint16)), 2, white=4095), np.ones((3, 2, 2)))
    for white in None, 4095:
        with pytest.raises(ValueError, match="only the high byte"):
            read_image(png_of(1, 1, 16, 2, b"\0" + b"\x0f\xff" * 3), white=white)
    close(read_image(png_of(1, 1, 16, 2, b"\0" + b"\xff\xff" * 3)), np.ones((3, 1, 1)))
    path = saved(np.array([[0, 65535]], np.uint16), "a.tif")
    path.write_bytes(path.read_bytes().replace(*(struct.pack("<HHIH", 262, 3, 1, black) for black in (1, 0))))
    close(read_image(path), [[[1, 0]]])
    with pytest.raises(ValueError, match="3 pages"):
        read_image(saved(NOISE, "a.tif", save_all=True, append_images=[Image.new("L", (2, 2))] * 2))


def test_too_many_pixels_are_refused_before_decoding():
    with pytest.raises(ValueError, match="exceeds limit"):
        read_image(png_of(20_000, 20_000, 8, 0, b""))


def test_read_mask(saved):
    labels, exif = np.array([[0, 1, 255]], np.uint8), Image.Exif()
    (palette := Image.fromarray(labels)).putpalette(NOISE.tobytes()[:768])
    for mask in labels, palette, np.dstack([labels] * 3), labels.astype(np.uint16):
        found = dl.data.read_mask(saved(mask))
        assert found.tolist() == [[0, 1, 255]] and found.dtype == np.int64
    exif[0x0112] = 6
    assert dl.data.read_mask(saved(labels > 0, exif=exif)).tolist() == [[0], [1], [1]]
    with pytest.raises(ValueError, match="a palette or whole grey values"):
        dl.data.read_mask(saved(NOISE))
    for name, options in ("a.jpg", {}), ("a.webp", {}), ("a.tif", {"compression": "jpeg"}):
        with pytest.raises(ValueError, match="can change class numbers"):
            dl.data.read_mask(saved(labels, name, **options))
    for bands in 1, 3:
        assert dl.data.read_mask(saved(np.dstack([*[labels] * bands, labels | 255]))).tolist() == [[0, 1, 255]]
        with pytest.raises(ValueError, match="a clear pixel has no class"):
            dl.data.read_mask(saved(np.dstack([*[labels * 0] * bands, labels])))  # black paint on a clear layer
