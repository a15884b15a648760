import itertools

import numpy as np
import pytest
from helpers import CONVS, both_passes, close, image, normal, peak_bytes
from scipy import signal

import minidl as dl
from minidl.layers import pieces


def random_geometry(seed):
    random = np.random.default_rng(seed)

    def two(low, high):
        return tuple(random.integers(low, high + 1, 2).tolist())

    groups, kernel = int(random.choice([1, 1, 2, 3])), two(1, 4)
    options = {"stride": two(1, 3), "padding": two(0, 4), "dilation": two(1, 2), "groups": groups}
    if seed % 5 == 0:
        options |= {"stride": 1, "padding": "same"}
    channels, filters = (groups * n for n in two(1, 3))
    return (int(random.integers(1, 5)), channels, *two(7, 14)), filters, kernel, options


def oracle(x, weight, bias, dy, *, stride, padding, dilation, groups):
    """y, dx, dweight and dbias in float64, one tap at a time, with no code from minidl."""
    (sh, sw), (dh, dw) = np.broadcast_to(stride, 2), dilation
    spans = [dh * (weight.shape[2] - 1), dw * (weight.shape[3] - 1)]
    pads = [(s // 2, s - s // 2) for s in spans] if padding == "same" else [(p, p) for p in padding]
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), *pads])
    oh, ow = (padded.shape[2] - spans[0] - 1) // sh + 1, (padded.shape[3] - spans[1] - 1) // sw + 1
    y, dpadded, dweight = np.zeros((len(x), len(weight), oh, ow)), np.zeros(padded.shape), np.zeros(weight.shape)
    for f, c, i, j in np.ndindex(weight.shape):
        channel = f // (len(weight) // groups) * weight.shape[1] + c
        taps = np.s_[:, channel, i * dh : i * dh + oh * sh : sh, j * dw : j * dw + ow * sw : sw]
        y[:, f] += weight[f, c, i, j] * padded[taps]
        dpadded[taps] += weight[f, c, i, j] * dy[:, f].astype(float)
        dweight[f, c, i, j] = (dy[:, f] * padded[taps]).sum()
    dx = dpadded[:, :, pads[0][0] :, pads[1][0] :][:, :, : x.shape[2], : x.shape[3]]
    return y + bias[:, None, None], dx, dweight, dy.sum(axis=(0, 2, 3), dtype=float)


def check_against_oracle(kind, seed, dtype, device, prepare):
    shape, filters, kernel, options = random_geometry(seed)
    layer, x = kind(shape[1], filters, kernel, **options).astype(dtype), normal(*shape, seed=seed, dtype=dtype)
    weight, bias = layer.weight.value, layer.bias.value
    by_loops = dl.conv2d(x, weight, bias, method="loops", **options)
    dy = normal(*by_loops.shape, seed=seed + 1, dtype=dtype)
    expected = oracle(x, weight, bias, dy, **options)
    found = (*both_passes(prepare(layer), x, dy, device), layer.weight.grad, layer.bias.grad)
    for actual, wanted in zip((by_loops, *found), (expected[0], *expected)):
        assert actual.dtype == dtype
        close(actual, wanted, 2e-5 if dtype == np.float32 else 1e-12)


@pytest.mark.parametrize("kind", CONVS)
def test_random_geometries(kind, device, prepare):
    for seed, dtype in itertools.product(range(12), [np.float32, np.float64]):
        check_against_oracle(kind, seed, dtype, device, prepare)


@pytest.mark.parametrize("numbers", [1, 150, 1000])
@pytest.mark.parametrize("kind", [dl.Conv, dl.FFTConv])
def test_small_pieces(kind, numbers, monkeypatch):
    monkeypatch.setattr(pieces, "CPU_NUMBERS", numbers)
    for seed in range(2 if numbers == 1 else 8):
        check_against_oracle(kind, seed, np.float64, "cpu", lambda layer: layer)


@pytest.mark.parametrize("kind", CONVS)
@pytest.mark.parametrize("size, kernel", [((90,), (60,)), ((5, 6, 7), (2, 3, 2))])
def test_any_number_of_axes(size, kernel, kind, device):
    layer, x = kind(2, 3, kernel, stride=2, padding=1), normal(2, 2, *size)
    padded, every_other = np.pad(x, [(0, 0)] * 2 + [(1, 1)] * len(size)), (slice(None, None, 2),) * len(size)
    filters = list(zip(layer.weight.value, layer.bias.value))
    expected = [[signal.correlate(one, w, "valid")[0][every_other] + b for w, b in filters] for one in padded]
    close(both_passes(layer, x, device=device)[0], expected)
    assert dl.gradcheck(layer, dl.to_device(x, device)).errors


def with_weight(kind, weight, **options):
    layer = kind(weight.shape[1], len(weight), weight.shape[2:], bias=False, **options)
    layer.load_state_dict({"weight": weight})
    return layer


@pytest.mark.parametrize("kind", CONVS)
def test_worked_cases(kind, device, prepare):
    def run(x, weight, **options):
        layer = with_weight(kind, weight, **options)
        return *both_passes(prepare(layer), x, device=device), layer.weight.grad

    close(
        run(image(np.arange(15).reshape(3, 5)), image([[1, 2], [3, 4]]))[0],
        image([[41, 51, 61, 71], [91, 101, 111, 121]]),
    )
    close(run(image([[1, 2, 3, 4]]), image([[1, 10]]), padding="same")[0], image([[21, 32, 43, 4]]))
    close(run(image([[1, 2, 3]]), image([[1, 0, -1]]))[0], image([[-2]]))
    y, dx, dw = run(image(np.arange(16).reshape(4, 4)), np.ones((1, 1, 3, 3)), stride=2)
    close(y, image([[45]]))
    close(dx, image(np.pad(np.ones((3, 3)), (0, 1))))
    close(dw, image([[0, 1, 2], [4, 5, 6], [8, 9, 10]]))
    y, _, dw = run(np.arange(12).reshape(1, 2, 2, 3), np.arange(8).reshape(1, 2, 2, 2))
    close(y, image([[202, 230]]))
    close(dw, [[[[1, 3], [7, 9]], [[13, 15], [19, 21]]]])


def test_fft_never_spreads_nan_to_another_sample(prepare):
    x = normal(4, 2, 12, 12)
    x[1, 0, 3, 3] = np.nan
    assert np.isfinite(prepare(dl.FFTConv(2, 3, 5))(x)).all(axis=(1, 2, 3)).tolist() == [True, False, True, True]


def test_the_three_layers_start_alike():
    weights = []
    for kind in CONVS:
        dl.seed(3)
        weights.append(kind(4, 50, 5).weight.value)
    assert all(np.array_equal(weights[0], other) for other in weights)
    assert 0.099 < np.abs(weights[0]).max() <= 0.1  # 1 / sqrt(4 * 5 * 5)


def test_col2im_is_the_adjoint_of_im2col(device):
    for seed in range(25):
        shape, _, kernel, options = random_geometry(seed)
        del options["groups"]
        x = normal(*shape, dtype=float)
        cols = dl.to_numpy(dl.im2col(dl.to_device(x, device), kernel, **options))
        other = normal(*cols.shape, seed=1, dtype=float)
        back = dl.to_numpy(dl.col2im(dl.to_device(other, device), shape, kernel, **options))
        assert (cols * other).sum() == pytest.approx((x * back).sum(), rel=1e-9)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda x: dl.Conv(1, 1, 5)(x), "5x5 kernel is larger than the 4x4 input"),
        (lambda x: dl.FFTConv(1, 1, 5, stride=2)(x), "5x5 kernel is larger than the 4x4 input"),
        (lambda x: dl.conv2d(x, x[..., :3, :3], stride=2, exact=True), "leaves 1 of the 4"),
        (lambda x: dl.conv2d(x, x, method="fast"), "method must be"),
        (lambda x: dl.conv2d(x, x, np.ones(2)), r"bias of shape \(1,\)"),
        (lambda x: dl.Conv(4, 1, 1)(x), "expected 4 input.*channels-last"),
        (lambda x: dl.Conv(1, 1, 3)(x[0]), r"\(N, C, H, W\)"),
        (lambda x: dl.Conv(1, 1, 3, stride=2, padding="same"), "needs stride 1"),
        (lambda x: dl.Conv(3, 4, 3, groups=2), "groups must divide"),
        (lambda x: dl.Conv(1, 1, 2.5), "kernel_size must be a whole number"),
        (lambda x: dl.Conv(1, 1, 3, padding=-1), "padding must be at least 0"),
        (lambda x: dl.col2im(np.ones((3, 4)), x.shape, 2), r"expected cols of shape \(9, 4\)"),
    ],
)
def test_errors(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(normal(1, 1, 4, 4))


@pytest.mark.parametrize(
    "make, shape, megabytes",
    [
        (lambda: dl.Conv(1, 1, 50), (1, 1, 230, 230), 40),  # the column matrix would take 330 MB
        (lambda: dl.Conv(1, 1, 3, stride=16, padding=1), (16, 1, 1024, 1024), 67 + 40),  # dx takes 67 MB
        (lambda: dl.FFTConv(96, 96, 9), (1, 96, 96, 96), 150),  # the kernels' spectra would take 350 MB
    ],
)
def test_scratch_memory_is_bounded(make, shape, megabytes, prepare, unpooled):
    layer, x = prepare(make()), normal(*shape)
    unpooled(lambda: both_passes(layer, x))
    assert peak_bytes(lambda: both_passes(layer, x)) < megabytes * 1e6


def test_backward_does_not_copy_dy(prepare, unpooled):
    layer, dy = prepare(dl.Conv(1, 64, 3, padding=1)), normal(8, 64, 128, 128)
    cache = layer.forward(normal(8, 1, 128, 128))[1]
    dy = (
        np.moveaxis(np.moveaxis(dy, 1, -1).copy(), -1, 1) if isinstance(layer, dl.engine.Compiled) else dy
    )  # as its y is
    unpooled(lambda: layer.backward(dy, cache))
    assert peak_bytes(lambda: layer.backward(dy, cache)) < dy.nbytes / 3


@pytest.mark.parametrize(
    "make, shape, most",
    [
        (lambda: dl.FFTConv(1, 1, 512), (1, 1, 1024, 1024), 8),
        (lambda: dl.FFTConv(3, 3, 400), (1, 3, 512, 512), 9),
        (lambda: dl.FFTConv(16, 2, 129), (1, 16, 160, 160), 4),
        (lambda: dl.Conv(1024, 8, 3, dilation=24, padding=24), (1, 1024, 33, 33), 16),
    ],
)
def test_a_huge_window_is_not_cut_into_single_outputs(make, shape, most):
    layer, x = make(), normal(*shape)
    assert len(list(itertools.islice(layer.pieces(x, None, layer.window), 100))) <= most
    filters = zip(layer.weight.value[:1], layer.bias.value)
    if layer.dilation == 1:
        close(layer(x)[0, :1], [signal.correlate(x[0], w, "valid")[0] + b for w, b in filters], 1e-4)


@pytest.mark.parametrize("kind", CONVS)
def test_a_weight_of_another_shape_is_refused(kind, prepare):
    layer = kind(1, 4, 3)
    layer.weight = dl.Parameter(normal(6, 1, 3, 3))
    with pytest.raises(ValueError, match=r"weight must have shape \(4, 1, 3, 3\)"):
        prepare(dl.Sequential(dl.ReLU(), layer))(normal(1, 1, 8, 8))
