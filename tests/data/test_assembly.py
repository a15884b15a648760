import numpy as np
import pytest
from data_files import LABELS, PIXELS, put
from helpers import close

from minidl.data import read_dataset


def test_parts_share_their_class_numbers(tmp_path):
    names = ["Train/a/0.png", "Train/b/0.png", "Train/c/0.png", "TEST/TEST/a/0.png", "TEST/TEST/C/0.png"]
    colour = np.stack([PIXELS[0]] * 3, axis=2)
    train, test = read_dataset(put(tmp_path, dict.fromkeys(names, PIXELS[0]) | {"Train/c/1.png": colour}))
    assert (list(train.y), sorted(test.y), test.classes) == ([0, 1, 2, 2], [0, 2], ["a", "b", "c"])
    assert test.x.shape == (2, 3, 4, 4)
    with pytest.warns(UserWarning, match="left out .*val"):
        read_dataset(put(tmp_path, {"val/a/0.png": PIXELS[0]}))


def test_size_stretches_every_image(tmp_path):
    put(tmp_path, {"a/0.png": np.full((3, 9), 51, np.uint8), "b/0.png": np.full((8, 2), 51, np.uint8)})
    close(read_dataset(tmp_path, size=(5, 6))[0].x, np.full((2, 1, 5, 6), 0.2))


def test_pixels_just_over_one_are_never_turned_black(tmp_path):
    np.savez(tmp_path / "a.npz", images=np.full((2, 3, 3), 1.0000002), label=[0, 1], target_names=["a", "b"])
    assert read_dataset(tmp_path)[0].x.tolist() == np.ones((2, 1, 3, 3)).tolist()
    np.savez(tmp_path / "a.npz", X=PIXELS / 238, y=LABELS)
    with pytest.raises(ValueError, match=r"brightest pixel is 1\.0"):
        read_dataset(tmp_path)


def test_one_scale_for_all_parts(tmp_path):
    def read(train, test, **options):
        np.savez(tmp_path / "a.npz", x_train=train, x_test=test)
        return [dataset.x.max() for dataset in read_dataset(tmp_path / "a.npz", **options)]

    ink = (PIXELS > 100).astype(np.uint8)
    assert read(ink, ink) == read(255 * ink, 0.5 + ink / 2) == read(16 * ink, 16 * ink, white=16) == [1, 1]
    close(read(ink * np.uint16(65535), ink * np.uint16(200)), [1, 200 / 65535])
    close(read(ink * np.int64(255), ink * np.int64(1)), [1, 1 / 255])
    assert read(*[(ink * np.uint16(65535)).astype(">u2")] * 2) == [1, 1]
    for dark in 16 * ink, 100.0 * ink, np.uint16(4095) * ink, ink / 255, 1000.0 * ink:
        with pytest.raises(ValueError, match="white= or --white"):
            read(dark, dark)


@pytest.mark.parametrize("white, dtype", [(1, np.uint8), (4095, np.uint16)])
def test_image_files_that_are_nearly_black(white, dtype, tmp_path):
    put(tmp_path, dict.fromkeys(["a/0.png", "b/0.png"], white * np.eye(4, dtype=dtype)))
    if dtype is np.uint8:
        close(read_dataset(tmp_path)[0].x[0, 0], np.eye(4) / 255)
    else:
        with pytest.raises(ValueError, match="white= or --white"):
            read_dataset(tmp_path)
    close(read_dataset(tmp_path, white=white)[0].x[0, 0], np.eye(4))
