import numpy as np
import pytest
from helpers import both_passes, close, normal
from scipy import ndimage

import minidl as dl


@pytest.mark.parametrize("scale, size", [((4,), (5,)), ((2, 3), (4, 1)), ((1, 2, 5), (2, 3, 4))])
def test_linear_is_scipys_zoom_and_backward_its_adjoint(scale, size, prepare):
    x = normal(2, 3, *size)
    expected = ndimage.zoom(x, (1, 1, *scale), order=1, mode="nearest", grid_mode=True)
    y, dx = both_passes(prepare(dl.Upsample(scale, mode="linear")), x, dy := normal(*expected.shape, seed=1))
    close(y, expected)
    close(np.vdot(dx, x), np.vdot(dy, expected), 1e-4)
