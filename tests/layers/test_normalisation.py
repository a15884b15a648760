import numpy as np
import pytest
from helpers import close

import minidl as dl


@pytest.mark.usefixtures("eager")
def test_a_rare_column_keeps_its_running_variance(prepare, device):
    """The expected values are PyTorch's."""
    layer, batch = prepare(dl.BatchNorm(1)).to(device), np.zeros((64, 1), np.float32)
    batch[:3] = 2000
    for x in [batch] * 50 + [0 * batch]:
        layer.forward(dl.to_device(x, device))
    close(layer.state_dict()["running_var"], [162_551])
    close(layer(dl.to_device(batch[:1], device)), [[4.75]], 1e-3)


@pytest.mark.usefixtures("eager")
def test_layer_norm_of_equal_values_is_zero(prepare, device):
    x = dl.to_device(np.full((2, 100), 1234.567, np.float32), device)
    assert not prepare(dl.LayerNorm(100)).to(device)(x).any()
