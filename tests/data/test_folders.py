import pytest
from data_files import PIXELS, check, put
from PIL import Image

from minidl.data import read_dataset

# Class folders

STRAYS = {".ipynb_checkpoints/x.png": PIXELS[0], "__MACOSX/a/x.png": "x", "2/._x.png": "x", "2/Thumbs.db": "x"}


def test_class_folders(tmp_path):
    names = ["1/b2.png", "1/b10.PNG", "2/no-suffix", "2/z.png", "10/images/a.png", "10/images/b.png"]
    put(tmp_path / "unzipped", dict(zip(names, PIXELS)) | STRAYS | {"1/notes.txt": "x", "labels.csv": "x"})
    train, test = read_dataset(tmp_path)
    check(train, [0, 0, 1, 1, 2, 2])
    assert test is None and train.classes == ["1", "2", "10"]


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


def test_dark_files_of_8_bits_have_their_white_at_255(tmp_path):
    train, _ = read_dataset(put(tmp_path, {"a/0.png": PIXELS[0] // 50, "b/0.png": PIXELS[1] // 50}))
    assert (255 * train.x[:, 0]).round().tolist() == (PIXELS[:2] // 50).tolist()
