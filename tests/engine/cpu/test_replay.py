"""A tape must give the very bits of the passes that it stands for."""

import copy
import gc
import itertools
import weakref

import numpy as np
import pytest
from helpers import SiLU, calls, close, marked, normal, same_state
from layer_cases import LAYERS

import minidl as dl

pytest.importorskip("numba")
from minidl.engine import cpu, plan, run
from minidl.engine.cpu import replay
from minidl.engine.cpu.conv import choice


def is_replayed(function):
    return ("engine/run.py", "forward") not in calls(function)


def same_runs(make, x, monkeypatch):
    """Returns the number of steps that were played from a tape."""
    results, played, play = [], [], replay.Passes.play
    monkeypatch.setattr(replay.Passes, "play", lambda *given: played.append(1) or play(*given))
    for forward in cpu.forward, lambda *given: run.forward(*given, True):
        monkeypatch.setattr(cpu, "forward", forward)
        dl.seed(0)
        data, options = dl.Dataset(x, normal(len(x), *(net := make())(x[:1]).shape[1:])), {"loss": dl.mse_loss}
        dl.fit(net, dl.SGD(net.parameters(), 0.05), data, epochs=2, batch_size=3, progress=False, **options)
        results.append(net.state_dict() | {"y": dl.predict(net, x, batch_size=3)})
    assert same_state(*results)
    return len(played)


@pytest.mark.parametrize("name", [name for name in LAYERS if "Spectr" not in name])
def test_each_layer(name, monkeypatch, any_size):
    make, shape = LAYERS[name]
    played = same_runs(lambda: dl.Sequential(dl.Scale(shape[1]), make()), normal(14, *shape[1:]), monkeypatch)
    assert played or name in ("Permute", "Affine of sequences")  # whose order in memory NumPy must change


def test_lookups_volumes_and_a_users_formula(monkeypatch, any_size):
    def make():
        cubes = dl.Reshape(2, 3, 4, 4), dl.Conv(2, 9, (2, 2, 2)), dl.MaxPool((2, 1, 1))
        return dl.Sequential(dl.Embedding(9, 16), dl.Affine(16, 16), SiLU(), *cubes)

    copy.copy(dl.Conv(1, 1, 1))  # the first copy marks the class, which would end a plan
    assert same_runs(make, np.random.default_rng(0).integers(9, size=(15, 6)), monkeypatch) == 8 + 3


def test_plain_code_is_never_skipped(monkeypatch, any_size):
    class Counter(dl.Layer):
        def __init__(self):
            self.count = dl.Buffer(np.zeros(()))

        def forward(self, x):
            self.count.value += 1
            return x, None

        def backward(self, dy, cache):
            return dy

    assert not same_runs(lambda: dl.Sequential(dl.Affine(4, 4), Counter()), normal(15, 4), monkeypatch)


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net[0].weight.value.__imul__(-1),
        lambda net: setattr(net[1].running_mean, "value", net[1].running_mean.value + 1),
        lambda net: setattr(net[2], "gain", 3),
        lambda net: setattr(type(net[2]), "forward", lambda self, x: (x + 1, x)),
        lambda net: setattr(net[1], "eps", 1),
        lambda net: net.astype(float),
    ],
)
def test_it_follows_a_change_and_overwrites_no_result(change, kernels):
    net = dl.Sequential(dl.Conv(2, 9, 3), dl.BatchNorm(9), marked(lambda self, x: x * self.gain, gain=2))
    fast, inputs = dl.compile(net), normal(4, 2, 2, 6, 6)
    results = [fast(x) for x in inputs]
    assert is_replayed(lambda: fast(inputs[0]))
    close(results, [net(x) for x in inputs])
    change(net)
    close([fast(x) for x in inputs], [net(x) for x in inputs])


def test_a_large_input_is_not_copied_to_save_a_little_python(kernels):
    fast = dl.compile(dl.ReLU())
    for x, taped in (normal(8, 8), True), (normal(512, 512), False):
        assert [is_replayed(lambda x=x: fast(x)) for _ in range(3)] == [False, False, taped]


def test_each_batch_is_still_checked(kernels, monkeypatch):
    monkeypatch.setattr(
        choice, "choose", lambda shape, _: next(p for p in choice.plans(shape) if p.method == "winograd")
    )
    conv, table, x = dl.compile(dl.AutoConv(9, 9, 3)), dl.compile(dl.Embedding(3, 2)), normal(1, 9, 12, 12)
    for _ in range(3):
        conv(x), table(np.array([[2]]))
    x[0, 0, 0, 0] = np.nan
    assert is_replayed(lambda: conv(x)) and np.isnan(conv(x)).sum() == 9
    with pytest.raises(ValueError, match="got 3"):
        table(np.array([[3]]))


def test_predict_keeps_its_plan_but_not_its_net(any_size):
    net, x = dl.Sequential(dl.Affine(4, 4), dl.ReLU()), normal(2, 4)
    assert [is_replayed(lambda net=net: dl.predict(net, x)) for _ in range(3)] == [False, False, True]
    weight = weakref.ref(net[0].weight.value)
    del net
    gc.collect()
    assert weight() is None
    hooked = dl.Sequential(dl.ReLU())
    hooked[0].forward = lambda x, net=hooked: (x, None)
    dl.predict(hooked, x)
    hooked = weakref.ref(hooked)
    gc.collect()
    assert hooked() is None


def test_a_loss_may_replace_a_gradient_and_labels_may_change(any_size):
    def trained(compile, loss):
        dl.seed(0)
        net, data, steps = dl.Affine(8, 3), dl.Dataset(normal(64, 8), np.arange(64) % 3), itertools.count()

        def penalised(y, labels):
            if next(steps) % 4 == 3:
                net.weight.grad = net.weight.grad + net.weight.value
            return dl.softmax_loss(y, labels)

        options = {"loss": loss or penalised, "on_epoch": lambda record: loss and data.y.put(0, 10**9)}
        dl.fit(net, dl.SGD(net.parameters(), 0.1), data, epochs=2, batch_size=8, compile=compile, **options)
        return net.weight.value

    for loss in None, dl.softmax_loss:
        close(trained(True, loss), trained(False, loss))


def test_predict_follows_a_net_that_changes_between_batches(any_size):
    net, x = dl.Sequential(dl.LeakyReLU(0.5)), -np.ones((32, 4), np.float32)

    def read(keys):
        if keys[0] >= 16:
            net[0] = dl.ReLU()
        return x[keys]

    assert dl.predict(net, dl.Dataset(np.arange(32), read=read), batch_size=4)[:, 0].tolist() == [-0.5] * 16 + [0] * 16


def test_volumes_keep_their_own_prepared_weights_when_the_plan_forgets_its_nodes(any_size, monkeypatch):
    monkeypatch.setattr(plan, "MOST_NODES", 4)
    net, x = dl.Sequential(*(dl.Conv(9, 9, (1, 1, 1)) for _ in range(6))), normal(9, 9, 2, 2, 2)
    close(dl.predict(net, x, batch_size=2), net(x))
