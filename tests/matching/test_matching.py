import numpy as np
import pytest
from helpers import needs_numba, normal
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

import minidl as dl
from minidl.engine import matching

T = np.array([[1, 2], [4, 3]], np.float32)


@pytest.fixture(autouse=True, params=["small job", "engine"])
def either_way(request, monkeypatch):
    if request.param == "engine":
        monkeypatch.setattr(matching, "LEAST_PIXELS", 0)


def brute_force(image, template, mask=None):
    image, template = (np.array(a, float, ndmin=3) for a in (image, template))
    mask = np.ones(template.shape[1:]) if mask is None else mask

    def unit(windows):
        values, weights = windows[..., mask > 0], 1.0 * mask[mask > 0]
        values = values - values[..., :1]
        values = (values - np.average(values, -1, weights, keepdims=True)) * np.sqrt(weights)
        values = values.reshape(len(values), -1)
        return values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-300)

    return np.array([unit(row) @ unit(template[None])[0] for row in sliding_window_view(image, template.shape)[0]])


def check(image, template, device, mask=None):
    scores = dl.to_numpy(dl.match_template(dl.to_device(image, device), template, mask=mask))
    np.testing.assert_allclose(scores, brute_force(image, template, mask), rtol=0, atol=2e-3)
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
        (normal(3, 6, 7), np.ones((3, 2, 2)) * [[[0]], [[0.5]], [[1]]], "all of one colour"),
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


def tinted_noise(seed, size):
    return 15 * normal(3, size, size, seed=seed) + np.array([200, 80, 40], np.float32)[:, None, None]


def test_a_shared_tint_is_no_likeness(device):
    image = tinted_noise(0, 100)
    assert check(image, tinted_noise(1, 16), device).max() < 0.2
    assert dl.align(dl.to_device(image, device), tinted_noise(1, 100)).score < 0.1


def test_a_mark_on_a_coloured_panel(device):
    panel = np.ones((3, 60, 80)) * [[[0.1]], [[0.2]], [[0.9]]]
    panel[:, 30:32, 40:43] = 1
    assert check(panel, panel[:, 22:40, 30:52], device)[0, 0] == 0
    assert [m[:2] for m in dl.find_matches(dl.to_device(panel, device), panel[:, 22:40, 30:52])] == [(22, 30)]


@pytest.mark.parametrize("seed", range(6))
def test_masks_against_the_definition(seed, photograph, device):
    random = np.random.default_rng(seed)
    image = np.minimum(2.5 * photograph[: 1 + 2 * (seed % 2), 100:160, 60:420], 1)  # two tiles, burnt out in places
    image[:, :25, :40], image[:, 30:, 300:] = 0.25, 0.9 + 1e-7 * normal(30, 60)
    image[:, 10, 20] = 0.5  # some windows have it only where the mask is 0
    size = random.integers(3, 12, 2)
    mask = (random.random(size) < 0.6) * (random.random(size) if seed < 2 else 255)
    check(image, normal(len(image), *size), device, mask)


def test_what_is_outside_the_mask_does_not_count(device):
    scene, template, mask = (
        0.1 * normal(3, 50, 60),
        np.ones((3, 12, 12)),
        np.eye(12, dtype=bool) | np.eye(12, k=3, dtype=bool),
    )
    template[:, mask] = scene[:, 20:32, 7:19][:, mask] = 0.8 + 0.1 * normal(3, mask.sum(), seed=1)
    (match,) = dl.find_matches(dl.to_device(scene, device), template, mask=mask)
    assert match == pytest.approx((20, 7, 1))
    for wrong, message in (
        (~mask, "surround"),
        (mask[1:], "height and width"),
        (0 * mask, "zeros"),
        (-1 * mask, "from 0"),
    ):
        with pytest.raises(ValueError, match=message):
            dl.match_template(scene, template, mask=wrong)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("at", [(8, 8), (9, 13)])
def test_a_wild_pixel_changes_only_its_own_windows(at, masked, device):
    image = np.random.default_rng(0).random((40, 50), np.float32)
    image[at] = 9.97e36
    check(image, image[25:32, 30:38], device, np.tri(7, 8) if masked else None)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@needs_numba
def test_the_engine_settles_a_screenshot_by_itself(dtype, monkeypatch):
    monkeypatch.setattr(matching, "LEAST_PIXELS", 0)
    image = np.full((3, 150, 90), 250, dtype)
    image[0, 70:, :30], image[1, 20, 40], image[:, 100:112, 50:62] = 30, 249, 255 * (normal(12, 12) > 0)
    template = image[:, 98:108, 48:60] - image[:, 98:108, 48:60].mean(axis=(1, 2), keepdims=True)
    scores, expected = dl.engine.match_scores(image, template / np.linalg.norm(template)), brute_force(image, template)
    np.testing.assert_allclose(scores, expected, rtol=0, atol=2e-3)
    assert not scores[:10].any() and not scores[70:, :19].any()
