import numpy as np
import pytest
from helpers import normal

import minidl as dl
from minidl.data import Dataset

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


def test_dataset(device):
    data = Dataset(np.arange(10)[:, None], np.arange(10), range(10)).to(device)
    assert [len(x) for x, _ in data.batches(4)] == [4, 4, 2]
    x, y = (np.concatenate([dl.to_numpy(a) for a in arrays]) for arrays in zip(*data.batches(4, shuffle=True)))
    assert x.ravel().tolist() == y.tolist() != sorted(y) == list(range(10))
    first, second = (dl.to_numpy(part.y).tolist() for part in data.split(0.3))
    assert len(second) == 3 and sorted(first + second) == list(range(10))
    assert dl.to_numpy(data.split(0.3)[1].y).tolist() == second
    assert data[2:5].classes == list("0123456789") and len(data[2:5]) == 3
    with pytest.raises(IndexError):
        data[[10]]
    with pytest.raises(TypeError, match="divide by 255"):
        Dataset(np.zeros((2, 2), np.uint8))
    with pytest.raises(ValueError, match="2 samples"):
        Dataset(np.zeros((2, 2)), [1])


def test_text_labels_and_shares():
    labels = ["rare"] * 4 + ["common"] * 95 + ["lone"]
    data = dl.Dataset(normal(100, 2), labels)
    assert data.classes == ["common", "lone", "rare"] and [data.classes[i] for i in data.y] == labels
    assert dl.Dataset(normal(2, 2), np.array(["b", "a"], object), ["b", "c", "a"]).y.tolist() == [0, 2]
    for seed in range(5):
        train, held_out = data.split(0.2, seed, stratify=True)
        assert (np.bincount(train.y).tolist(), np.bincount(held_out.y).tolist()) == ([76, 1, 3], [19, 0, 1])


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: dl.Dataset(normal(2, 1), ["a", None]), "all numbers or all text"),
        (lambda: dl.Dataset(normal(1, 1), ["a"], ["b"]), "not one of the classes"),
        (lambda: dl.Dataset(["a.png"], [0]), "read="),
        (lambda: dl.Dataset(np.array([[0.5, True]], object)), r'to_numpy\("float32"\)'),
        (lambda: dl.data.RandomAffine(shift=2)(normal(2, 8, 8, 3)), r"transpose\(0, 3, 1, 2\)"),
        (lambda: dl.data.conform(normal(8, 8, 3), (3, 4, 4)), r"transpose\(2, 0, 1\)"),
    ],
)
def test_wrong_data(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_the_sample_of_another_shape_is_named():
    with pytest.raises(ValueError, match=r"the first is \(1, 2\) and x\[2\] \(3, 2\)"):
        dl.Dataset([np.zeros((1, 2)), np.zeros((1, 2)), np.zeros((3, 2))])
