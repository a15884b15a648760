import numpy as np
import pytest
from helpers import normal

import minidl as dl


def test_whole_numbers_stay_whole(device, tmp_path):
    ids = np.random.default_rng(0).integers(6, size=(64, 3))
    data = dl.Dataset(ids, ids[:, 0] % 2)
    net = dl.Sequential(dl.Embedding(6, 4), dl.Flatten(), dl.Affine(12, 2)).to(device)
    assert dl.gradcheck(net, dl.to_device(ids[:4], device)).notes == (
        "the input is whole numbers, and has no gradient",
    )
    dl.fit(net, dl.Adam(net.parameters(), 0.1), data, epochs=20, progress=False)
    dl.save(net, tmp_path / "net")
    assert np.array_equal(dl.predict(dl.load(tmp_path / "net"), ids).argmax(axis=1), data.y)
    assert "(3, 4)" in net.summary((3,)) and "(3, 4)" in dl.compile(net).summary((3,))
    assert dl.Dataset(np.array([[2**24 + 1]])).x.item() == 2**24 + 1
    for wrong in 6, -1:
        with pytest.raises((ValueError, FloatingPointError), match=r"from 0 to 5|NaN"):
            dl.fit(net, dl.Adam(net.parameters()), dl.Dataset([[0, 0, wrong]], [0]), epochs=1, progress=False)


def test_wrong_ids():
    with pytest.raises((ValueError, TypeError), match="whole numbers"):
        dl.Embedding(3, 2)(normal(2, 2))
