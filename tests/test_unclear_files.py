"""A file is read rightly, or refused with the option that settles it."""

import gzip

import numpy as np
import pytest
from helpers import close, peak_bytes
from PIL import Image
from scipy import ndimage
from test_readers import LABELS, PIXELS, check, put, table

from minidl.data import read_dataset

RANDOM = np.random.default_rng(0)
PHOTOS = ndimage.gaussian_filter(RANDOM.normal(128, 200, (400, 8, 8)), (0, 1, 1)).clip(0, 255).round().reshape(400, 64)
NAMES = [f"pixel{i}" for i in range(64)]


def csv(folder, *columns, header=None, name="data.csv"):
    np.savetxt(folder / name, np.column_stack(columns), "%s", ",", header=",".join(header or ()), comments="")
    return folder / name


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize(
    "labels", [np.arange(400) % 20 == 0, RANDOM.integers(10, size=400), RANDOM.integers(100, size=400)]
)
@pytest.mark.parametrize("images", ["photos", "digits"])
def test_the_label_is_the_end_that_is_no_pixel(images, labels, first, mnist, tmp_path):
    pixels = PHOTOS if images == "photos" else (255 * mnist[1].x[:400]).round().reshape(400, -1)
    train, _ = read_dataset(csv(tmp_path, *((labels, pixels) if first else (pixels, labels))))
    assert np.array_equal(train.y, labels)
    close(train.x.reshape(400, -1), pixels / 255)


@pytest.mark.parametrize(
    "labels", [np.zeros(400), 60 + 90 * (np.arange(400) % 2), np.arange(400) % 50, np.arange(400) // 2]
)
def test_ends_that_could_be_anything(labels, tmp_path):
    path = csv(tmp_path, labels, PHOTOS)
    with pytest.raises(ValueError, match="label= or --label: first or last"):
        read_dataset(path)
    train, _ = read_dataset(path, label="first")
    assert np.array_equal(train.y, labels)
    close(train.x.reshape(400, -1), PHOTOS / 255)


@pytest.mark.parametrize("name", ["fold", "fold1", "row", "writer"])
def test_an_unknown_column_is_not_taken_for_the_label(name, tmp_path):
    extra = np.arange(400) % 5
    path = csv(tmp_path, PHOTOS, extra, header=[*NAMES, name])
    for label in None, "misspelt":
        with pytest.raises(ValueError, match=f"--label: '{name}'"):
            read_dataset(path, label=label)
    assert read_dataset(path, label="none")[0].y is None
    assert np.array_equal(read_dataset(path, label=name)[0].y, extra)
    train, _ = read_dataset(csv(tmp_path, extra, PHOTOS, 4 - extra, header=[name, *NAMES, "label"]))
    assert np.array_equal(train.y, 4 - extra)
    close(train.x.reshape(400, -1), PHOTOS / 255)


def test_a_test_file_may_lack_the_named_label(tmp_path):
    files = {"train.csv": table().replace("label", "Ziffer"), "test.csv": table(None)}
    for label in "Ziffer", "first":
        train, test = read_dataset(put(tmp_path, files), label=label)
        check(train)
        check(test, None)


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
    with pytest.raises(ValueError, match="white= or --white"):
        read_dataset(tmp_path)
    close(read_dataset(tmp_path, white=white)[0].x[0, 0], np.eye(4))


def test_emnist_as_csv(tmp_path):
    path = csv(tmp_path, LABELS + 1, PIXELS.swapaxes(1, 2).reshape(6, 16), name="emnist-letters-train.csv")
    for source in path, tmp_path:
        train, _ = read_dataset(source)
        check(train)
        assert train.classes[:3] == ["a", "b", "c"]


def test_kuzushiji(tmp_path):
    for part in "train", "test":
        np.savez(tmp_path / f"k49-{part}-imgs.npz", PIXELS)
        np.savez(tmp_path / f"k49-{part}-labels.npz", LABELS)
    put(tmp_path, {"k49_classmap.csv": "index,codepoint,char\n"})
    for dataset in *read_dataset(tmp_path), *read_dataset(tmp_path / "k49-train-imgs.npz"):
        check(dataset)


def as_r_writes(text, separator):
    header, *rows = text.splitlines()
    lines = ['"' + header.replace(",", '","') + '"', *(f'"{i}",{row}' for i, row in enumerate(rows, 1))]
    return "\n".join(lines).replace(",", separator)


def with_file_names(text, name):
    return "".join(f"{name if name and not i else f'a b/{i}.png'},{row}\n" for i, row in enumerate(text.splitlines()))


@pytest.mark.parametrize(
    "text",
    [
        as_r_writes(table(), " "),
        as_r_writes(table(16), "\t"),
        table(header=False).replace(",", " "),
        "\n".join(
            f"{y}," + ",".join(f'"{v / 255:.6f}"'.replace(".", ",") for v in x.flat) for x, y in zip(PIXELS, LABELS)
        ),
        with_file_names(table(), "filename"),
        with_file_names(table(), "Bild"),
        with_file_names(table(16, header=False), None),
        "Six digits, as drawn by my class in the spring\n" + table(),
    ],
    ids=range(8),
)
def test_ordinary_tables(text, tmp_path):
    check(read_dataset(put(tmp_path, {"data.csv": text}))[0])


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings(encoding, tmp_path):
    with pytest.raises(ValueError, match="save it as UTF-8"):
        read_dataset(put(tmp_path, {"data.csv": table(labels=["é"] * 6).encode(encoding)}))


def test_commas_in_labels_stay(tmp_path):
    text = table(labels=["a1_2", "1_5"] * 3).replace(",", ";").replace("_", ",")
    assert read_dataset(put(tmp_path, {"data.csv": text}))[0].classes == ["1,5", "a1,2"]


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
