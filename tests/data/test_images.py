import struct

import numpy as np
import pytest
from helpers import close
from PIL import Image

from minidl.data import read_image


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
