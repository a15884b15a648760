import pytest
from helpers import close, normal

import minidl as dl


def test_shapes(device):
    x = normal(2, 3, 2, 4)
    on_device = dl.to_device(x, device)
    close(dl.Flatten()(on_device), x.reshape(2, 24))
    close(dl.Reshape(-1, 6)(on_device), x.reshape(2, 4, 6))
    close(dl.Upsample((2, 3))(on_device), x.repeat(2, axis=2).repeat(3, axis=3))
    close(dl.GlobalAvgPool()(on_device), x.mean(axis=(2, 3)))
    with pytest.raises(ValueError, match=r"\(3, 2, 4\) the shape \(5, -1\)"):
        dl.Reshape(5, -1)(x)
