import numpy as np
import pytest
from helpers import close, normal

import minidl as dl


def test_a_subclass_is_never_bypassed_by_a_shortcut():
    class Doubling:
        def forward(self, x):
            y, cache = super().forward(x)
            return 2 * y, cache

        def backward(self, dy, cache):
            return super().backward(2 * dy, cache)

    class Doubled(Doubling, dl.Conv):
        pass

    layer, x = Doubled(1, 1, 1), normal(1, 1, 2, 2)
    y, cache = layer.forward(x)
    layer.backward_params(np.ones_like(y), cache)
    close(layer(x), y)
    close(layer.bias.grad, [8])


@pytest.mark.parametrize("kind, sizes, shape", [(dl.Affine, (3, 2), (4, 3)), (dl.Conv, (1, 2, 3), (4, 1, 5, 5))])
def test_a_subclass_can_build_on_its_parents_backward(kind, sizes, shape):
    class Doubled(kind):
        def backward(self, dy, cache):
            return super().backward(2 * dy, cache)

    plain, doubled, x = kind(*sizes), Doubled(*sizes), normal(*shape)
    doubled.load_state_dict(plain.state_dict())
    close(doubled.backward(*doubled.forward(x)), 2 * plain.backward(*plain.forward(x)))
    close(doubled.weight.grad, 2 * plain.weight.grad)
