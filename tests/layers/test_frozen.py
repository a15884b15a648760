import numpy as np
from helpers import both_passes, close, normal

import minidl as dl


def test_frozen(device):
    body, x = dl.Sequential(dl.Affine(3, 4), dl.BatchNorm(4), dl.Dropout()), normal(5, 3)
    frozen, expected = dl.Frozen(body), body(x)
    weight = body[0].weight.value
    y, dx = both_passes(frozen, x, device=device)
    close(y, expected)
    close(dx, np.ones((5, 4)) @ weight)
    assert frozen.parameters() == []
    assert list(frozen.state_dict()) == list(body.state_dict())
    assert not any(dl.to_numpy(p.grad).any() for p in body.parameters())
    assert not frozen.state_dict()["1.running_mean"].any()
