"""Under *auto*, an outlier reaches only the windows that hold it. These tests hold for any method beneath it."""

import numpy as np
import pytest
from helpers import both_passes, normal
from scipy import signal

import minidl as dl
from minidl.engine.outliers import has_no_outlier, transform_type, type_for_mixing

OUTLIERS = [np.nan, np.inf, -np.inf, 9.97e36, -3.4e38, 1e12, 1e6, 65535, -9999]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(autouse=True, params=["engine", "plain"])
def either_way(request, any_size):
    with dl.engine.switched_off(request.param == "plain"):
        yield


def pixels(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def correlate(x, weight):
    return np.array([[signal.correlate(one.astype(float), w.astype(float), "valid")[0] for w in weight] for one in x])


def check(y, x, odd, weight):
    """``x`` is the input without its outliers, and ``odd`` marks where they went."""
    y, held = dl.to_numpy(y), correlate(odd, np.ones_like(weight)) > 0.5
    assert y.dtype == x.dtype and held.any() and not held.all()
    np.testing.assert_allclose(y[~held], correlate(x, weight)[~held], rtol=0, atol=1e-3)
    assert not (np.abs(y[held]) < 1e-3).any()


def spoil(x, value, where):
    odd = np.zeros(x.shape, bool)
    odd[where] = True
    return np.where(odd, value, x).astype(x.dtype), odd


@pytest.mark.parametrize("value", OUTLIERS)
@pytest.mark.parametrize("shape, k", [((1, 1, 200, 200), 15), ((1, 1, 420, 448), 5), ((16, 16, 12, 12), 5)])
def test_conv2d(shape, k, value, device):
    x, weight = pixels(*shape), normal(shape[1], shape[1], k, k)
    spoilt, odd = spoil(x, value, np.s_[-1, 0, 7, 9])
    check(dl.conv2d(dl.to_device(spoilt, device), dl.to_device(weight, device)), x, odd, weight)


@pytest.mark.parametrize("value", [np.nan, 9.97e36, -9999])
@pytest.mark.parametrize("where", [np.s_[..., 99, 99], np.s_[..., :100], np.s_[..., 20:, :], np.s_[..., 0, 0]])
@pytest.mark.parametrize("scale, dtype", [(1, np.float32), (0, np.float32), (1, np.float64)])
def test_no_data_over_any_share_of_the_image(scale, dtype, where, value):
    x, weight = scale * pixels(1, 1, 200, 200).astype(dtype), normal(1, 1, 15, 15)
    spoilt, odd = spoil(x, value, where)
    check(dl.conv2d(spoilt, weight), x, odd, weight)


@pytest.mark.parametrize("value", OUTLIERS)
def test_auto_conv_in_every_mode(value, device):
    layer, x = dl.AutoConv(1, 2, 31, bias=False), pixels(2, 1, 120, 120)
    weight, (spoilt, odd) = layer.weight.value, spoil(x, value, np.s_[1, 0, 50, 60])
    net, spoilt = dl.Sequential(layer).to(device), dl.to_device(spoilt, device)
    with dl.eval_mode():
        outputs = [net(spoilt), dl.predict(net, spoilt), layer.forward(spoilt)[0]]
    for y in outputs + ([net.forward(spoilt)[0]] if device == "cpu" else []):  # a GPU's training step is exempt
        check(y, x, odd, weight)


@pytest.mark.parametrize("value", [np.nan, 9.97e36, 1e7])
@pytest.mark.parametrize("pooled", [False, True])
def test_gradients_agree_with_im2col(value, pooled):
    x = pixels(32, 16, 12, 12)
    nets = [dl.Sequential(kind(16, 32, 5), *[dl.MaxPool(2)] * pooled) for kind in (dl.Conv, dl.AutoConv)]
    nets[1].load_state_dict(nets[0].state_dict())
    dy = normal(*nets[0](x).shape)
    for arrays in (spoil(x, value, np.s_[3, 0, 0, 0])[0], dy), (x, spoil(dy, value, np.s_[3, 0, 0, 0])[0]):
        for expected, found in zip(*(both_passes(net, *arrays) for net in nets)):
            assert found.dtype == np.float32
            np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("scale, value, where", [(1e-15, -999, np.s_[..., 99, 99]), (1, 1e9, np.s_[..., 16:, :])])
def test_two_scales_in_one_image(scale, value, where):
    x, weight = scale * pixels(1, 1, 200, 200), normal(1, 1, 15, 15)
    spoilt, odd = spoil(x, value * (1 + pixels(*x.shape)) / 2, where)
    check(dl.conv2d(spoilt, weight) / np.float32(scale), x / np.float32(scale), odd, weight)


@pytest.mark.parametrize("mark, where", [(-999, np.s_[1:, 0]), (-999, np.s_[0, 3, 7, 9]), (1e9, np.s_[:, 2, 6:])])
def test_a_mark_in_one_of_many_channels(mark, where):
    x, weight = 1e-3 * pixels(16, 16, 12, 12), normal(16, 16, 5, 5)
    spoilt, odd = spoil(x, mark, where)
    check(1e3 * dl.conv2d(spoilt, weight), 1e3 * x, odd, weight)


def test_the_tiny_values_of_a_gelu_make_no_outlier_of_the_rest():
    x = np.moveaxis(dl.GELU()(4 * normal(8, 32, 12, 12)), 1, -1).copy()
    assert type_for_mixing(x, x.max()) == np.float32 != transform_type(x)


def test_an_empty_batch():
    assert dl.conv2d(np.zeros((0, 1, 500, 500), np.float32), normal(1, 1, 15, 15)).shape == (0, 1, 486, 486)


def test_huge_values_that_are_all_alike_do_not_overflow():
    x, weight = 1e36 * pixels(1, 1, 200, 200), np.full((1, 1, 15, 15), 1 / 225, np.float32)
    np.testing.assert_allclose(dl.conv2d(x, weight), correlate(x, weight), rtol=1e-4)


def test_ordinary_data_keeps_the_quick_way(mnist):
    noise, bump = normal(4, 8, 50, 50), np.exp(-np.linspace(0, 80, 5000, dtype=np.float32))
    for x in (
        mnist[1].x[:64],
        noise,
        noise.clip(0),
        100 * noise,
        1e-9 * noise,
        0 * noise,
        (noise > 0).astype(np.float32),
    ):
        assert has_no_outlier(x)
    assert transform_type(bump) == np.float64


def test_sound_that_swells_and_fades_has_no_outlier_but_a_click_is_one():
    sound = (np.geomspace(3e-5, 0.3, 8000) * np.sin(np.arange(8000))).astype(np.float32)
    assert dl.engine.outliers.transform_type(sound, signal=True) == np.float32
    assert not dl.engine.outliers.has_no_outlier(sound)  # as an image
    sound[5] = 80
    assert dl.engine.outliers.transform_type(sound, signal=True) == np.float64
