import gzip

import numpy as np
import pytest
from data_files import LABELS, NAMES, PHOTOS, PIXELS, RANDOM, check, csv, idx, put, table
from helpers import close, peak_bytes
from PIL import Image

from minidl.data import read_dataset


def test_mnist(mnist):
    training, test = mnist
    assert (training.x.shape, test.x.shape) == ((60000, 1, 28, 28), (10000, 1, 28, 28))
    assert (training.x.dtype, training.y.dtype, training.x.min(), training.x.max()) == ("float32", "int64", 0, 1)
    assert (training.y[:5].tolist(), test.y[:5].tolist()) == ([5, 0, 4, 1, 9], [7, 2, 1, 0, 4])
    assert training.classes == list("0123456789")


def test_nothing_to_read(tmp_path):
    with pytest.raises(ValueError, match="found no IDX"):
        read_dataset(tmp_path)
    with pytest.raises(FileNotFoundError, match="missing"):
        read_dataset(tmp_path / "missing")


def test_no_part_is_dropped_in_silence(tmp_path):
    np.savez(tmp_path / "a.npz", X=PIXELS, y=LABELS, Xtest=PIXELS, ytest=LABELS)
    check(read_dataset(tmp_path)[1])
    files = {"val-images.idx3-ubyte": idx(PIXELS), "val-labels.idx1-ubyte": idx(LABELS)}
    check(read_dataset(put(tmp_path / "idx", files))[1])
    files = {"train.csv": table(), "extra.csv": table(), "preview.png": PIXELS[0], "runs/curves.png": PIXELS[0]}
    with pytest.warns(UserWarning, match="left out .*extra.csv"):
        check(read_dataset(put(tmp_path / "csv", files))[0])


def test_measurements_and_masks_are_not_images(tmp_path):
    sizes, species = RANDOM.integers(1, 200, (150, 16)), np.arange(150) // 50
    np.savez(tmp_path / "iris.npz", x=sizes[:, :4], y=species)
    for path in [
        csv(
            tmp_path, sizes[:, :4], species, header=["sepal_l", "sepal_w", "petal_l", "petal_w", "label"], name="a.csv"
        ),
        csv(tmp_path, sizes, species, header=[*"abcdefghijklmnop", "label"], name="b.csv"),
        csv(tmp_path, sizes[:, :9], np.array(["a", "b", "c"])[species], name="c.csv"),
        tmp_path / "iris.npz",
        put(tmp_path / "1", dict.fromkeys(["image/0.png", "label/0.png"], PIXELS[0])),
        put(tmp_path / "2", dict.fromkeys(["train/Images/0.png", "train/masks/0_mask.png"], PIXELS[0])),
    ]:
        with pytest.raises(ValueError, match=r"looks? like .*Dataset\(x, y\)"):
            read_dataset(path)
    faces = put(tmp_path / "3", dict.fromkeys(["mask/0.png", "no_mask/0.png"], PIXELS[0]))
    assert read_dataset(faces)[0].classes == ["mask", "no_mask"]


def test_limits_come_before_the_memory_is_taken(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", x=np.full((2000, 4, 4), 255, np.uint8))
    put(tmp_path, {"line.csv.gz": gzip.compress(b"0," * 20_000_000, 1), "folder/a/0.png": PIXELS[0]})
    Image.fromarray(PIXELS[0]).save(tmp_path / "folder" / "a" / "1.png")

    def read_all():
        for name, size in ("a.npz", 1024), ("line.csv.gz", None), ("folder", 30_000):
            with pytest.raises(ValueError, match="over the limit"):
                read_dataset(tmp_path / name, size=size)

    assert peak_bytes(read_all) < 20e6


def test_what_only_resembles_a_fault(tmp_path):
    labels = np.arange(400) % 3
    for names in ["p", *(f"p.{i}" for i in range(1, 64))], [f"{row}{col}" for row in "ABCDEFGH" for col in range(8)]:
        train, _ = read_dataset(csv(tmp_path, labels, PHOTOS, header=["label", *names]))
        close(train.x.reshape(400, -1), PHOTOS / 255)
    for extra in ["name"], ["emotion", "predicted_label"]:
        with pytest.raises(ValueError, match="--label"):
            read_dataset(csv(tmp_path, *[labels] * len(extra), PHOTOS, header=[*extra, *NAMES]))
    for classes in ["button", "checkbox", "input", "label"], ["masked_images", "normal_images"]:
        assert (
            read_dataset(put(tmp_path / classes[0], {f"{name}/0.png": PIXELS[0] for name in classes}))[0].classes
            == classes
        )
    np.savez(tmp_path / "a.npz", x_train=PIXELS * 1.0, x_test=PIXELS > 100)
    assert read_dataset(tmp_path / "a.npz")[1].x.max() == 1
