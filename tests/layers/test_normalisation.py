import numpy as np
import pytest
from helpers import both_passes, close, normal

import minidl as dl


def test_a_rare_column_keeps_its_running_variance(prepare, device):
    """The expected values are PyTorch's."""
    layer, batch = prepare(dl.BatchNorm(1)).to(device), np.zeros((64, 1), np.float32)
    batch[:3] = 2000
    for x in [batch] * 50 + [0 * batch]:
        layer.forward(dl.to_device(x, device))
    close(layer.state_dict()["running_var"], [162_551])
    close(layer(dl.to_device(batch[:1], device)), [[4.75]], 1e-3)


def test_layer_norm_of_equal_values_is_zero(prepare):
    assert not prepare(dl.LayerNorm(100))(np.full((2, 100), 1234.567, np.float32)).any()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30])
def test_batch_norm_tracks_nothing_from_a_bad_batch(bad, device, prepare):
    layer, x = dl.BatchNorm(2), normal(5, 2)
    x[3, 1] = bad
    both_passes(prepare(layer), x, device=device)
    close([dl.to_numpy(layer.running_mean.value), dl.to_numpy(layer.running_var.value)], [[0, 0], [1, 1]])


@pytest.mark.parametrize("shape", [(9, 5), (4, 5, 3, 6)])
def test_batch_norm(shape, device, prepare):
    layer, x = dl.BatchNorm(5), 2 * normal(*shape) + 30
    axes = (0, 2, 3)[: len(shape) - 1]
    mean, variance = x.mean(axes, float, keepdims=True), x.var(axes, float, keepdims=True)
    close(both_passes(prepare(layer), x, device=device)[0], (x - mean) / np.sqrt(variance + 1e-5))
    tracked = 0.9 + 0.1 * x.var(axes, float, ddof=1, keepdims=True)
    close(layer.running_var.value, tracked.ravel())
    close(prepare(layer)(dl.to_device(x, device)), (x - 0.1 * mean) / np.sqrt(tracked + 1e-5))
    with pytest.raises(ValueError, match="more than one value"):
        dl.BatchNorm(5).forward(normal(1, 5))


def test_layer_norm_by_hand():
    close(dl.LayerNorm(2, axis=1, eps=0)(np.array([[[1.0, 9], [3, 5]]])), [[[-1, 1], [1, -1]]])


@pytest.mark.parametrize("shape", [(3, 6), (2, 6, 70, 90), (700, 6, 9)])
def test_group_norm_by_loops(shape, prepare):
    x, layer = normal(*shape) + 100, dl.GroupNorm(2, 6)
    layer.weight.value, layer.bias.value = np.arange(6), np.ones(6, int)
    expected = np.empty(shape)
    for n, c in np.ndindex(shape[:2]):
        group = x[n, c // 3 * 3 :][:3].astype(float)
        expected[n, c] = c * (x[n, c] - group.mean()) / np.sqrt(group.var() + 1e-5) + 1
    close(prepare(layer)(x), expected, 2e-5)
