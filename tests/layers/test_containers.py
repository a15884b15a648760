import numpy as np
import pytest
from helpers import both_passes, close, normal, small_net

import minidl as dl


def test_one_layer_twice():
    layer = dl.Affine(1, 1, bias=False)
    layer.load_state_dict({"weight": [[2]]})
    net = dl.Sequential(layer, layer)
    y, dx = both_passes(net, np.array([[3.0]]))
    assert (y.item(), layer.weight.grad.item(), dx.item()) == (12, 12, 4)
    assert net.parameters() == [layer.weight]


def test_sequential_slices_share_layers():
    net = small_net()
    assert isinstance(net[1:3], dl.Sequential)
    assert list(net[1:3]) == [net[1], net[2]]
    assert len(net) == 7


def test_a_cache_from_a_slice_is_refused():
    net = dl.Sequential(dl.Affine(3, 3), dl.Tanh(), dl.Affine(3, 3))
    with pytest.raises(ValueError, match="has 3 layers, but the cache is from one of 2"):
        net.backward(*net[:2].forward(normal(2, 3)))


def test_a_cache_can_be_sliced_with_its_net():
    net, x = dl.Sequential(dl.Conv(1, 8, 3), dl.MaxPool(2), dl.ReLU()), normal(2, 1, 10, 10)
    y, caches = net.forward(x)
    close(net[:1].backward(net[1:].backward(y, caches[1:]), caches[:1]), net.backward(y, caches))


def test_a_forgotten_return_is_not_taken_for_a_lookup(prepare):
    forgetful = dl.ReLU()
    forgetful.backward = lambda dy, cache: None
    net = prepare(dl.Sequential(dl.Affine(2, 2), forgetful))
    for method in net.backward, net.backward_params:
        with pytest.raises(TypeError, match="returned None"):
            method(*net.forward(normal(1, 2)))
