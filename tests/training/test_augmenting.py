"""A target that is a picture moves with its input."""

import numpy as np
import pytest
from helpers import close
from scipy import ndimage

import minidl as dl

X = ndimage.gaussian_filter(np.random.default_rng(0).random((6, 1, 16, 16), np.float32), (0, 0, 2, 2))
WARP = dl.data.RandomAffine(degrees=30, shift=3, scale=0.1)


def pairs(x, y, augment, device="cpu"):
    """The input and the target that a loss is given."""

    def loss(output, target):
        seen.extend(map(dl.to_numpy, (output, target)))
        return output.sum(), 0 * output

    seen, net = [], dl.Conv(1, 1, 1).to(device)
    net.load_state_dict({"weight": np.ones((1, 1, 1, 1)), "bias": np.zeros(1)})
    dl.fit(net, dl.SGD(net.parameters(), 0), dl.Dataset(x, y), epochs=1, loss=loss, augment=augment, progress=False)
    return seen


@pytest.mark.parametrize("augment", [WARP, lambda x: WARP(WARP(x))])
@pytest.mark.parametrize("shape", [(6, 1, 16, 16), (6, 16, 16), (6, 256)])
def test_both_move_alike(shape, augment, device):
    x, y = pairs(X, X.reshape(shape), augment, device)
    assert y.shape == shape and not np.isin(x, X).all()
    close(y.reshape(x.shape), x)


def test_a_sample_that_augment_leaves_alone_keeps_its_target(device):
    def every_other(x):
        x[::2] = WARP(x)[::2]
        return x

    x, y = pairs(X, X, every_other, device)
    assert np.isin(x[1::2], X).all() and not np.isin(x[::2], X).all()
    close(y, x)


def test_a_target_at_twice_the_size():
    warp = dl.data.RandomAffine(degrees=30, shift=3, scale=0.1, move_targets="same view")
    x, y = pairs(X, X.repeat(2, axis=2).repeat(2, axis=3), warp)
    close(y.reshape(6, 1, 16, 2, 16, 2).mean(axis=(3, 5)), x, 0.03)
    x, y = pairs(X, 2 * X.reshape(6, -1), warp)
    close(y, 2 * x.reshape(6, -1))


@pytest.mark.parametrize("target", [X[..., 4:12, 4:12], X.repeat(2, axis=2).repeat(2, axis=3), 2 * X.reshape(6, -1)])
def test_a_target_that_may_or_may_not_be_the_same_view_is_refused(target):
    with pytest.raises(ValueError, match='move_targets="same view"'):
        pairs(X, target, WARP)


@pytest.mark.parametrize("augment", [WARP, lambda x, y: WARP(x, y)])
def test_no_label_is_made_up_beyond_the_edges(augment, device):
    bright = np.zeros(X.shape, np.float32)
    bright[..., :6] = 1
    x, y = pairs(bright, np.where(bright[:, 0], 255.0, 1), augment, device)
    assert set(y.ravel()) == {1, 255} and (y[x[:, 0] > 0.76] == 255).all() and (y[x[:, 0] < 0.24] == 1).all()


def test_the_mirror_images_are_scipys():
    x, _ = dl.data.RandomAffine(shift=40.5)(X[:1], X[:1])
    dl.seed(0)
    _, down, across, _ = 40.5 * (2 * dl.randomness.uniform((4,), X) - 1)
    close(x[0, 0], ndimage.shift(X[0, 0], (down, across), order=1, mode="reflect"), 1e-4)


def test_without_a_target_that_moves_zeros_come_in():
    assert (pairs(X, np.ones(6), WARP)[0] == 0).any()


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_a_map_of_classes_moves_by_nearest_pixel(dtype, device):
    box = np.zeros(X.shape, np.float32)
    box[..., 4:11, 5:9] = 1
    x, y = pairs(box, (7 * box[:, 0]).astype(dtype), WARP, device)
    assert y.dtype == dtype and set(y.ravel()) == {0, 7}
    assert (y[x[:, 0] > 0.76] == 7).all() and (y[x[:, 0] < 0.24] == 0).all()


def test_targets_that_must_not_move():
    points = np.ones((6, 5, 2))
    with pytest.raises(ValueError, match="move_targets=False"):
        pairs(X, points, WARP)
    for target, augment in (points, dl.data.RandomAffine(shift=3, move_targets=False)), (points[:, 0], WARP):
        assert (pairs(X, target, augment)[1] == 1).all()
    assert (pairs(X, np.ones_like(X), lambda x: 0 * x)[1] == 1).all()
