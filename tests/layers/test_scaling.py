import numpy as np
import pytest
from helpers import close

import minidl as dl


def test_the_small_layers_by_hand(prepare):
    x = np.array([[[1, 3], [-2, 4]]], np.float32)
    close(prepare(dl.Normalize([1, 2], [2, 4]))(x), [[[0, 1], [-1, 0.5]]])
    (scale := dl.Scale(2, start=3)).weight.value[1] = -1
    close(prepare(scale)(x), [[[3, 9], [2, -4]]])
    close(prepare(dl.ResNetBlock(scale))(x), [[[4, 12], [0, 0]]])
    close(prepare(dl.ResNetBlock(scale, dl.Scale(2, start=-2)))(x), [[[1, 3], [6, 0]]])
    with pytest.raises(TypeError, match="divide by 255"):
        dl.Normalize([0], [1])(np.ones((1, 1, 2), np.uint8))
    with pytest.raises(ValueError, match="the shortcut's name"):
        dl.ResNetBlock(dl.Sequential(downsample=scale))
