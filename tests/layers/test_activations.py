import numpy as np
import pytest
from helpers import both_passes, close
from scipy import special

import minidl as dl


def test_gelu_takes_its_limits(prepare):
    y, dx = both_passes(prepare(dl.GELU()), np.float32([[-np.inf, -3e38, 3e38, np.inf, np.nan]]))
    np.testing.assert_array_equal(y, np.float32([[0, 0, 3e38, np.inf, np.nan]]))
    np.testing.assert_array_equal(dx, [[0, 0, 1, 1, np.nan]])


def test_activations(device):
    x = np.array([[-1000, -2, 0, 3, 1000]], np.float32)
    close(both_passes(dl.ReLU(), x, device=device)[1], [[0, 0, 0, 1, 1]])
    on_device = dl.to_device(x, device)
    close(dl.ReLU()(on_device), [[0, 0, 0, 3, 1000]])
    close(dl.LeakyReLU(0.1)(on_device), [[-100, -0.2, 0, 3, 1000]])
    close(dl.Sigmoid()(on_device), special.expit(x))
    close(dl.Tanh()(on_device), 2 * special.expit(2 * x) - 1)
    assert np.isnan(dl.to_numpy(dl.ReLU()(dl.to_device(np.array([np.nan]), device)))).all()


def test_gelu_by_hand():
    close(dl.GELU()(np.array([[-50, -1, 0, 1, 1e30]]))[0, :4], [0, -0.15865525, 0, 0.84134475])


def test_silu_takes_its_limits(prepare):
    y, dx = both_passes(prepare(dl.SiLU()), np.array([[-np.inf, -200, 0, 1, np.inf]], np.float32))
    assert y[0].tolist() == pytest.approx([0, 0, 0, 0.7310586, np.inf])
    assert dx[0].tolist() == pytest.approx([0, 0, 0.5, 0.9276705, 1])
