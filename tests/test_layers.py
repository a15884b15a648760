"""What each layer computes."""

import numpy as np
import pytest
from helpers import both_passes, close, image, normal
from scipy import special

import minidl as dl


@pytest.mark.parametrize("kind", [dl.MaxPool, dl.AvgPool])
def test_pooling_against_loops_with_ties(kind, device, prepare):
    random = np.random.default_rng(0)
    for case in range(40):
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


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30])
def test_batch_norm_tracks_nothing_from_a_bad_batch(bad, device, prepare):
    layer, x = dl.BatchNorm(2), normal(5, 2)
    x[3, 1] = bad
    both_passes(prepare(layer), x, device=device)
    close([dl.to_numpy(layer.running_mean.value), dl.to_numpy(layer.running_var.value)], [[0, 0], [1, 1]])


def test_activations(device):
    x = np.array([[-1000, -2, 0, 3, 1000]], np.float32)
    close(both_passes(dl.ReLU(), x, device=device)[1], [[0, 0, 0, 1, 1]])
    on_device = dl.to_device(x, device)
    close(dl.ReLU()(on_device), [[0, 0, 0, 3, 1000]])
    close(dl.LeakyReLU(0.1)(on_device), [[-100, -0.2, 0, 3, 1000]])
    close(dl.Sigmoid()(on_device), special.expit(x))
    close(dl.Tanh()(on_device), 2 * special.expit(2 * x) - 1)
    assert np.isnan(dl.to_numpy(dl.ReLU()(dl.to_device(np.array([np.nan]), device)))).all()


@pytest.mark.parametrize("sizes", [(3, 4, 5), (300, 200, 130), (70, 400, 500), (1, 9, 1)])
def test_affine(sizes, device, prepare):
    layer, x, dy = dl.Affine(*sizes[1:]), normal(*sizes[:2]), normal(sizes[0], sizes[2])
    weight, bias = layer.weight.value, layer.bias.value
    y, dx = both_passes(prepare(layer), x, dy, device)
    close(y, np.einsum("ni,oi->no", x, weight) + bias)
    close(dx, np.einsum("no,oi->ni", dy, weight))
    close(layer.weight.grad, np.einsum("no,ni->oi", dy, x))


def test_shapes(device):
    x = normal(2, 3, 2, 4)
    on_device = dl.to_device(x, device)
    close(dl.Flatten()(on_device), x.reshape(2, 24))
    close(dl.Reshape(-1, 6)(on_device), x.reshape(2, 4, 6))
    close(dl.Upsample((2, 3))(on_device), x.repeat(2, axis=2).repeat(3, axis=3))
    close(dl.GlobalAvgPool()(on_device), x.mean(axis=(2, 3)))
    with pytest.raises(ValueError, match=r"\(3, 2, 4\) the shape \(5, -1\)"):
        dl.Reshape(5, -1)(x)


def test_dropout(device):
    x = np.ones((200, 500), np.float32)
    y, dx = both_passes(dl.Dropout(0.3), x, device=device)
    close(np.unique(y), [0, 1 / 0.7])
    close(dx, y)
    assert (y == 0).mean() == pytest.approx(0.3, abs=0.005)
    again = both_passes(dl.Dropout(0.3), x, device=device)[0]
    for a, b in (y, again), (y[1:], y[:-1]), (y[:, 1:], y[:, :-1]):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.015
    dl.seed(0)
    close(dl.Dropout(0.3).forward(x)[0], y)  # the same mask on every device
    close(dl.Dropout(0.3)(x), x)
    close(dl.Dropout(1).forward(x)[0], 0 * x)


@pytest.mark.parametrize("shape", [(9, 5), (4, 5, 3, 6)])
def test_batch_norm(shape, device, prepare):
    layer, x = dl.BatchNorm(5), 2 * normal(*shape) + 30
    axes = (0, 2, 3)[: len(shape) - 1]
    mean, variance = x.mean(axes, float, keepdims=True), x.var(axes, float, keepdims=True)
    close(both_passes(prepare(layer), x, device=device)[0], (x - mean) / np.sqrt(variance + 1e-5))
    tracked = 0.9 + 0.1 * x.var(axes, float, ddof=1, keepdims=True)
    close(layer.running_var.value, tracked.ravel())
    close(prepare(layer)(dl.to_device(x, device)), (x - 0.1 * mean) / np.sqrt(tracked + 1e-5))
    with pytest.raises(ValueError, match="more than one value"):
        dl.BatchNorm(5).forward(normal(1, 5))


def test_residual():
    body, shortcut, x = dl.Affine(3, 3), dl.Affine(3, 3), normal(2, 3)
    close(dl.Residual(body)(x), body(x) + x)
    close(dl.Residual(body, shortcut).forward(x)[0], body(x) + shortcut(x))
    with pytest.raises(ValueError, match=r"\(2, 1\) but the shortcut gives \(2, 3\)"):
        dl.Residual(dl.Affine(3, 1))(x)


def test_frozen(device):
    body, x = dl.Sequential(dl.Affine(3, 4), dl.BatchNorm(4), dl.Dropout()), normal(5, 3)
    frozen, expected = dl.Frozen(body), body(x)
    weight = body[0].weight.value
    y, dx = both_passes(frozen, x, device=device)
    close(y, expected)
    close(dx, np.ones((5, 4)) @ weight)
    assert frozen.parameters() == []
    assert list(frozen.state_dict()) == list(body.state_dict())
    assert not any(dl.to_numpy(p.grad).any() for p in body.parameters())
    assert not frozen.state_dict()["1.running_mean"].any()


@pytest.mark.parametrize("size", [(6, 8), (5, 7)])
def test_spectral_conv_is_circular_correlation(size, device):
    x, kernels = normal(2, 3, *size), normal(4, 3, *size, seed=1)
    expected = np.zeros((2, 4, *size))
    for i, j in np.ndindex(size):  # the middle of a kernel lies on the output pixel
        moved = np.roll(x, (size[0] // 2 - i, size[1] // 2 - j), axis=(2, 3))
        expected += np.einsum("nchw,fc->nfhw", moved, kernels[:, :, i, j])
    layer = dl.SpectralConv(3, 4, (size[0], size[1] // 2 + 1), bias=False)
    layer.load_state_dict({"weight": dl.ToSpectrum()(kernels) * np.sqrt(np.prod(size))})
    close(dl.Sequential(dl.ToSpectrum(), layer).to(device)(dl.to_device(x, device)), dl.ToSpectrum()(expected))


def test_spectrum_layout(device):
    x = normal(2, 1, 8, 10)
    low = np.fft.fft2(np.fft.ifftshift(x, axes=(2, 3)), norm="ortho")[:, :, [-2, -1, 0, 1, 2], :3]
    net = dl.Sequential(dl.ToSpectrum(), dl.SpectralPool((5, 3)))
    close(net(dl.to_device(x, device)), np.concatenate([low.real, low.imag], axis=1))
    with pytest.raises(ValueError, match="cannot keep 9x9 of 8x10"):
        dl.SpectralPool(9)(x)


def test_random_affine(device):
    x = np.zeros((300, 2, 21, 21), np.float32)
    x[:, :, 9:12, 14:17] = 1  # five pixels right of the middle

    def positions(**options):
        y = dl.to_numpy(dl.data.RandomAffine(**options)(dl.to_device(x, device)))
        assert y.dtype == np.float32 and np.array_equal(y[:, 0], y[:, 1])
        return [y[:, 0].sum(axis) @ np.arange(-10, 11) / y[:, 0].sum((1, 2)) for axis in (2, 1)]

    close(dl.data.RandomAffine()(dl.to_device(x, device)), x)
    rows, cols = positions(shift=2)
    close([rows.min(), rows.max(), cols.min(), cols.max()], [-2, 2, 3, 7], 0.02)
    rows, cols = positions(degrees=30)
    close(np.hypot(rows, cols), np.full(300, 5), 0.02)
    close([rows.min(), rows.max()], [-2.5, 2.5], 0.05)
    rows, cols = positions(scale=0.2)
    close([cols.min(), cols.max()], [4, 6], 0.03)
