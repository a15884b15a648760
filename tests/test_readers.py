import gzip
import io
import struct
import zipfile

import numpy as np
import pytest
from helpers import close, peak_bytes
from PIL import Image

from minidl.data import read_dataset
from minidl.data.idx import read_idx

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 4, 4), np.uint8)
PIXELS[:, 0, 0] = PIXELS[:, -1, -1] = 0
LABELS = np.array([2, 0, 1, 1, 0, 2], np.uint8)


def check(dataset, labels=LABELS):
    assert dataset.x.dtype == np.float32
    close(dataset.x, PIXELS[:, None] / 255)
    assert dataset.y is None if labels is None else (dataset.y.dtype == np.int64 and list(dataset.y) == list(labels))


def put(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            Image.fromarray(content).save(path, "PNG")
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def idx(array, code=8):
    return bytes([0, 0, code, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes()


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


# npz


@pytest.mark.parametrize(
    "x, y",
    [
        (PIXELS, LABELS),
        (PIXELS[..., None] / 255, LABELS[:, None]),
        (PIXELS.reshape(6, 16).astype(int), np.eye(3)[LABELS]),
        (PIXELS[:, None].astype(np.uint16) * 257, np.array(["b2", "b10", "c"])[LABELS]),
        (PIXELS.astype(float), 1000.0 * LABELS - 1),
    ],
)
def test_npz(x, y, tmp_path):
    np.savez_compressed(tmp_path / "data.npz", x_train=x, y_train=y, X_test=x, Y_test=y)
    for dataset in (*read_dataset(tmp_path / "data.npz"), *read_dataset(tmp_path)):
        check(dataset)


def test_bad_npz(tmp_path):
    path = tmp_path / "data.npz"
    for arrays, message in [
        ({"arr_0": PIXELS}, r"expected x_train.*\['arr_0'\]"),
        ({"x": PIXELS, "y": LABELS.astype(object)}, "Python objects"),
        ({"x": PIXELS - 1.0}, "sample 1 has the pixel -1"),
        ({"x": PIXELS, "y": LABELS + 0.5}, "label 2.5"),
    ]:
        np.savez(path, **arrays)
        with pytest.raises(ValueError, match=message):
            read_dataset(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match="cut off"):
        read_dataset(path)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 28, 28)})
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(ValueError, match="more than it holds"):
        read_dataset(path)


# CSV


def table(position=0, header=True, labels=LABELS, names=None):
    rows = [names or [f"pixel{i}" for i in range(16)], *([str(v) for v in row.ravel()] for row in PIXELS)]
    for row, label in zip(rows, ["label", *labels] if position is not None else []):
        row.insert(position, str(label))
    return "".join(",".join(row) + "\n" for row in rows[0 if header else 1 :])


def indexed(text, name):
    return "".join(f"{i - 1 if i else name},{line}" for i, line in enumerate(text.splitlines(keepends=True)))


@pytest.mark.parametrize(
    "change",
    [
        str,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";"),
        lambda text: "sep=;\n" + text.replace(",", ",0;"),
        lambda text: text.replace(",", "\t"),
        lambda text: "\n" + text.replace("\n", "\n\n,,,\n"),
        lambda text: text.replace(",", ", ").replace("\n", ",\n").upper(),
        lambda text: "My digits\n" + "".join(f'"{line}"\n' for line in text.replace(",", '","').split()),
    ],
)
@pytest.mark.parametrize("position, header", [(0, True), (7, True), (16, True), (0, False), (16, False), (None, False)])
def test_csv_as_it_is_saved(change, position, header, tmp_path):
    text = change(table(position, header))
    if header:
        text = text.replace("label,0;", "label;")
    train, test = read_dataset(put(tmp_path, {"data.csv": text}) / "data.csv")
    check(train, None if position is None else LABELS)
    assert test is None


def test_csv_from_pandas_and_kaggle(tmp_path):
    numbered = indexed(table(16, names=[str(i) for i in range(16)]), "")
    files = {"train.csv": numbered, "Test.CSV": indexed(table(None), "id"), "sample_submission.csv": "ImageId,Label\n"}
    train, test = read_dataset(put(tmp_path, files))
    check(train)
    check(test, None)


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("position", [0, 16])
def test_an_empty_label_column_means_unlabelled(position, header, tmp_path):
    check(read_dataset(put(tmp_path, {"data.csv": table(position, header, labels=[""] * 6)}))[0], None)


@pytest.mark.parametrize("header", [True, False])
def test_text_labels_stay_text(header, tmp_path):
    labels = ["007", "NA", '"a, b"', "7", "None", "#1"]
    train, _ = read_dataset(put(tmp_path, {"data.csv": table(labels=labels, header=header)}))
    assert [train.classes[i] for i in train.y] == ["007", "NA", "a, b", "7", "None", "#1"]


@pytest.mark.parametrize(
    "text, message",
    [
        (table() + "1,2,3\n", "line 8: expected 17 cells, got 3"),
        (table() + "\n1,0,x" + ",0" * 14, "line 9: column 3 holds 'x'"),
        (table() + "1,0," + ",0" * 14, "line 8: column 3 holds ''"),
        (table() + ",0" * 16, "sample 7 has no label"),
        (table() + "NA" + ",0" * 16, "sample 7 has no label, only 'NA'"),
        ("".join(f"{i},0,0,0,0\n" for i in range(20)), "differs in every row"),
        (table() + "1,300" + ",0" * 15, "sample 7 has the pixel 300"),
        ("1,5,5,5,0\n0,5,5,5,1\n", "first or the last column"),
        (table(header=False).replace(",0\n", ",\n"), "column 1 looks like labels.*column 17, is empty"),
        (table(header=False) + "1" + ",0" * 15 + ",", "sample 7, column 17 holds ''"),
        (table() + "1" + ",0" * 15 + ",", "line 8: column 17 holds ''"),
        (table(16, header=False) + "0," * 16, "sample 7 has no label"),
        ("0," * 16 + "\n" + table(16, header=False), "line 2: expected 16 cells, got 17; line 1 has 16"),
        ("1,2,3,4,5,6,7\n", "7 columns do not make a square"),
        (table().partition("\n")[0], "no rows"),
        ("", "no rows"),
        (table().encode("utf-16"), "UTF-8"),
    ],
    ids=range(17),
)
def test_bad_csv(text, message, tmp_path):
    with pytest.raises(ValueError, match=f"data.csv.*{message}"):
        read_dataset(put(tmp_path, {"data.csv": text}))


# Class folders

STRAYS = {".ipynb_checkpoints/x.png": PIXELS[0], "__MACOSX/a/x.png": "x", "2/._x.png": "x", "2/Thumbs.db": "x"}


def test_class_folders(tmp_path):
    names = ["1/b2.png", "1/b10.PNG", "2/no-suffix", "2/z.png", "10/images/a.png", "10/images/b.png"]
    put(tmp_path / "unzipped", dict(zip(names, PIXELS)) | STRAYS | {"1/notes.txt": "x", "labels.csv": "x"})
    train, test = read_dataset(tmp_path)
    check(train, [0, 0, 1, 1, 2, 2])
    assert test is None and train.classes == ["1", "2", "10"]


def test_parts_share_their_class_numbers(tmp_path):
    names = ["Train/a/0.png", "Train/b/0.png", "Train/c/0.png", "TEST/TEST/a/0.png", "TEST/TEST/C/0.png"]
    colour = np.stack([PIXELS[0]] * 3, axis=2)
    train, test = read_dataset(put(tmp_path, dict.fromkeys(names, PIXELS[0]) | {"Train/c/1.png": colour}))
    assert (list(train.y), sorted(test.y), test.classes) == ([0, 1, 2, 2], [0, 2], ["a", "b", "c"])
    assert test.x.shape == (2, 3, 4, 4)
    with pytest.warns(UserWarning, match="left out .*val"):
        read_dataset(put(tmp_path, {"val/a/0.png": PIXELS[0]}))


def test_train_can_be_a_class_and_test_can_be_unlabelled(tmp_path):
    vehicles, _ = read_dataset(put(tmp_path / "1", dict.fromkeys(["bus/0.png", "train/0.png"], PIXELS[0])))
    _, test = read_dataset(put(tmp_path / "2", dict.fromkeys(["train/a/0.png", "test/0.png"], PIXELS[0])))
    assert vehicles.classes == ["bus", "train"] and test.y is None


@pytest.mark.parametrize(
    "files, message",
    [
        ({"train/a/1.png": "not an image"}, "1.png: not an image"),
        ({"train/a/1.png": PIXELS[0, :3]}, "is 4x4 but .*1.png is 3x4.*size="),
        ({"train/loose.png": PIXELS[0]}, "loose.png is in no class folder"),
        ({"train/a/deeper/1.png": PIXELS[0]}, "inside class 'a'"),
        ({"test/unknown/1.png": PIXELS[0]}, "not among the training classes"),
        ({"extra/a/1.png": PIXELS[0]}, "neither the train nor the test"),
    ],
)
def test_unclear_folders(files, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read_dataset(put(tmp_path, {"train/a/0.png": PIXELS[0], "train/b/0.png": PIXELS[1]} | files))


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
def test_an_image_on_its_side_counts_as_upright(suffix, tmp_path):
    put(tmp_path, {"a/0.png": PIXELS[0, :2]})
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(PIXELS[0, :, :2]).save(tmp_path / "a" / f"1.{suffix}", exif=exif)
    assert read_dataset(tmp_path)[0].x.shape == (2, 1, 2, 4)


def test_size_stretches_every_image(tmp_path):
    put(tmp_path, {"a/0.png": np.full((3, 9), 51, np.uint8), "b/0.png": np.full((8, 2), 51, np.uint8)})
    close(read_dataset(tmp_path, size=(5, 6))[0].x, np.full((2, 1, 5, 6), 0.2))


def test_nothing_to_read(tmp_path):
    with pytest.raises(ValueError, match="found no IDX"):
        read_dataset(tmp_path)
    with pytest.raises(FileNotFoundError, match="missing"):
        read_dataset(tmp_path / "missing")


def test_pixels_just_over_one_are_never_turned_black(tmp_path):
    np.savez(tmp_path / "a.npz", images=np.full((2, 3, 3), 1.0000002), label=[0, 1], target_names=["a", "b"])
    assert read_dataset(tmp_path)[0].x.tolist() == np.ones((2, 1, 3, 3)).tolist()
    np.savez(tmp_path / "a.npz", X=PIXELS / 238, y=LABELS)
    with pytest.raises(ValueError, match=r"brightest pixel is 1\.0"):
        read_dataset(tmp_path)


def test_no_part_is_dropped_in_silence(tmp_path):
    np.savez(tmp_path / "a.npz", X=PIXELS, y=LABELS, Xtest=PIXELS, ytest=LABELS)
    check(read_dataset(tmp_path)[1])
    files = {"val-images.idx3-ubyte": idx(PIXELS), "val-labels.idx1-ubyte": idx(LABELS)}
    check(read_dataset(put(tmp_path / "idx", files))[1])
    files = {"train.csv": table(), "extra.csv": table(), "preview.png": PIXELS[0], "runs/curves.png": PIXELS[0]}
    with pytest.warns(UserWarning, match="left out .*extra.csv"):
        check(read_dataset(put(tmp_path / "csv", files))[0])


def test_column_names_never_scramble_pixels(tmp_path):
    check(read_dataset(put(tmp_path, {"a.csv": table(names=[f"x{i % 4}_y{i // 4}" for i in range(16)])}))[0])
    header = ",".join(map(str, [*range(289), 0]))
    train, _ = read_dataset(put(tmp_path, {"a.csv": f"{header}\n{'0,' * 288}255,3\n"}))
    assert (train.x[0, 0, -1, -1], train.x.sum(), train.y[0]) == (1, 1, 3)
