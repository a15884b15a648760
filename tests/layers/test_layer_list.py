import pytest
from helpers import normal

import minidl as dl


def test_named_layers(prepare):
    net = prepare(dl.Sequential(dl.ReLU(), fc=dl.Affine(2, 3), head=dl.Affine(3, 1)))
    assert list(net.state_dict()) == ["fc.weight", "fc.bias", "head.weight", "head.bias"] and net["fc"] is net[1]
    assert list(net[2:].state_dict()) == ["head.weight", "head.bias"]
    net["head"] = net[0] = dl.Tanh()
    assert net(normal(1, 2)).shape == (1, 3)
    with pytest.raises(ValueError, match="layer fc, Affine"):
        net(normal(1, 5))
    with pytest.raises(KeyError, match="only 0, fc, head"):
        net["tail"]


def test_names_cannot_come_apart_from_their_layers():
    net = dl.Sequential(body=dl.Affine(2, 2), head=dl.Affine(2, 1))
    net.names = net.labels = net.named = ["cat"]
    assert "head" in net and list(net.state_dict())[-1] == "head.bias" and "head=Affine(2, 1)" in repr(net)
    with pytest.raises(AttributeError, match=r'net\["head"\] = '):
        net.head = dl.Affine(2, 7)
    net.layers.append(dl.Tanh())
    with pytest.raises(ValueError, match="cannot grow"):
        net.state_dict()
