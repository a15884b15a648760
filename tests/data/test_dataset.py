import numpy as np
import pytest

import minidl as dl

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    "values, advice", [((0, 1), r"use y\.astype\(int\)$"), ((0, 255), r"\(y > 0\)"), ((0, 1, 7), "runs to 7")]
)
def test_advice_on_a_uint8_target_suits_its_values(values, advice):
    with pytest.raises(TypeError, match=f"^y is uint8.*{advice}"):
        dl.Dataset(np.zeros((2, 1, 3, 3)), np.resize(values, (2, 3, 3)).astype(np.uint8))


@pytest.mark.parametrize(
    "labels",
    [
        RANDOM.integers(2, size=(1000, 20)),
        RANDOM.random((1000, 20)) < 0.1,
        RANDOM.integers(700, size=1000),
        RANDOM.zipf(1.3, 1000),
        *(np.arange(1000) // size for size in (2, 3, 7, 100)),
    ],
)
def test_stratify_keeps_the_share_in_all_and_in_each_class(labels):
    held = dl.Dataset(np.arange(1000), labels).split(0.2, stratify=True)[1].x
    classes = np.unique(labels, axis=0, return_inverse=True)[1].ravel()
    counts = np.bincount(classes)
    assert abs(len(held) - 200) <= 5
    assert (abs(np.bincount(classes[held], minlength=len(counts)) - 0.2 * counts) < 1).all()
