import gzip
import struct

import numpy as np
import pytest
from data_files import LABELS, PIXELS, check, idx, put
from helpers import close, peak_bytes

from minidl.data import read_dataset
from minidl.data.idx import read_idx

# IDX


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "pattern",
    ["train-{}-idx{}-ubyte", "train-{}-idx{}-ubyte.gz", "train-{}.idx{}-ubyte", "raw/TRAIN-{}-IDX{}-UBYTE (1).GZ"],
)
def test_idx_as_it_arrives(pattern, pack, tmp_path):
    files = {pattern.format("images", 3): pack(idx(PIXELS)), pattern.format("labels", 1): pack(idx(LABELS))}
    strays = {"__MACOSX/train-images-idx3-ubyte": "x", "._train-images-idx3-ubyte": "x", "README": "x"}
    train, test = read_dataset(put(tmp_path, files | strays | {"copy/train-labels-idx1-ubyte": idx(LABELS)}))
    check(train)
    assert test is None and train.classes == ["0", "1", "2"]


def test_emnist(tmp_path):
    images, labels = np.array([[[0, 1], [2, 3]]] * 2, np.uint8), np.array([1, 26], np.uint8)
    for split in "letters", "digits":
        stem = f"emnist-{split}-test"
        put(tmp_path, {f"{stem}-images-idx3-ubyte": idx(images), f"{stem}-labels-idx1-ubyte": idx(labels)})
    with pytest.raises(ValueError, match="several data sets"):
        read_dataset(tmp_path)
    train, test = read_dataset(tmp_path / "emnist-letters-test-images-idx3-ubyte")
    close(255 * test.x[0, 0], [[0, 2], [1, 3]])
    assert train is None and [test.classes[i] for i in test.y] == ["a", "z"] and len(test.classes) == 26


@pytest.mark.parametrize(
    "content, message",
    [
        (idx(PIXELS)[:-1], "cut off"),
        (idx(PIXELS) + b"\0", "too long"),
        (gzip.compress(idx(PIXELS))[:-10], "gzip data is cut off"),
        (b"<!DOCTYPE html>", "web page"),
        (b"", "not an IDX file"),
        (b"\0\0\x08\x03" + struct.pack(">3I", 10**8, 28, 28), "over the limit"),
        (gzip.compress(b"\0\0\x08\x03" + struct.pack(">3I", 10**6, 28, 28)), "cut off"),
        (idx(PIXELS[:5]), r"5 images, but labels of shape \(6,\)"),
    ],
    ids=range(8),
)
def test_damaged_idx(content, message, tmp_path):
    put(tmp_path, {"train-images-idx3-ubyte.gz": content, "train-labels-idx1-ubyte": idx(LABELS)})

    def read():
        with pytest.raises(ValueError, match=f"train-images-idx3-ubyte.gz: .*{message}"):
            read_dataset(tmp_path)

    assert peak_bytes(read) < 1e6


def test_idx_types_and_a_missing_file(tmp_path):
    put(tmp_path, {"train-images-idx3-ubyte": idx((PIXELS / 255).astype(">f4"), 0x0D)})
    with pytest.raises(ValueError, match="has no labels file"):
        read_dataset(tmp_path)
    check(read_dataset(put(tmp_path, {"train-labels-idx1-ubyte": idx(LABELS.astype(">i4"), 0x0C)}))[0])


def test_fuzzed_idx_reads_or_raises_value_error(tmp_path):
    random, path, outcomes = np.random.default_rng(0), tmp_path / "file", set()
    for case in range(600):
        data = bytearray(gzip.compress(idx(PIXELS), mtime=0) if case % 2 else idx(PIXELS))
        data[random.integers(20 if case % 3 else len(data))] = random.integers(256)
        path.write_bytes(data[: random.integers(len(data))] if case % 5 == 0 else data)
        try:
            assert read_idx(path).size == PIXELS.size
            outcomes.add("read")
        except ValueError as error:
            assert str(path) in str(error)
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_kuzushiji(tmp_path):
    for part in "train", "test":
        np.savez(tmp_path / f"k49-{part}-imgs.npz", PIXELS)
        np.savez(tmp_path / f"k49-{part}-labels.npz", LABELS)
    put(tmp_path, {"k49_classmap.csv": "index,codepoint,char\n"})
    for dataset in *read_dataset(tmp_path), *read_dataset(tmp_path / "k49-train-imgs.npz"):
        check(dataset)
