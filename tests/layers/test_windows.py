import pytest
from helpers import normal

import minidl as dl


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: dl.Conv(1, 1, 3, padding=(1, 0, 1, 0)), "put a Pad layer"),
        (lambda: dl.Conv(1, 1, (3,), padding=(2, 0)), "put a Pad layer"),
        (lambda: dl.Conv(1, 1, 3, padding=[(2, 0), (0, 0)]), "put a Pad layer"),
        (lambda: dl.Conv(1, 1, 3)(normal(1, 1, 9)), r"kernel_size=\(3,\)"),
    ],
)
def test_wrong_windows(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
