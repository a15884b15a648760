import numpy as np
import pytest
from helpers import close, normal

from minidl.engine.tuned import memory, products


@pytest.mark.parametrize(
    "left, right",
    [
        ((32, 25), (25, 6144)),  # cut across
        ((3, 1, 32, 25), (2, 25, 1280)),  # with stacks that broadcast both ways
        ((2, 32, 6144), (2, 6144, 25)),  # cut along the summed axis
        ((32, 25), (25, 6143)),  # no equal parts
        ((5, 40, 1), (5, 1, 30)),  # an outer product
        ((4, 0), (0, 3)),
    ],
)
def test_matmul_in_parts(left, right):
    a, b = normal(*left), normal(*right, seed=1)
    expected = np.einsum("...ij,...jk->...ik", a.astype(float), b.astype(float))
    room = np.zeros((*expected.shape[:-1], expected.shape[-1] + 5), np.float32)
    products.matmul(a, b, room[..., 2:-3])
    close(products.matmul(a, b), expected)
    close(room, np.pad(expected, [(0, 0)] * (room.ndim - 1) + [(2, 3)]))


@pytest.mark.parametrize("count", [0, 7, 3 << 20, (3 << 20) + 1])
def test_long_rows_sum_accurately(count):
    rows = 1000 + normal(2, count)
    np.testing.assert_allclose(products.channel_sums(rows), rows.sum(axis=1, dtype=float), rtol=1e-6)


def test_large_arrays_start_on_a_cache_line():
    for length in range(5000, 5020):
        array = memory.empty((length, 3), np.zeros(1, np.float32))
        assert (array.ctypes.data % 64, array.shape, array.dtype) == (0, (length, 3), np.float32)
