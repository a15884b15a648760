import numpy as np

import minidl as dl


def test_summary():
    lines = dl.models.mnist_cnn().summary((1, 28, 28)).splitlines()
    assert lines[1].split()[-5:] == ["(32,", "24,", "24)", "832", "im2col"]
    assert lines[4].endswith("fft")
    assert lines[-1].split() == ["total", "184,586"]


def test_repr_shows_lists_and_numpys_numbers():
    assert repr(dl.Conv(1, 2, [3, 3], stride=np.int64(2))) == "Conv(1, 2, [3, 3], stride=np.int64(2))"
