"""Each of the GPU's kernels against its plain twin in float64 on the CPU, and under NVIDIA's own compiler."""

import copy
import functools

import numpy as np
import pytest
from helpers import SiLU, calls, close, everything, in_some_order, normal, ran_plain, two, with_oddities

import minidl as dl
from minidl.engine.gpu import methods, updates

pytestmark = [pytest.mark.filterwarnings("ignore::RuntimeWarning"), pytest.mark.usefixtures("gpu")]


def on_device(x, random):
    return in_some_order(dl.to_device(np.ascontiguousarray(x), "cuda"), random)


def agree(net, x, random, odd_dy=False):
    exact, found = copy.deepcopy(net).astype(np.float64), {}
    dy = random.standard_normal(exact(x.astype(float)).shape, np.float32)
    dy = with_oddities(dy, random) if odd_dy else dy
    expected = everything(exact, x.astype(float), dy.astype(float))
    fast, x, dy = dl.compile(net).to("cuda"), on_device(x, random), on_device(dy, random)
    entered = calls(lambda: found.update(everything(fast, x, dy)))
    assert not ran_plain(entered)
    for name, wanted in expected.items():
        largest, value = np.abs(wanted[np.isfinite(wanted)]).max(initial=1), dl.to_numpy(found[name])
        assert value.dtype == np.float32
        np.testing.assert_allclose(value, wanted, rtol=0, atol=2e-5 * largest, err_msg=f"{name} of {net}")


@pytest.mark.seeds
@pytest.mark.parametrize("kind", [dl.Conv, dl.FFTConv])
def test_convolution(kind, case, random, monkeypatch):
    rank, groups, (channels, filters) = 1 if case % 5 == 4 else 2, 1 + case % 3, two(random, 1, 7)
    kernel, stride, dilation, padding = (two(random, *span)[:rank] for span in ((1, 6), (1, 3), (1, 2), (0, 4)))
    options = {"stride": stride, "padding": padding} if case % 4 else {"padding": "same"}
    layer = kind(groups * channels, groups * filters, kernel, dilation=dilation, groups=groups, **options)
    layer.bias = layer.bias if case % 3 else None
    x = random.standard_normal((random.choice([1, 2, 9]), layer.in_channels, *two(random, 19, 33)[:rank]), np.float32)
    if case % 2:
        monkeypatch.setattr(methods, "KEPT_NUMBERS", 0)
        monkeypatch.setattr(methods, "MOST_TERMS", 1)
    if kind is dl.Conv:  # whole numbers add up exactly, so both sides see the same ties and the same signs
        x = with_oddities(x, random) if case % 4 == 2 else x.round()
        layer.load_state_dict({k: random.integers(1, 4, a.shape) * np.sign(a) for k, a in layer.state_dict().items()})
    pool = dl.MaxPool((3, 2)[:rank], stride=2, padding=1)
    endings = [[], [dl.ReLU()], [pool, dl.ReLU()], [dl.ReLU(), pool]]
    agree(dl.Sequential(layer, *endings[case % (4 if kind is dl.Conv else 1)]), x, random)


@pytest.mark.parametrize("kind", [dl.Conv, dl.FFTConv, dl.ConvTranspose])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_any_number_of_axes(kind, rank):
    kernel, stride, padding, size = ((3, 2, 2)[:rank], (2, 1, 2)[:rank], (1, 0, 1)[:rank], (9, 6, 5)[:rank])
    more = {"output_padding": (1, 0, 1)[:rank]} if kind is dl.ConvTranspose else {"dilation": (1, 2, 1)[:rank]}
    conv = kind(4, 6, kernel, stride=stride, padding=padding, groups=1 + rank % 2, **more)
    pools = dl.MaxPool(kernel, stride=1, padding=padding), dl.AvgPool(kernel, stride=stride, padding=padding)
    agree(dl.Sequential(conv, *pools), normal(3, 4, *size), np.random.default_rng(rank))


@pytest.mark.parametrize("channels", [1, 32])
def test_a_channels_sums_have_threads_enough_to_fill_a_card(channels, monkeypatch):
    def launch(kernel, *given, **named):
        threads[kernel.name] = np.size(given[-1])
        return kernel(*given, **named)

    threads, x = {}, normal(1, channels, 300, 300 // channels)
    monkeypatch.setattr(dl.engine.gpu.kernels, "launch", launch)
    net = dl.Sequential(dl.BatchNorm(channels), dl.Conv(channels, channels, 1))
    agree(net, x, np.random.default_rng(0))
    assert [count for name, count in threads.items() if name.endswith("_shares")] == [1 << 16] * 3


@pytest.mark.seeds
def test_max_pool(case, random):
    kernel = two(random, 1, 3)
    options = {"stride": two(random, 1, 3), "padding": tuple(k // 2 for k in kernel)} if case % 3 else {}
    x = with_oddities(random.standard_normal((*two(random, 3, 19), *two(random, 3, 12)), np.float32), random)
    x[0, 0, :3, :3] = -np.inf
    agree(dl.Sequential(dl.MaxPool(kernel, **options), *[dl.ReLU()] * (case % 2)), x, random)


@pytest.mark.seeds
@pytest.mark.parametrize("frozen", [False, True])
def test_batch_norm(frozen, case, random):
    shape = (int(random.integers(9, 70)), int(random.integers(1, 40)), *two(random, 3, 20)[: (2, 0, 1)[case % 3]])
    layer, x = dl.BatchNorm(shape[1], momentum=0.3), 3 + random.standard_normal(shape, np.float32)
    layer.load_state_dict({name: random.uniform(0.5, 2, shape[1]) for name in layer.state_dict()})
    layer.running_var.value[0] = 1e9 if case == 1 else 1
    net = dl.Sequential(layer, *[dl.ReLU()] * (case % 2))
    agree(dl.Frozen(net) if frozen else net, with_oddities(x, random) if case % 4 == 2 else x, random)


def test_batch_norm_far_from_zero(kernels):
    x = dl.to_device(1000 + normal(16, 3, 64, 64), "cuda")
    close(dl.compile(dl.BatchNorm(3)).to("cuda").forward(x)[0].get().std(axis=(0, 2, 3), dtype=float), [1] * 3, 2e-5)


@pytest.mark.seeds
def test_affine(case, random):
    layer = dl.Affine(*two(random, 1, 600), bias=case % 3 > 0)
    x = random.standard_normal((random.choice([1, 7, 600]), *[3] * (case % 2), layer.in_features), np.float32)
    x = with_oddities(x, random) if case % 4 == 2 else x
    agree(dl.Sequential(layer, *[dl.ReLU()] * (case % 2)), x, random, odd_dy=case % 4 == 2)


@pytest.mark.parametrize("make", [lambda: dl.LeakyReLU(0.2), dl.Sigmoid, dl.GELU, SiLU])
def test_an_activation_in_every_epilogue(make):
    first = dl.Conv(3, 10, 3), make(), dl.MaxPool(2), dl.BatchNorm(10), make(), dl.MaxPool((2, 1)), make(), make()
    agree(dl.Sequential(*first, dl.Affine(7, 5), make()), normal(3, 3, 14, 16), np.random.default_rng(0))


@pytest.mark.parametrize("samples, classes, smoothing", [(1, 2, 0), (700, 33, 0), (70, 1000, 0.1)])
def test_the_loss_and_its_totals(samples, classes, smoothing):
    random, logits, totals = np.random.default_rng(0), 30 * normal(samples, classes).round(), (0.0, 0)
    labels = np.where(random.random(samples) < 0.5, logits[:, :-1].argmax(axis=1), 0)
    logits[:, -1] = 5 if smoothing else -np.inf
    for kind in np.int64, np.uint16:
        given = on_device(logits, random), on_device(labels.astype(kind), random)
        gradient, *totals = dl.engine.add_loss(dl.softmax_loss, *given, totals, label_smoothing=smoothing)
    loss, expected = dl.softmax_loss(logits.astype(float), labels, label_smoothing=smoothing)
    close(gradient, expected)
    close(totals[0], 2 * samples * loss)
    assert int(totals[1]) == 2 * (logits.argmax(axis=1) == labels).sum()


SGD = functools.partial(dl.SGD, lr=0.1, momentum=0.9)


@pytest.mark.parametrize("make", [dl.Adam, dl.AdamW, SGD, functools.partial(SGD, weight_decay=0.1, clip=9)])
@pytest.mark.parametrize("spoil", [lambda a: a, lambda a: a.T.copy().T, lambda a: a.astype(float)])
def test_an_update(make, spoil):
    results = []
    for device in "cpu", "cuda":
        shapes = (300, 211), (5,), (), (7, 3), (1,)
        first, *rest = (dl.Parameter(dl.to_device(normal(*shape), device)) for shape in shapes)
        optimizer, untouched = make([{"params": first, "lr": 0.3}, {"params": rest}]), rest[2].value
        rest[2].value = spoil(untouched)
        for seed in range(3):
            for parameter in optimizer.params:
                parameter.grad += dl.to_device(normal(*parameter.grad.shape, seed=seed), device)
            entered = calls(functools.partial(dl.engine.step, optimizer))
        results.append(optimizer.state_dict() | {i: p.value + p.grad for i, p in enumerate(optimizer.params)})
    assert (("engine/gpu/updates.py", "update") in entered) == (rest[2].value is untouched)
    for name, expected in results[0].items():
        close(results[1][name], expected, 2e-6)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("place, value, power", [(0, np.nan, 1), (-1, -np.inf, 1), (updates.FLAGS + 5, 1e20, 2)])
def test_the_finite_check_keeps_the_last_good_step(place, value, power, plain):
    arrays = [dl.to_device(np.zeros(size, np.float32), "cuda") for size in (3, 2 * updates.FLAGS + 7, 1)]
    check, loss = dl.engine.FiniteCheck(arrays, arrays), dl.to_device(np.zeros(()), "cuda")
    for step in range(4):
        for array in arrays:
            array[...] = step + 1
        arrays[1][place] = value if step == 2 else step + 1
        with dl.engine.switched_off(plain):
            check.look(arrays, power)
            check.count(loss)
            check.keep(arrays)
    assert int(check.good) == 2 and all((kept == 2).all() for kept in check.copies)


def test_auto_keeps_an_outlier_to_its_windows(monkeypatch):
    monkeypatch.setattr(methods, "KEPT_NUMBERS", 0)
    layer, x, dy = dl.AutoConv(2, 2, 9, groups=2).to("cuda"), normal(1, 2, 30, 30), normal(1, 2, 22, 22)
    assert dl.compile(layer).summary((2, 30, 30)).splitlines()[1].endswith("engine, fft")
    with dl.eval_mode():
        cache = layer.forward(dl.to_device(x, "cuda"))[1]
    x[0, 0, 0, 0] = dy[0, 0, 0, 0] = np.nan
    assert np.isnan(layer(dl.to_device(x, "cuda")).get()).sum() == 1
    assert np.isnan(layer.backward(dl.to_device(dy, "cuda"), cache).get()).sum() == 81
