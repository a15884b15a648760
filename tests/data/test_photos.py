import numpy as np
import pytest
from helpers import close, peak_bytes
from PIL import Image
from pretrained import smooth_photo

import minidl as dl
from minidl.data import parts


@pytest.mark.parametrize(
    "height, width, resized", [(375, 500, (341, 256)), (301, 200, (256, 385)), (50, 50, (256, 256))]
)
def test_a_photo_is_resized_and_then_cropped(height, width, resized, tmp_path):
    smooth_photo(tmp_path / "a.png", height, width)
    left, top = (round((side - 224) / 2) for side in resized)
    expected = np.asarray(Image.open(tmp_path / "a.png").resize(resized, Image.BICUBIC))[top:, left:][:224, :224]
    found = dl.data.read_photo(tmp_path / "a.png")
    assert found.dtype == np.float32 and np.abs(255 * found - expected.transpose(2, 0, 1)).max() < 1.2


def test_a_folder_of_photos_need_not_fit_in_memory(tmp_path, monkeypatch):
    files = [tmp_path / ("cat" if i < 3 else "dog") / f"{i}.png" for i in range(70)]
    for i, file in enumerate(files):
        smooth_photo(file, 20 + i, 30, seed=i)
    Image.open(files[0]).convert("L").save(files[0])
    train, test = dl.data.read_photos(tmp_path, 8)
    assert test is None and train.classes == ["cat", "dog"] and train.y.tolist() == [0] * 3 + [1] * 67
    assert np.array_equal(train.x, [dl.data.read_photo(file, 8) for file in files])
    monkeypatch.setattr(parts, "MOST_VALUES", 1000)
    close(dl.data.read_photos(tmp_path, 8, through=dl.GlobalAvgPool())[0].x, train.x.mean(axis=(2, 3)))
    with pytest.raises(ValueError, match="over the limit"):
        dl.data.read_photos(tmp_path, 8)
    monkeypatch.undo()
    for file in files[1], files[69]:
        file.write_text("damaged")
    with pytest.raises(ValueError, match=r"2 file.*\n.*1.png.*\n.*69.png"):
        dl.data.read_photos(tmp_path, 8)


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_a_large_photo_is_shrunk_before_it_becomes_floats(name, tmp_path):
    smooth_photo(tmp_path / name, 1200, 1600)
    close(
        dl.data.read_photo(tmp_path / name, 32),
        dl.data.conform(dl.data.read_image(tmp_path / name), (3, 32, 32), crop=0.875),
        0.01,
    )
    assert peak_bytes(lambda: dl.data.read_photo(tmp_path / name, 32)) < 1e6  # of 23 MB
