import io
import zipfile

import numpy as np
import pytest
from data_files import LABELS, PIXELS, check

from minidl.data import read_dataset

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
