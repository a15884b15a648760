"""Each of the engine's layers against its plain twin in float64, on random cases, between guard pages."""

import contextlib
import copy
import functools

import numpy as np
import pytest
from helpers import (
    SiLU,
    both_passes,
    calls,
    close,
    everything,
    in_a_job,
    in_some_order,
    normal,
    ran_plain,
    same_state,
    two,
    with_oddities,
)

import minidl as dl

pytest.importorskip("numba")
import guarded

from minidl.engine.cpu.conv import choice, mixing
from minidl.engine.cpu.kernels import boxes

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def agree(monkeypatch):
    def check(net, x, random, odd_dy=False):
        exact = copy.deepcopy(net).astype(np.float64)
        dy = random.standard_normal(exact(x.astype(float)).shape, np.float32)
        dy = in_some_order(with_oddities(dy, random) if odd_dy else dy, random)
        expected, x = everything(exact, x.astype(float), dy.astype(float)), in_some_order(x, random)
        x.flags.writeable = dy.flags.writeable = False
        for at_end in False, True:
            with monkeypatch.context() as patch:
                played, found = guarded.guard(patch, at_end), {}
                entered = calls(lambda found=found: found.update(everything(dl.compile(copy.deepcopy(net)), x, dy)))
            assert played and not ran_plain(entered)
            for name, wanted in expected.items():
                largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
                assert found[name].dtype == np.float32
                np.testing.assert_allclose(found[name], wanted, rtol=0, atol=2e-5 * largest, err_msg=f"{name} of {net}")

    return check


def random_conv(random, method, lanes):
    groups, (channels, filters) = int(random.choice([1, 1, 2, 3])), two(random, 1, 35)
    if lanes != "filters":
        groups, channels, filters = (
            (int(random.integers(2, 80)), 1, 1) if lanes == "channels" else (groups, *two(random, 1, 2))
        )
    options = {"stride": two(random, 1, 3), "dilation": two(random, 1, 2)} if random.random() < 0.5 else {}
    kernel, options = (3, {}) if method == "winograd" else (two(random, 1, 8), options)
    layer = dl.Conv(groups * channels, groups * filters, kernel, padding=two(random, 0, 4), groups=groups, **options)
    layer.bias = layer.bias if random.random() < 0.7 else None
    return layer, random.standard_normal(
        (random.choice([1, 2, 9]), layer.in_channels, *two(random, 18, 33)), np.float32
    )


WAYS = [("winograd", "filters")] + [
    (m, lanes) for m in ("direct", "fft") for lanes in ("filters", "channels", "pixels")
]


@pytest.mark.seeds
@pytest.mark.parametrize("method, lanes", WAYS)
def test_convolution(method, lanes, case, random, agree, monkeypatch):
    def choose(shape, _):
        plans = [plan for plan in choice.plans(shape) if (plan.method, plan.lanes) == (method, lanes)]
        return plans[pick % len(plans)]

    (layer, x), pick = random_conv(random, method, lanes), random.integers(1000)
    monkeypatch.setattr(choice, "choose", choose)
    if case % 2:  # many small boxes and batches
        for module, name, value in (boxes, "CACHE", 2000), (mixing, "CACHE", 2000), (mixing, "BATCH", 1):
            monkeypatch.setattr(module, name, value)
        monkeypatch.setattr(mixing, "LEAST_TILES", 6)
    if method == "direct":  # whole numbers add up exactly, so both sides see the same ties and the same signs
        x = with_oddities(x, random) if case % 4 == 2 else x.round()
        layer.load_state_dict(
            {name: random.integers(1, 4, a.shape) * np.sign(a) for name, a in layer.state_dict().items()}
        )
    endings = [], [dl.ReLU()], [dl.MaxPool((1, 2)), dl.ReLU()], [dl.ReLU(), dl.MaxPool(2)]
    agree(dl.Sequential(layer, *endings[case % 4]), x, random)


@pytest.mark.seeds
def test_small_depthwise_kernels(case, random, agree):
    channels, kernel = int(random.integers(9, 40)), two(random, 2, 5) if case % 2 else (3, 3)
    padding = tuple(random.integers(kernel).tolist()) if case % 3 else "same"
    options = {"padding": padding, "groups": channels, "stride": two(random, 1, 3) if case % 3 else 1}
    net = dl.Sequential(dl.Conv(channels, channels, kernel, **options), *[dl.ReLU()] * (case % 2))
    size = two(random, 5, 20) if case % 3 else two(random, 1, 2)
    agree(net, random.standard_normal((int(random.integers(1, 6)), channels, *size), np.float32), random)


@pytest.mark.seeds
@pytest.mark.parametrize("kind", [dl.MaxPool, dl.AvgPool])
def test_pooling(kind, case, random, agree, monkeypatch):
    monkeypatch.setattr(boxes, "CACHE", 300 if case % 2 else boxes.CACHE)
    kernel = two(random, 1, 3)
    options = {"stride": two(random, 1, 3), "padding": tuple(k // 2 for k in kernel)} if case % 4 else {}
    x = with_oddities(random.standard_normal((*two(random, 1, 19), *two(random, 3, 12)), np.float32), random)
    x[0, 0, :3, :3] = -np.inf
    agree(kind(kernel, **options), x, random, odd_dy=case % 4 == 3 and kind is dl.AvgPool)


@pytest.mark.seeds
@pytest.mark.parametrize("frozen", [False, True])
def test_batch_norm(frozen, case, random, agree):
    shape = (int(random.integers(2, 70)), int(random.integers(1, 40)), *(two(random, 1, 20) if case % 4 else ()))
    layer, x = dl.BatchNorm(shape[1]), 3 + random.standard_normal(shape, np.float32)
    layer.load_state_dict({name: random.uniform(0.5, 2, shape[1]) for name in layer.state_dict()})
    net = dl.Sequential(layer, *[dl.ReLU()] * (case % 2))
    agree(dl.Frozen(net) if frozen else net, with_oddities(x, random) if case % 4 == 2 else x, random)


@pytest.mark.seeds
def test_layer_norm_gelu_and_scale(case, random, agree):
    shape = (int(random.integers(1, 9)), int(random.integers(3, 70)), *two(random, 3, 30)[: (2, 1, 0)[case % 3]])
    axis = 1 if case % 2 == 0 else -1
    net = dl.Sequential(dl.LayerNorm(shape[axis], axis=axis), dl.Scale(shape[1]), dl.GELU())
    net.load_state_dict({name: random.uniform(-2, 2, a.shape) for name, a in net.state_dict().items()})
    x = 3 + random.standard_normal(shape, np.float32)
    agree(net, with_oddities(x, random) if case % 4 == 3 else x, random)


def test_gelu_everywhere(kernels):
    x = np.concatenate([np.linspace(-8, 8, 20001), [-1e30, 1e30, np.inf, np.nan]]).astype(np.float32)[None]
    found, expected = (both_passes(*case) for case in ((dl.compile(dl.GELU()), x), (dl.GELU(), x.astype(float))))
    np.testing.assert_allclose(found[0], expected[0], rtol=2e-7, atol=7e-7)
    np.testing.assert_allclose(found[1][:, :-2], expected[1][:, :-2], rtol=0, atol=7e-7)


@pytest.mark.parametrize("stride, size", [(1, (6, 4)), (2, (7, 9))])
def test_many_weights_for_few_outputs(stride, size, agree, any_size):
    net = dl.Sequential(dl.Conv(70, 53, 3, stride=stride, padding=1), dl.MaxPool(2), dl.ReLU())
    agree(net, x := normal(3, 70, *size), np.random.default_rng(0))
    close(dl.predict(net, x, batch_size=1), net(x))


def with_random_norms(net, random):
    for _, layer in net.sublayers():
        if isinstance(layer, dl.BatchNorm | dl.GroupNorm):
            signs = {name: 1 if "var" in name else random.choice([-1, 1], layer.features) for name in layer.tensors()}
            layer.load_state_dict({name: sign * random.uniform(0.5, 2, layer.features) for name, sign in signs.items()})
    return net


@pytest.mark.seeds
def test_norms_and_residual_sums_in_epilogues(case, random, agree):
    width = int(random.integers(9, 20))

    def unit(kind=dl.Conv, groups=1):
        return dl.Sequential(kind(width, width, 3, padding=1, groups=groups, bias=case % 2 > 0), dl.BatchNorm(width))

    blocks = dl.ResNetBlock(unit(dl.FFTConv)), dl.Residual(unit(groups=width), unit()), dl.SiLU()
    last = unit(), dl.ReLU(), dl.MaxPool(2), dl.Residual(dl.GroupNorm(1, width)), dl.Tanh()
    net = with_random_norms(dl.Sequential(*blocks, *last), random)
    agree(net, random.standard_normal((3, width, 6, 10), np.float32), random)


@pytest.mark.seeds
def test_volumes(case, random, agree):
    def three(low, high):
        return tuple(random.integers(low, high + 1, 3).tolist())

    groups, (channels, filters) = 1 + case % 2, two(random, 1, 9)
    options = {"stride": three(1, 2), "padding": three(0, 3)} if case % 3 else {"padding": "same"}
    conv = dl.AutoConv(groups * channels, groups * filters, three(1, 3), dilation=three(1, 2), groups=groups, **options)
    pools = dl.MaxPool(three(2, 3), stride=three(1, 2), padding=1), dl.AvgPool((2, 1, 2), padding=(1, 0, 1))
    x = random.standard_normal((2, conv.in_channels, *three(6, 9)), np.float32)
    norm = dl.Tanh(), dl.BatchNorm(conv.out_channels), dl.Tanh()  # right before a norm, a bias's gradient is rounding
    agree(with_random_norms(dl.Sequential(conv, *norm, pools[1]), random), x, random)
    agree(pools[0], with_oddities(x, random), random)


@pytest.mark.parametrize("pool", [dl.MaxPool((2, 2, 2)), dl.MaxPool((3, 1, 2), stride=(1, 1, 2), padding=(1, 0, 0))])
def test_a_volume_is_pooled_in_the_epilogue(pool, agree):
    net, random = dl.Sequential(dl.Conv(2, 9, (3, 3, 3), padding=1), dl.ReLU(), pool), np.random.default_rng(0)
    net[0].weight.value[...] = random.integers(-1, 2, net[0].weight.value.shape)  # so that there are ties
    agree(net, normal(2, 2, 5, 6, 8).round(), random)
    with dl.eval_mode():
        agree(
            with_random_norms(dl.Sequential(net[0], dl.BatchNorm(9), *net[1:]), random), normal(2, 2, 5, 6, 8), random
        )
    assert "fused" in dl.compile(net).summary((2, 5, 6, 8)).splitlines()[3]


@pytest.mark.parametrize("stride", [1, 2])
def test_windows_that_do_not_overlap(stride, agree):
    agree(dl.Conv(10, 12, stride, stride=stride, groups=2), normal(20, 10, 6, 8), np.random.default_rng(0))


def test_affine_of_many_rows(agree):
    agree(dl.Sequential(dl.Affine(21, 37), dl.GELU(), dl.Affine(37, 5)), normal(30, 50, 21), np.random.default_rng(0))


def test_a_long_product_and_blend(agree):
    gate = dl.Sequential(dl.GlobalAvgPool(), dl.Sigmoid(), dl.Reshape(-1, 1, 1))
    net = dl.Sequential(dl.Upsample((3, 2), mode="linear"), dl.Product(dl.Sequential(), gate, dl.Conv(9, 1, 1)))
    agree(net, normal(3, 9, 20, 31), np.random.default_rng(0))


def test_batch_norm_far_from_zero(kernels):
    layer, x = dl.BatchNorm(3), 1000 + normal(64, 3, 64, 64)
    y = dl.compile(layer).forward(x)[0]
    np.testing.assert_allclose(y.std(axis=(0, 2, 3), dtype=float), 1, atol=2e-5)
    np.testing.assert_allclose(layer.running_mean.value, 0.1 * x.mean(axis=(0, 2, 3), dtype=float), rtol=1e-6)


@pytest.mark.seeds
def test_affine(case, random, agree):
    layer = dl.Affine(*two(random, 1, 600), bias=case % 3 > 0)
    x = random.standard_normal((random.choice([1, 3, 7, 64, 131]), layer.in_features), np.float32)
    agree(dl.Sequential(layer, *[dl.ReLU()] * (case % 2)), with_oddities(x, random) if case % 4 == 2 else x, random)


@pytest.mark.seeds
@pytest.mark.parametrize("last", [dl.GlobalAvgPool, dl.Flatten])
def test_residuals_and_what_ends_a_net(last, case, random, agree):
    shape = (*two(random, 1, 20), *two(random, 1, 20))
    block = dl.Residual(dl.ReLU(), dl.Conv(shape[1], shape[1], 1) if case % 2 else None)
    x = random.standard_normal(shape, np.float32)
    net = dl.Sequential(block, *[dl.ReLU()] * (case % 3 > 0), last())
    agree(net, x if case % 2 else with_oddities(x, random), random, odd_dy=case % 4 == 2)


@pytest.mark.seeds
def test_transposed_convolution(case, random, agree):
    groups, rank = 1 + case % 2, 1 if case % 3 == 2 else 2
    kernel, stride, dilation = (two(random, 1, high)[:rank] for high in (4, 3, 2))
    options = {"stride": stride, "dilation": dilation, "padding": 1, "output_padding": tuple(s // 2 for s in stride)}
    layer = dl.ConvTranspose(*(groups * n for n in two(random, 1, 20)), kernel, groups=groups, **options)
    agree(layer, random.standard_normal((3, layer.in_channels, *two(random, 4, 9)[:rank]), np.float32), random)


@pytest.mark.seeds
@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
def test_the_layers_that_copy_or_mask(mode, case, random, agree):
    rank, channels = 1 + case % 3, int(random.integers(1, 20))
    pad, scale = dl.Pad([two(random, 0, 3) for _ in range(rank)], mode), tuple(random.integers(1, 4, rank).tolist())
    normalize = dl.Normalize(random.normal(size=channels), random.uniform(0.5, 2, channels))
    both = dl.Concat(dl.Sequential(), normalize, dl.Dropout(0.3))
    x = random.standard_normal((int(random.integers(1, 5)), channels, *random.integers(4, 9, rank)), np.float32)
    agree(dl.Sequential(pad, dl.Upsample(scale), both), with_oddities(x, random) if case % 4 == 3 else x, random)


@pytest.mark.parametrize("kind", [dl.MaxPool, dl.AvgPool])
def test_a_large_pool(kind, agree):
    agree(kind((30, 41), stride=9, padding=5), normal(2, 9, 50, 60), np.random.default_rng(0))


@pytest.mark.seeds
def test_embedding(case, random, monkeypatch):
    layer = dl.Embedding(*two(random, 1, 300))
    ids = in_some_order(random.integers(layer.count, size=two(random, 1, 60)), random)
    dy = in_some_order(normal(*ids.shape, layer.features), random)
    played, expected = guarded.guard(monkeypatch, at_end=case % 2), np.zeros(layer.weight.value.shape)
    y, cache = (fast := dl.compile(layer)).forward(ids)
    fast.backward(dy, cache)
    np.add.at(expected, ids, dy)
    close(layer.weight.grad, expected)
    assert len(played) >= 2 and np.array_equal(y, layer.weight.value[ids])


ACTIVATIONS = [lambda: dl.LeakyReLU(0.2), lambda: dl.LeakyReLU(2), dl.Tanh, dl.Sigmoid, dl.GELU, SiLU]


@pytest.mark.parametrize("make", ACTIVATIONS)
def test_an_activation_in_every_epilogue(make, agree):
    first = dl.Conv(3, 10, 3), make(), dl.MaxPool(2), dl.FFTConv(10, 9, 3), dl.MaxPool((2, 1)), make()
    second = dl.Residual(dl.Sequential(dl.BatchNorm(9), make())), make(), dl.ConvTranspose(9, 4, 2), make(), make()
    net = dl.Sequential(*first, *second, dl.Flatten(), dl.Affine(72, 5), make())
    agree(net, normal(3, 3, 14, 16), np.random.default_rng(0))


@pytest.mark.parametrize("channels", [1, 9])
def test_signals_and_branches(channels, agree):
    first = dl.FFTConv(channels, channels, (40,), padding=3), dl.MaxPool((2,)), dl.ReLU(), dl.BatchNorm(channels)
    both = dl.Concat(dl.Sequential(), dl.Conv(channels, 8, (3,), padding=1))
    net = dl.Sequential(*first, both, dl.AvgPool((2,)), dl.Affine(100, 7), dl.GlobalAvgPool())
    agree(net, normal(3, channels, 433), np.random.default_rng(0))


@pytest.mark.parametrize("conv", [dl.Conv, dl.FFTConv, dl.AutoConv])
def test_the_papers_net(conv, agree):
    agree(dl.models.mnist_cnn(conv), normal(12, 1, 28, 28), np.random.default_rng(0))


def check_loss(loss, y, target, options, monkeypatch, random):
    expected, dy = loss(y.astype(float), target, **options)
    played = guarded.guard(monkeypatch, at_end=bool(random.integers(2)))
    y, named = in_some_order(y, random), {name: x for name, x in options.items() if x is not None}
    gradient, total, right = in_a_job(lambda: dl.engine.add_loss(loss, y, target, (0.0, 0), **named))
    close(gradient, dy)
    assert played and gradient.dtype == np.float32
    return expected, total, right


@pytest.mark.seeds
@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("pixels", [(), (5,), (4, 3)])
def test_softmax_loss(pixels, soft, case, random, monkeypatch, any_size):
    classes, ignore = int(random.integers(3, 40)), None if soft or case % 2 else 1
    logits, labels = 30 * normal(70, classes, *pixels), random.integers(classes - 1, size=(70, *pixels))
    weights = random.uniform(0.5, 2, classes) if case % 3 else None
    options = {"label_smoothing": 0.1 * (case % 2), "weights": weights, "ignore": ignore}
    logits[:, -1] = 5 if case % 2 or soft else -np.inf
    target = np.moveaxis(0.8 * np.eye(classes)[labels] + 0.2 / classes, -1, 1) if soft else labels
    loss, total, right = check_loss(dl.softmax_loss, logits, target, options, monkeypatch, random)
    counted = labels != ignore
    assert total == pytest.approx(loss * (counted * (1 if soft or weights is None else weights[labels])).sum(), 1e-5)
    assert right == (counted & (logits.argmax(axis=1) == labels)).sum()


@pytest.mark.seeds
@pytest.mark.parametrize("loss", [dl.mse_loss, dl.l1_loss, dl.sigmoid_loss])
def test_the_other_losses(loss, case, random, monkeypatch, any_size):
    y = 20 * random.standard_normal((*two(random, 1, 20), *two(random, 1, 9)[: case % 3]), np.float32)
    target, weighted = random.integers(2, size=y.shape), loss is dl.sigmoid_loss and case % 2
    options = {"positive_weight": random.uniform(1, 3, y.shape[1])} if weighted else {}
    expected, total, right = check_loss(loss, y, target, options, monkeypatch, random)
    assert total == pytest.approx(expected * len(y), 1e-5)
    assert right == (((y > 0) == target).sum() if loss is dl.sigmoid_loss else 0)


SGD = functools.partial(dl.SGD, lr=0.1, momentum=0.9)


@pytest.mark.parametrize("make", [dl.Adam, dl.AdamW, SGD, functools.partial(SGD, weight_decay=0.1, clip=9)])
def test_an_update_has_the_plain_ones_bits(make, monkeypatch, any_size):
    shapes, results, squares, played = [(300, 211), (5,), ()], [], [], guarded.guard(monkeypatch, at_end=True)
    for scope in contextlib.nullcontext(), dl.engine.switched_off():
        first, *rest = (dl.Parameter(normal(*shape)) for shape in shapes)
        optimizer = make([{"params": first, "lr": 0.3}, {"params": rest}])
        for seed in range(3):
            for parameter in optimizer.params:
                parameter.grad += normal(*parameter.grad.shape, seed=seed)
            with scope:
                in_a_job(functools.partial(dl.engine.step, optimizer, squares.append))
        results.append(optimizer.state_dict() | {i: p.value + p.grad for i, p in enumerate(optimizer.params)})
    assert len(played) == 9 and same_state(*results) and squares[:3] == pytest.approx(squares[3:], rel=1e-4)


SAME_SHAPE = [lambda a: a[::-1], np.asfortranarray, lambda a: a.astype(">f4"), np.float64]
OWNERS = [
    (lambda: dl.Conv(4, 8, 3), (5, 4, 6, 6)),
    (lambda: dl.Affine(4, 8), (5, 4)),
    (lambda: dl.BatchNorm(4), (5, 4, 6, 6)),
]


def replaced(make, name, field, change):
    dl.seed(0)
    layer = make()
    setattr(getattr(layer, name), field, change(getattr(getattr(layer, name), field)))
    return dl.Sequential(dl.ReLU(), layer)  # so that a kernel runs even where the layer itself is declined


@pytest.mark.parametrize("name", ["weight", "bias"])
@pytest.mark.parametrize("make, shape", OWNERS)
@pytest.mark.parametrize("field", ["value", "grad"])
@pytest.mark.parametrize("change", SAME_SHAPE)
def test_a_tensor_in_another_order_or_type_gives_the_plain_result(change, field, make, shape, name, monkeypatch):
    x, played = normal(*shape), guarded.guard(monkeypatch, at_end=True)
    dy = normal(*make()(x).shape)
    expected = everything(replaced(make, name, field, change), x, dy)
    found = everything(dl.compile(replaced(make, name, field, change)), x, dy)
    assert played and found.keys() == expected.keys()
    for key, wanted in expected.items():
        np.testing.assert_allclose(found[key], wanted, atol=1e-3)


@pytest.mark.parametrize("name", ["weight", "bias"])
@pytest.mark.parametrize("make, shape", OWNERS)
@pytest.mark.parametrize("field", ["value", "grad"])
def test_a_tensor_that_is_too_short_is_refused(field, make, shape, name, monkeypatch):
    x, played = normal(*shape), guarded.guard(monkeypatch, at_end=True)
    for prepare in copy.copy, dl.compile:
        with pytest.raises(ValueError, match="layer 1"):
            everything(prepare(replaced(make, name, field, lambda a: a[:3])), x, normal(*make()(x).shape))
    assert played
