import numpy as np
import pytest
from helpers import both_passes, close

import minidl as dl


def test_dropout(device):
    x = np.ones((200, 500), np.float32)
    y, dx = both_passes(dl.Dropout(0.3), x, device=device)
    close(np.unique(y), [0, 1 / 0.7])
    close(dx, y)
    assert (y == 0).mean() == pytest.approx(0.3, abs=0.005)
    again = both_passes(dl.Dropout(0.3), x, device=device)[0]
    for a, b in (y, again), (y[1:], y[:-1]), (y[:, 1:], y[:, :-1]):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.015
    dl.seed(0)
    close(dl.Dropout(0.3).forward(x)[0], y)  # the same mask on every device
    close(dl.Dropout(0.3)(x), x)
    close(dl.Dropout(1).forward(x)[0], 0 * x)
