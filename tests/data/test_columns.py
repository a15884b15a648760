import numpy as np
import pytest
from data_files import NAMES, PHOTOS, RANDOM, check, csv, put, table
from helpers import close

import minidl as dl
from minidl.data import read_dataset

RAMP = np.arange(111, 255).reshape(12, 12)


@pytest.mark.parametrize("order", [list, sorted])
@pytest.mark.parametrize("name", ["{r}x{c}", "px_{r}_{c}", "x{c}y{r}", "{r}.{c}", "{i}"])
def test_pixels_go_by_the_numbers_in_their_names(name, order, tmp_path):
    columns = {name.format(r=r + 1, c=c + 1, i=12 * r + c): value for (r, c), value in np.ndenumerate(RAMP)}
    names = list(order(columns))
    (tmp_path / "a.csv").write_text(f"label,{','.join(names)}\n3,{','.join(str(columns[n]) for n in names)}\n")
    assert np.array_equal((255 * dl.data.read_dataset(tmp_path / "a.csv")[0].x[0, 0]).round(), RAMP)


def test_column_names_never_scramble_pixels(tmp_path):
    check(read_dataset(put(tmp_path, {"a.csv": table(names=[f"x{i % 4}_y{i // 4}" for i in range(16)])}))[0])
    header = ",".join(map(str, [*range(289), 0]))
    train, _ = read_dataset(put(tmp_path, {"a.csv": f"{header}\n{'0,' * 288}255,3\n"}))
    assert (train.x[0, 0, -1, -1], train.x.sum(), train.y[0]) == (1, 1, 3)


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
