import numpy as np
import pytest
from helpers import normal
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

import minidl as dl

T = np.array([[1, 2], [4, 3]], np.float32)


def brute_force(image, template):
    image, template = (np.array(a, float, ndmin=3) for a in (image, template))
    t = (template - template.mean()).ravel()
    scores = []
    for row in sliding_window_view(image, template.shape)[0]:
        windows = row.reshape(len(row), -1)
        windows = windows - windows[:, :1]
        windows -= windows.mean(axis=1, keepdims=True)
        scores.append(windows @ t / np.maximum(np.linalg.norm(windows, axis=1) * np.linalg.norm(t), 1e-300))
    return np.array(scores)


def check(image, template, device):
    scores = dl.to_numpy(dl.match_template(dl.to_device(image, device), template))
    np.testing.assert_allclose(scores, brute_force(image, template), rtol=0, atol=2e-3)
    assert scores.dtype == np.float32 and np.abs(scores).max() <= 1
    return scores


@pytest.fixture(scope="module")
def photograph():
    from matplotlib import cbook

    return dl.data.read_image(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64", "float16", "float32", "float64", "bool"])
def test_random_shapes_and_types(dtype, device):
    random = np.random.default_rng(0)
    for channels in (), (3,), (1,):
        image = random.integers(0, 2 if dtype == "bool" else 256, (*channels, *random.integers(13, 40, 2))).astype(
            dtype
        )
        check(image, image[..., : random.integers(1, 14), : random.integers(6, 14)], device)
    check(image, image, device)


def test_a_photograph_with_burnt_out_and_nearly_flat_regions(photograph, device):
    image = np.minimum(2.5 * photograph[:, 100:450, 100:440], 1)
    check(image, image[:, 20:27, 20:29], device)
    grey = ndimage.gaussian_filter(image[0], 2)
    grey[200:260, :60] = 0.9 + 1e-7 * normal(60, 60)
    grey[:60, :60] = 0.9 + 1e-4 * normal(60, 60)
    check(grey, grey[290:306, 150:166], device)


@pytest.mark.parametrize("scale, offset", [(1, 1e4), (1e-30, 0), (1e30, 0), (8e37, 0)])
def test_cancellation_and_extremes(scale, offset, device):
    image = np.zeros((6, 7), np.float32)
    image[3:5, 1:3] = T
    scores = check(image * scale + offset, T * scale + offset, device)
    assert (scores[3, 1], scores.min(), scores[0, 0]) == pytest.approx((1, -0.939336, 0), abs=1e-5)


def test_one_match_for_each_object(device):
    rows, cols = np.indices((60, 70))
    image = sum(np.exp(-((rows - r) ** 2 + (cols - c) ** 2) / 18) for r, c in [(7, 7), (40, 45)])
    image += 0.01 * normal(60, 70)
    matches = dl.find_matches(dl.to_device(image, device), image[33:48, 38:53], threshold=0.4)
    assert [match[:2] for match in matches] == [(33, 38), (0, 0)]


def test_an_exact_copy_reaches_a_threshold_of_one(device):
    image = np.random.default_rng(0).integers(0, 256, (400, 350), np.uint8)
    for row, col in (0, 0), (190, 160), (380, 330):
        (match,) = dl.find_matches(dl.to_device(image, device), image[row : row + 20, col : col + 20], threshold=1.0)
        assert match == pytest.approx((row, col, 1))


@pytest.mark.parametrize("down, right", [(0, 0), (7, -12), (-30, 40), (44, 0)])
def test_align(down, right, photograph, device):
    a, b = photograph[:, 200:260, 200:280], photograph[:, 200 - down : 260 - down, 200 - right : 280 - right]
    assert dl.align(dl.to_device(a, device), 0.5 * b + 9) == pytest.approx((down, right, 1), abs=1e-4)


def test_align_scores_the_overlap_and_ignores_slivers(mnist):
    a, b = normal(20, 24), normal(20, 24, seed=1)
    b[17:] = a[:3]
    row, col, score = dl.align(a, b)
    assert (20 - abs(row)) * (24 - abs(col)) >= 120
    moved = np.roll(a, (row, col), (0, 1))
    shared = np.s_[max(row, 0) : 20 + min(row, 0), max(col, 0) : 24 + min(col, 0)]
    assert score == pytest.approx(np.corrcoef(moved[shared].ravel(), b[shared].ravel())[0, 1])
    for digit in mnist[1].x[:20]:
        assert dl.align(digit, np.roll(digit, (1, -2), (1, 2)))[:2] == (1, -2)


@pytest.mark.parametrize(
    "image, template, message",
    [
        (normal(6, 7), np.full((2, 2), 7), "flat"),
        (normal(6, 7), normal(7, 2), r"template \(7x2\) is larger than the image \(6x7\)"),
        (normal(9, 9, 3), normal(5, 5, 3), r"image.transpose\(2, 0, 1\)"),
        (normal(3, 9, 9), normal(5, 5, 3), r"template.transpose\(2, 0, 1\)"),
        (normal(3, 9, 9), T, "same channels, got 3 and 1"),
        (np.full((4, 4), np.nan), T, "image holds NaN"),
        (normal(4, 4), T * np.inf, "template holds NaN or infinity"),
    ],
)
def test_errors(image, template, message):
    with pytest.raises(ValueError, match=message):
        dl.match_template(image, template)
