"""``conv2d``'s types."""

import numpy as np
import pytest
from helpers import close, image, normal
from scipy import signal

import minidl as dl


@pytest.mark.parametrize("method", ["auto", "im2col", "fft"])
@pytest.mark.parametrize("types", [(np.uint8, np.int8), (np.int64, np.int64), (bool, bool)])
def test_whole_numbers_give_exact_results(types, method, device):
    random = np.random.default_rng(0)
    x, kernel = (random.integers(128, size=(n, n)).astype(dtype) for n, dtype in zip((64, 15), types))
    y = dl.conv2d(*(dl.to_device(a[None, None], device) for a in (x, kernel)), method=method)
    assert np.array_equal(dl.to_numpy(y)[0, 0], signal.correlate2d(x.astype(int), kernel.astype(int), "valid"))


def test_whole_numbers_too_large_for_a_transform():
    random = np.random.default_rng(0)
    x, kernel = random.integers(2**30, size=(64, 64)), random.integers(2**15, size=(15, 15))
    assert np.array_equal(dl.conv2d(x[None, None], kernel[None, None])[0, 0], signal.correlate2d(x, kernel, "valid"))


@pytest.mark.parametrize(
    "x, kernel, result",
    [("f4", "i8", "f4"), ("u1", "f4", "f4"), ("i8", "f4", "f8"), ("f4", "f8", "f8")],
)
def test_a_kernel_of_integers_never_widens_the_type(x, kernel, result):
    assert dl.conv2d(np.ones((1, 1, 3, 3), x), np.ones((1, 1, 2, 2), kernel), [1]).dtype == result


METHODS = ["loops", "im2col", "fft", "auto"]


@pytest.mark.parametrize("method", METHODS)
def test_conv2d_layouts(method, device):
    x, weight, bias = normal(2, 3, 6, 7), normal(4, 3, 2, 3), normal(4)
    expected = [[signal.correlate(one, w, "valid")[0] + b for w, b in zip(weight, bias)] for one in x]
    x, weight, bias = (dl.to_device(array, device) for array in (x, weight, bias))
    close(dl.conv2d(x, weight, bias, method=method), expected)
    last = dl.conv2d(x.transpose(0, 2, 3, 1), weight.transpose(0, 2, 3, 1), bias, method=method, layout="NHWC")
    close(last.transpose(0, 3, 1, 2), expected)


def test_large_kernel_on_a_large_image():
    x, weight = normal(1, 1, 700, 611), normal(1, 1, 50, 37)
    close(dl.conv2d(x, weight)[0, 0], signal.fftconvolve(x[0, 0].astype(float), weight[0, 0, ::-1, ::-1], "valid"))


@pytest.mark.parametrize("method", METHODS)
def test_integers_never_wrap(method):
    close(
        dl.conv2d(np.full((1, 1, 2, 2), 200, np.uint8), np.ones((1, 1, 2, 2), np.uint8), method=method), image([[800]])
    )


def test_im2col_order(device):
    cols = dl.im2col(dl.to_device(np.arange(18).reshape(1, 2, 3, 3), device), 2)
    close(cols, np.array([0, 1, 3, 4])[:, None] + [0, 1, 3, 4, 9, 10, 12, 13])
