"""The doors to the engine."""

import copy
import functools

import numpy as np
import pytest
from helpers import (
    CONVS,
    ROOT,
    both_passes,
    calls,
    close,
    everything,
    needs_numba,
    normal,
    peak_bytes,
    same_state,
    small_data,
    small_net,
)

import minidl as dl
from minidl.engine import originals, policy


def random_net(random):
    def conv(channels, filters):
        return CONVS[random.integers(3)](channels, filters, int(random.integers(1, 6)), padding="same")

    middles = [dl.ReLU, lambda: dl.MaxPool(2), lambda: dl.BatchNorm(6), lambda: dl.AvgPool(3, stride=1, padding=1)]
    middles += [dl.Dropout, lambda: dl.Residual(dl.Sequential(conv(6, 6), dl.Tanh())), lambda: dl.Frozen(conv(6, 6))]
    layers = [middles[i]() for i in random.permutation(len(middles))[:5]]
    return dl.Sequential(conv(2, 6), *layers, dl.GlobalAvgPool(), dl.Affine(6, 3))


@pytest.mark.parametrize("seed", range(8))
def test_random_nets_agree_with_plain_in_float64(seed, kernels):
    random = np.random.default_rng(seed)
    net, x = random_net(random), normal(3, 2, *random.integers(6, 13, 2))
    expected = everything(copy.deepcopy(net).astype(float), x.astype(float), normal(3, 3))
    for name, found in everything(dl.compile(net), x, normal(3, 3)).items():
        np.testing.assert_allclose(found, expected[name], atol=2e-5)


def test_the_smallest_net_is_compiled_and_float64_is_not(kernels):
    net, x = dl.Affine(1, 1), normal(1, 1)
    assert np.array_equal(dl.compile(net)(x.astype(float)), net(x.astype(float))) and not kernels
    close(dl.compile(net)(x), net(x))


def test_it_shares_the_nets_tensors_and_leaves_the_net_alone(kernels):
    net, x = small_net(), normal(4, 1, 8, 8)
    before, fast = [dict(vars(layer)) for layer in (net, *net)], dl.compile(net)
    both_passes(fast, x)
    assert isinstance(fast, dl.Layer) and fast.tensors() == net.tensors() and dl.compile(fast).net is net
    assert [vars(layer) for layer in (net, *net)] == before
    net[0].weight.value = -net[0].weight.value
    net[1].running_mean.value += 1
    net.layers[2] = dl.Tanh()
    close(fast(x), net(x))


def test_it_is_saved_as_its_net(tmp_path):
    net = small_net()
    dl.fit(dl.compile(net), dl.Adam(net.parameters()), small_data(), epochs=1, progress=False)
    dl.compile(net).notes = {"a": 1}
    for name, layer in (
        ("a", net),
        ("b", dl.compile(net)),
        ("c", dl.Sequential(net)),
        ("d", dl.Sequential(dl.compile(net))),
    ):
        dl.save(layer, tmp_path / name)
    a, b, c, d = ((tmp_path / name).read_bytes() for name in "abcd")
    assert a == b and c == d and (net.classes, net.notes) == (small_data().classes, {"a": 1})
    assert same_state(dl.load(tmp_path / "a", into=dl.compile(small_net())).state_dict(), net.state_dict())


@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize("method", ["forward", "backward"])
@pytest.mark.parametrize("where", ["object", "class", "subclass"])
def test_a_replaced_method_is_never_skipped(where, method, position, monkeypatch):
    def spy(self, *args):
        seen.append(method)
        return original(self, *args)

    net, seen = dl.Sequential(dl.Conv(1, 8, 3), dl.ReLU(), dl.MaxPool(2)), []
    fast, layer = dl.compile(net), net[position]
    original = getattr(type(layer), method)
    if where == "subclass":
        layer.__class__ = type("Mine", (type(layer),), {method: spy})
    else:
        monkeypatch.setattr(*((layer, method, spy.__get__(layer)) if where == "object" else (type(layer), method, spy)))
    fast.backward_params(*fast.forward(normal(2, 1, 10, 10)))
    assert seen == [method]


@pytest.mark.parametrize("kind, method", [(dl.Conv, "direct"), (dl.FFTConv, "fft")])
def test_each_convolution_keeps_its_method(kind, method, monkeypatch):
    choice = pytest.importorskip("minidl.engine.cpu.conv.choice")
    chosen, choose = [], choice.choose
    monkeypatch.setattr(choice, "choose", lambda *given: chosen.append(choose(*given)))  # and then it runs plain
    for layer, x in (kind(1, 1, 1), normal(1, 1, 4, 4)), (kind(1, 1, 25), normal(1, 1, 64, 64)):
        dl.compile(layer)(x)
    assert [plan.method for plan in chosen] == [method] * 2


def test_predict_prepares_the_weights_once_a_call(monkeypatch):
    net, x, given = dl.models.mnist_cnn(), normal(640, 1, 28, 28), []
    kernels = pytest.importorskip("minidl.engine.cpu.conv.passes")
    forward, prepare = kernels.forward, kernels.prepare
    monkeypatch.setattr(kernels, "forward", lambda *arrays: (arrays[1] is None or given.append(1)) and forward(*arrays))
    monkeypatch.setattr(kernels, "prepare", lambda *arrays: given.append(0) or prepare(*arrays))
    for _ in range(2):
        net[3].weight.value *= -1
        close(dl.predict(net, x, batch_size=64), dl.predict(net, x, compile=False))
    assert given == [0] * 4  # two layers in each of two calls


@needs_numba
def test_a_small_run_moves_to_the_engine_at_the_same_epoch_when_resumed(monkeypatch, tmp_path):
    def train(*lengths):
        for epochs in lengths:
            dl.seed(0)
            net = small_net()
            options = {"epochs": epochs, "checkpoint": tmp_path / str(lengths), "progress": False}
            entered = calls(functools.partial(dl.fit, net, dl.Adam(net.parameters()), data, **options))
            assert any("cpu/runtime" in file for file, _ in entered) == (epochs > 1)
        return net.state_dict()

    data = small_data()
    seconds = max(2.0**-n for n in range(30) if policy.takes_at_least(2.0**-n, small_net(), data.x.shape))
    monkeypatch.setattr(policy, "LEAST_TRAINING_SECONDS", 6 * seconds)  # two epochs, of three passes a step
    assert same_state(train(3), train(1, 3))


@pytest.mark.parametrize("compile", [True, False])
@needs_numba
def test_fit_evaluate_and_predict(compile, any_size):
    net, data = small_net(), small_data()
    for call in [
        lambda: dl.fit(net, dl.Adam(net.parameters()), data, data, epochs=1, progress=False, compile=compile),
        lambda: dl.evaluate(net, data, compile=compile),
        lambda: dl.predict(net, data.x, compile=compile),
    ]:
        entered = calls(call)
        assert any("cpu/runtime" in file for file, _ in entered) == compile
        assert (("layers/pooling.py", "MaxPool.forward") in entered) != compile


@needs_numba
def test_the_summary_says_what_runs_where(device):
    net = dl.compile(dl.Sequential(dl.models.mnist_cnn(), dl.Tanh())).to(device)
    places = [line.split("  ")[-1] for line in net.summary((1, 28, 28)).splitlines()[1:-1]]
    second, flatten = ("fft", "engine") if device == "cpu" else ("direct", "plain: the GPU has no kernel for it")
    fused = ["engine, fused"] * 2
    assert places == ["engine, direct", *fused, f"engine, {second}", *fused, flatten, *["engine", fused[0]] * 2]


def test_errors_name_the_same_layer():
    net = dl.Sequential(dl.Sequential(dl.Conv(1, 8, 3), dl.MaxPool(4), dl.ReLU()), dl.Flatten(), dl.Affine(5, 2))
    for x in normal(1, 1, 4, 4), normal(1, 1, 6, 6), normal(1, 2, 6, 6), np.zeros((1, 1, 6, 6), np.uint8):
        messages = set()
        for call in net, net.forward, dl.compile(net), dl.compile(net).forward:
            with pytest.raises((ValueError, TypeError)) as error:
                call(x)
            messages.add(str(error.value))
        assert len(messages) == 1


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize(
    "owner, name",
    [
        (dl.Sequential, "backward"),
        (dl.Residual, "forward"),
        (dl.BatchNorm, "track"),
        (dl.layers.conv_base.ConvBase, "pieces"),
        (dl.layers.convolution, "col2im"),
        (dl.losses, "log_softmax"),
        (dl.Adam, "update"),
        (dl.optim.Optimizer, "zero_grad"),
    ],
)
def test_a_wrapped_function_is_called_for_each_batch(owner, name, compile, monkeypatch, any_size):
    original, seen = getattr(owner, name), []
    wrapped = functools.wraps(original)(lambda *args, **named: seen.append(1) or original(*args, **named))
    monkeypatch.setattr(owner, name, wrapped)
    net = dl.Sequential(small_net(), dl.Residual(dl.Sequential(dl.Affine(3, 999), dl.Affine(999, 3))))
    dl.fit(net, dl.Adam(net.parameters()), small_data(), epochs=1, batch_size=16, compile=compile, progress=False)
    assert len(seen) >= 3


def test_a_hook_may_keep_arrays_on_the_class(monkeypatch):
    forward, net = dl.ReLU.forward, dl.compile(dl.ReLU())
    monkeypatch.setattr(dl.ReLU, "last", None, raising=False)
    monkeypatch.setattr(dl.ReLU, "forward", lambda self, x: setattr(dl.ReLU, "last", x) or forward(self, x))
    for seed in range(3):
        net(x := normal(2, 2, seed=seed))
        assert dl.ReLU.last is x


def test_the_checksums_are_those_of_the_plain_code():
    """After changing plain code, make the engine agree, and run scripts/accept_plain_code.py."""
    assert all(map(originals.is_unedited, originals.CHECKSUMS))
    assert {f"layers.{path.stem}" for path in (ROOT / "minidl/layers").glob("[a-z]*.py")} <= originals.CHECKSUMS.keys()


@pytest.mark.parametrize("prepare", [copy.copy, dl.compile])
def test_a_hook_on_a_container_or_a_compiled_net_runs(prepare):
    inner, seen = prepare(dl.Sequential(dl.Affine(4, 4))), []
    backward, forward = inner.backward, inner.forward
    inner.backward = lambda dy, cache: seen.append("backward") or backward(dy, cache)
    inner.forward = lambda x: seen.append("forward") or forward(x)
    net, data = dl.Sequential(inner, dl.Affine(4, 2)), dl.Dataset(normal(2, 4), [0, 1])
    dl.fit(net, dl.SGD(net.parameters(), 0.1), data, epochs=1, progress=False)
    dl.predict(inner, data.x)
    assert seen == ["forward", "backward", "forward"]


@pytest.mark.parametrize("off", [False, True])
def test_inference_keeps_no_caches(off, unpooled):
    net, x = dl.compile(dl.Sequential(*[dl.Tanh()] * 20)), normal(1000, 1000)
    with dl.engine.switched_off(off):
        unpooled(lambda: net(x))
        assert peak_bytes(lambda: net(x)) < 3 * x.nbytes and net[3] is net.net[3]


@pytest.mark.parametrize("make", [lambda: dl.AutoConv(1, 2, 3), lambda: dl.compile(dl.Conv(1, 2, 3))])
def test_a_cache_is_refused_by_a_copy_of_its_layer(make):
    y, cache = (layer := make()).forward(normal(1, 1, 4, 4))
    twin, its_cache = copy.deepcopy((layer, cache))
    with pytest.raises(ValueError, match="own forward"):
        twin.backward(y, its_cache)
