"""``conv2d``'s types."""

import numpy as np
import pytest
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
