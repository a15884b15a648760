import numpy as np
import pytest
from helpers import close, normal

import minidl as dl


def test_random_affine(device):
    x = np.zeros((300, 2, 21, 21), np.float32)
    x[:, :, 9:12, 14:17] = 1  # five pixels right of the middle

    def positions(**options):
        y = dl.to_numpy(dl.data.RandomAffine(**options)(dl.to_device(x, device)))
        assert y.dtype == np.float32 and np.array_equal(y[:, 0], y[:, 1])
        return [y[:, 0].sum(axis) @ np.arange(-10, 11) / y[:, 0].sum((1, 2)) for axis in (2, 1)]

    close(dl.data.RandomAffine()(dl.to_device(x, device)), x)
    rows, cols = positions(shift=2)
    close([rows.min(), rows.max(), cols.min(), cols.max()], [-2, 2, 3, 7], 0.02)
    rows, cols = positions(degrees=30)
    close(np.hypot(rows, cols), np.full(300, 5), 0.02)
    close([rows.min(), rows.max()], [-2.5, 2.5], 0.05)
    rows, cols = positions(scale=0.2)
    close([cols.min(), cols.max()], [4, 6], 0.03)


@pytest.mark.parametrize(
    "flip, axes", [(True, [(), (3,)]), ("vertical", [(), (2,)]), ("both", [(), (2,), (3,), (2, 3)])]
)
def test_flips_move_both_alike(flip, axes, device):
    x = normal(40, 1, 4, 5)
    pair = dl.data.RandomAffine(flip=flip)(dl.to_device(x, device), dl.to_device((x[:, 0] > 0).astype(int), device))
    moved, classes = map(dl.to_numpy, pair)
    ways = np.array([np.isclose(moved, np.flip(x, each), atol=1e-6).all(axis=(1, 2, 3)) for each in axes])
    assert ways.any(axis=0).all() and ways.any(axis=1).all() and np.array_equal(classes, moved[:, 0] > 0)


def test_with_no_turn_or_zoom_nothing_is_blurred():
    x = normal(200, 1, 6, 6)
    framed = np.pad(x, [(0, 0), (0, 0), (2, 2), (2, 2)])
    crops = np.array([framed[:, :, i : i + 6, j : j + 6] for i in range(5) for j in range(5)])
    found = (crops == dl.data.RandomAffine(shift=2)(x)).all(axis=(2, 3, 4))
    assert (found.sum(axis=0) == 1).all() and found.any(axis=1).sum() > 20
