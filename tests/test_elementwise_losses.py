import numpy as np
import pytest
from helpers import close

import minidl as dl


def test_mse(device):
    loss, gradient = dl.mse_loss(dl.to_device(np.array([[1], [4]], np.float32), device), np.array([[0.0], [1.0]]))
    close(loss, 5)
    close(gradient, [[1], [3]])
    assert gradient.dtype == np.float32
    with pytest.raises(ValueError, match=r"\(2, 1\).*\(2,\)"):
        dl.mse_loss(np.ones((2, 1)), np.ones(2))


def test_sigmoid_and_l1_by_hand():
    close(dl.sigmoid_loss(np.array([[0.0, 1e4]]), [[1, 0]], positive_weight=3)[0], (3 * np.log(2) + 1e4) / 2)
    loss, gradient = dl.sigmoid_loss(np.array([[np.inf, -np.inf]]), [[1, 0]])
    assert loss == 0 and not gradient.any()
    close(dl.l1_loss(np.array([1.0, 5]), np.array([2, 2]))[1], [-0.5, 0.5])
