import numpy as np
import pytest
from helpers import both_passes, close, image, normal

import minidl as dl


@pytest.mark.parametrize(
    "kind, device", [(dl.MaxPool, "cpu"), (dl.MaxPool, "cuda"), (dl.AvgPool, "cpu")], indirect=["device"]
)
def test_pooling_against_loops_with_ties(kind, device, prepare):
    random = np.random.default_rng(0)
    for case in range(16):
        kernel = random.integers(1, 5, 2)
        stride = kernel if case % 2 else random.integers(1, 4, 2)
        (ph, pw) = padding = random.integers(0, kernel // 2 + 1)
        x = random.integers(-2, 2, (2, 3, *random.integers(4, 10, 2))).astype(np.float32)
        layer = prepare(kind(tuple(kernel), stride=tuple(stride), padding=tuple(padding)))
        padded = np.pad(x, [(0, 0), (0, 0), (ph, ph), (pw, pw)], constant_values=-np.inf if kind is dl.MaxPool else 0)
        dy = normal(2, 3, *(padded.shape[2:] - kernel) // stride + 1)
        y, dpadded = np.zeros(dy.shape), np.zeros(padded.shape)
        for n, c, i, j in np.ndindex(dy.shape):
            at = np.s_[n, c, i * stride[0] : i * stride[0] + kernel[0], j * stride[1] : j * stride[1] + kernel[1]]
            if kind is dl.MaxPool:
                y[n, c, i, j] = padded[at].max()
                dpadded[at].flat[padded[at].argmax()] += dy[n, c, i, j]
            else:
                y[n, c, i, j] = padded[at].mean()
                dpadded[at] += dy[n, c, i, j] / kernel.prod()
        found_y, found_dx = both_passes(layer, x, dy, device)
        close(found_y, y)
        close(layer(dl.to_device(x, device)), y)
        close(found_dx, dpadded[:, :, ph : ph + x.shape[2], pw : pw + x.shape[3]])


def test_pooling_a_signal(prepare):
    x = np.array([[[1, 5, 2, 2, 0, 7]]], np.float32)
    close(
        np.vstack(both_passes(prepare(dl.MaxPool((3,), stride=1, padding=1)), x)),
        [[[5, 5, 5, 2, 7, 7]], [[0, 3, 1, 0, 0, 2]]],
    )
    close(prepare(dl.AvgPool((2,)))(x), [[[3, 2, 3.5]]])


def test_pooling_cases():
    x = image([[-1, -2], [-3, -4]])
    y, dx = both_passes(dl.MaxPool(2, stride=2, padding=1), x)
    close(y, x)
    close(dx, np.ones_like(x))
    close(both_passes(dl.MaxPool(2), 0 * x)[1], image([[1, 0], [0, 0]]))
    close(dl.AvgPool(3, stride=1, padding=1)(-x), np.full(x.shape, 10 / 9))
    assert np.isnan(dl.MaxPool(2)(image([[1, np.nan], [3, 4]]))).all()
    with pytest.raises(ValueError, match="at most half"):
        dl.MaxPool(2, padding=2)


def test_max_pool_loses_no_gradient_in_its_padding(device, prepare):
    x = np.full((1, 1, 2, 2), -np.inf, np.float32)
    close(both_passes(prepare(dl.MaxPool(2, padding=1)), x, device=device)[1], np.ones_like(x))
    random = np.random.default_rng(0)
    for kernel, stride, padding in (3, 1, 1), (3, 2, 1), (4, 3, 2), (5, 1, 2), (2, 2, 0):
        x = random.choice([-np.inf, 1, np.nan], (1, 1, 7, 8), p=[0.88, 0.06, 0.06]).astype(np.float32)
        y, dx = both_passes(prepare(dl.MaxPool(kernel, stride=stride, padding=padding)), x, device=device)
        expected = np.zeros(x.shape[2:])
        for corner in np.ndindex(y.shape[2:]):
            at = tuple(slice(max(i * stride - padding, 0), i * stride - padding + kernel) for i in corner)
            expected[at].flat[x[0, 0][at].argmax()] += 1
        close(dx[0, 0], expected)
