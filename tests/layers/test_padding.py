import numpy as np
import pytest
from helpers import both_passes

import minidl as dl


@pytest.mark.parametrize(
    "mode, padded, dx",
    [
        ("zeros", [0, 0, 1, 2, 3, 0], [1, 1, 1]),
        ("reflect", [3, 2, 1, 2, 3, 2], [1, 3, 2]),
        ("replicate", [1, 1, 1, 2, 3, 3], [3, 1, 2]),
        ("circular", [2, 3, 1, 2, 3, 1], [2, 2, 2]),
    ],
)
def test_pad(mode, padded, dx, device):
    found = both_passes(dl.Pad([(2, 1)], mode), np.array([[[1.0, 2, 3]]]), device=device)
    assert [array.ravel().tolist() for array in found] == [padded, dx]


def test_wrong_padding():
    with pytest.raises((ValueError, TypeError), match=r"as in \[\(2, 0\)\]"):
        dl.Pad((2, 0))
