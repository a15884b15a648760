import numpy as np
import pytest
from helpers import both_passes

import minidl as dl


def test_conv_transpose_stamps_its_kernel(device):
    layer = dl.ConvTranspose(1, 1, (3,), stride=2, output_padding=1)
    layer.load_state_dict({"weight": [[[1, 2, 3]]], "bias": [0.5]})
    y, dx = both_passes(layer, np.array([[[1.0, 10]]]), device=device)
    assert (y.ravel().tolist(), dx.ravel().tolist()) == ([1.5, 2.5, 13.5, 20.5, 30.5, 0.5], [6, 6])


def test_wrong_output_padding():
    with pytest.raises((ValueError, TypeError), match="less than the stride"):
        dl.ConvTranspose(1, 1, 3, output_padding=1)
