import copy

import numpy as np
import pytest
from helpers import normal, same_state, small_net

import minidl as dl


def test_state_is_copied_and_loading_is_all_or_nothing():
    net = dl.Sequential(dl.Affine(2, 2), dl.Affine(2, 7))
    state, before = net.state_dict(), copy.deepcopy(net.state_dict())
    net.load_state_dict(state)
    net[0].weight.value += 1
    assert same_state(state, before)
    now = net.state_dict()
    del state["0.bias"]
    with pytest.raises(ValueError, match=r"missing: 0.bias\n.*expected: x\n.*1.bias is \(1,\), expected \(7,\)"):
        net.load_state_dict(state | {"1.bias": np.ones(1), "x": np.ones(1)})
    assert same_state(net.state_dict(), now)


def test_to_and_astype_keep_the_parameter_objects(device):
    net = small_net()
    before = net.parameters()
    assert net.to(device).astype("float64") is net
    assert net.parameters() == before
    assert net(dl.to_device(normal(1, 1, 8, 8), device)).dtype == np.float64


def test_loading_keeps_a_tie_by_a_view():
    net = dl.Sequential(dl.Affine(3, 2), dl.Affine(2, 3))
    net[1].weight.value = net[0].weight.value.T
    net.load_state_dict(net.state_dict())
    net[0].weight.value[0, 2] = 7
    assert net[1].weight.value[2, 0] == 7
