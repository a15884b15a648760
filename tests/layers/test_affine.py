import numpy as np
import pytest
from helpers import both_passes, close, normal

import minidl as dl


@pytest.mark.parametrize("sizes", [(3, 4, 5), (300, 200, 130), (70, 400, 500), (1, 9, 1)])
def test_affine(sizes, device, prepare):
    layer, x, dy = dl.Affine(*sizes[1:]), normal(*sizes[:2]), normal(sizes[0], sizes[2])
    weight, bias = layer.weight.value, layer.bias.value
    y, dx = both_passes(prepare(layer), x, dy, device)
    close(y, np.einsum("ni,oi->no", x, weight) + bias)
    close(dx, np.einsum("no,oi->ni", dy, weight))
    close(layer.weight.grad, np.einsum("no,ni->oi", dy, x))
