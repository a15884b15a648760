import numpy as np
import pytest
from helpers import both_passes

import minidl as dl


@pytest.mark.usefixtures("eager")
def test_gelu_takes_its_limits(prepare, device):
    y, dx = both_passes(prepare(dl.GELU()), np.float32([[-np.inf, -3e38, 3e38, np.inf, np.nan]]), device=device)
    np.testing.assert_array_equal(y, np.float32([[0, 0, 3e38, np.inf, np.nan]]))
    np.testing.assert_array_equal(dx, [[0, 0, 1, 1, np.nan]])
