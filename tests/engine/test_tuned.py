"""The engine's ways of cutting work up, forced on small inputs."""

import numpy as np
import pytest
from helpers import CONVS, both_passes, close, normal
from scipy import signal
from test_contract import LAYERS
from test_convolution import check_against_oracle

import minidl as dl
from minidl.engine.layers import conv_shape
from minidl.engine.tuned import columns, convolution, cost, filtering, fourier, pieces
from minidl.engine.tuned.tiling import Plan
from minidl.engine.tuned.transforms import FFT, MatrixDFT


def set_piece_bytes(monkeypatch, size):
    for module in columns, convolution, fourier, pieces:
        monkeypatch.setattr(module, "PIECE_BYTES", size)


@pytest.mark.parametrize("piece", [8, 300, 4000])
def test_im2col_in_small_pieces(piece, monkeypatch):
    set_piece_bytes(monkeypatch, piece)
    for seed in range(8):
        check_against_oracle(dl.Conv, seed, np.float64, "cpu", dl.compile)


@pytest.mark.parametrize("kind", [FFT, MatrixDFT])
@pytest.mark.parametrize("spare, samples, kept", [((2, 3), 2, 0), ((5, 0), 4, 1 << 20), ((20, 21), 1, 1 << 20)])
def test_fourier_in_tiles_and_bands(kind, spare, samples, kept, monkeypatch):
    def plan(shape):
        return Plan(kind, tuple(axis.span + extra for axis, extra in zip(shape.grid, spare)), samples)

    monkeypatch.setattr(cost, "choose_plan", plan)
    set_piece_bytes(monkeypatch, 3000)
    monkeypatch.setattr(fourier, "KEPT_BYTES", kept)
    for seed in range(5):
        check_against_oracle(dl.FFTConv, seed, np.float64, "cpu", dl.compile)


@pytest.mark.parametrize("seed", range(8))
def test_filtering_large_images(seed):
    random, dtype = np.random.default_rng(seed), [np.float32, np.float64][seed % 2]
    samples, channels, pad = (int(n) for n in random.integers([1, 1, 0], [3, 3, 3]))
    size = (430, 448) if seed < 2 else random.integers(420, 520, 2)  # 448 needs no copy
    x = normal(samples, channels, *size, dtype=dtype)[:, :, :: -1 if seed == 7 else 1]
    weight, bias = normal(channels, 1, *random.integers(4, 21, 2), seed=1, dtype=dtype), normal(channels, seed=2)
    padding = 0 if seed < 2 else 7 * pad
    layer = dl.Conv(channels, channels, weight.shape[2:], padding=padding, groups=channels)
    assert filtering.suits(conv_shape(layer, x.shape))
    y = dl.conv2d(x, weight, bias, padding=padding, groups=channels)
    assert y.dtype == dtype
    for n, c in np.ndindex(samples, channels):
        expected = signal.correlate(np.pad(x[n, c].astype(float), padding), weight[c, 0].astype(float), "valid")
        close(y[n, c], expected + bias[c], 2e-5 if dtype == np.float32 else 1e-12)


@pytest.mark.parametrize("kind", CONVS)
@pytest.mark.parametrize("piece", [64, 3000, 1 << 21])
@pytest.mark.parametrize("order", ["pool", "pool relu", "relu pool"])
def test_pooling_piece_by_piece_equals_pooling_afterwards(kind, piece, order, monkeypatch):
    def results(net):
        for parameter in net.parameters():
            parameter.grad.fill(0)
        y, dx = both_passes(net, x, dy)
        return y, dx, net(x), *(dl.to_numpy(p.grad).copy() for p in net.parameters())

    set_piece_bytes(monkeypatch, piece)
    monkeypatch.setattr(cost, "choose_plan", lambda shape: Plan(MatrixDFT, (8, 8), 2))
    for size, pool, shared in ((14, 8), 2, True), ((8, 11), (1, 3), True), ((9, 8), 2, False), ((5, 5), 1, True):
        conv, x = kind(2, 10, 3, groups=2), normal(3, 2, *size)
        after = [dl.MaxPool(pool) if name == "pool" else dl.ReLU() for name in order.split()]
        x[0] = 0  # ties
        net = dl.compile(dl.Sequential(conv, *after))
        y, (twin, _) = net.forward(x)
        assert twin()[0].pooled == shared
        dy = normal(*y.shape, seed=1)
        for together, apart in zip(results(net), results(dl.Sequential(dl.compile(conv), *after)), strict=True):
            close(together, apart)


@pytest.mark.parametrize("name", ["Conv", "FFTConv", "MaxPool", "AvgPool", "Affine", "ReLU", "BatchNorm", "Flatten"])
def test_small_pieces_agree_with_plain_and_keep_the_batch_innermost(name, monkeypatch):
    set_piece_bytes(monkeypatch, 200)
    make, shape = LAYERS[name]
    layer, x = make(), np.moveaxis(normal(*shape[1:], shape[0]), -1, 0)
    y, cache = dl.compile(layer).forward(x)
    dx = dl.compile(layer).backward(y, cache)
    assert y.strides[0] == dx.strides[0] == 4
    for found, expected in zip((y, dx), both_passes(layer, x, y)):
        np.testing.assert_allclose(found, expected, atol=1e-5)
