"""Resuming a run, and refusing any other."""

import dataclasses
import errno
import functools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from helpers import ROOT, close, same_state, small_data, small_net

import minidl as dl

FIXTURES = ROOT / "tests" / "fixtures"


def run(path, epochs, net=None, make_optimizer=dl.Adam, **changes):
    net = net or small_net()
    options = {"train": small_data(), "batch_size": 16, "augment": dl.data.RandomAffine(shift=0.5), "progress": False}
    return net, dl.fit(net, make_optimizer(net.parameters()), epochs=epochs, checkpoint=path, **options | changes)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_released_checkpoint_resumes(version, tmp_path):
    (tmp_path / "run").write_bytes((FIXTURES / f"v{version}-checkpoint.safetensors").read_bytes())
    other = dl.Dataset(small_data().x, small_data().y, ["a", "b", "c"])
    for changes, message in ({"train": other}, "classes was 'top'"), ({"net": small_net().astype(float)}, "precision"):
        with pytest.raises(ValueError, match=message):
            run(tmp_path / "run", 3, **changes)
    _, records = run(tmp_path / "run", 3)
    close([record.loss for record in records], json.loads((FIXTURES / "v1-outputs.json").read_text())["losses"])


def test_an_unwritable_checkpoint_is_reported_before_training(tmp_path):
    net = small_net()
    before = net.state_dict()
    with pytest.raises(FileNotFoundError, match="missing does not exist"):
        run(tmp_path / "missing" / "run", 1, net)
    with pytest.raises(IsADirectoryError, match="a folder"):
        run(tmp_path, 1, net)
    assert same_state(net.state_dict(), before)


def test_resuming(tmp_path, device, capsys):
    whole, records = run(None, 3, small_net().to(device))
    dl.seed(0)
    run(tmp_path / "run", 1, small_net().to(device))
    dl.seed(9)
    resumed, again = run(tmp_path / "run", 3, small_net().to(device))
    assert "holds 1 of 3 epochs" in capsys.readouterr().err
    assert same_state(resumed.state_dict(), whole.state_dict())
    assert [dataclasses.replace(r, seconds=0) for r in again] == [dataclasses.replace(r, seconds=0) for r in records]
    assert dl.load(tmp_path / "run").classes == ["top", "middle", "bottom"]


def test_another_run_is_refused_and_left_alone(tmp_path):
    run(tmp_path / "run", 2)
    saved, other, noted = (tmp_path / "run").read_bytes(), small_net(), small_net()
    other.layers[2], noted.notes = dl.Tanh(), {"seed": 1}
    for arguments, message in [
        ((3, other), "different network.*'ReLU', now 'Tanh'"),
        ((3, None, dl.AdamW), "different optimizer"),
        ((3, None, lambda params: dl.Adam(params, 0.1)), "lr was 0.001, now 0.1"),
        ((3, noted), "different run"),
        ((1,), "already holds 2 epochs"),
    ]:
        with pytest.raises(ValueError, match=message):
            run(tmp_path / "run", *arguments)
    assert (tmp_path / "run").read_bytes() == saved
    dl.save(other, tmp_path / "model")
    with pytest.raises(ValueError, match="not a checkpoint"):
        run(tmp_path / "model", 1, other)


VICTIM = """
import sys, minidl as dl
from helpers import small_data, small_net
dl.seed(0)
net, data = small_net(), small_data(8)
report = lambda record: print(flush=True)
dl.fit(net, dl.Adam(net.parameters()), data, epochs=150, checkpoint=sys.argv[1], on_epoch=report, progress=False)
"""


def test_killed_at_random_moments(tmp_path):
    """An epoch is one tiny step, so most of the time, and most of the kills, go to saving."""

    def start(name):
        command = [sys.executable, "-c", VICTIM, tmp_path / name]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests"), str(Path(__file__).parent)])
        }
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)

    for delay in np.random.default_rng(0).uniform(0, 0.012, 10):
        with start("killed") as process:
            assert process.stdout.readline()
            time.sleep(delay)
            process.kill()
        assert len(dl.load(tmp_path / "killed")) == 7
    for name in "killed", "unbroken":
        with start(name) as process:
            assert process.wait() == 0
    assert same_state(*(safetensors.numpy.load_file(tmp_path / name) for name in ("killed", "unbroken")))


def test_other_data_and_other_settings_are_refused(tmp_path):
    def schedule(steps):
        return functools.partial(dl.Adam, lr=dl.cosine_schedule(0.01, steps=steps))

    data, same = small_data(), {"make_optimizer": schedule(9), "validation": small_data(9)}
    run(tmp_path / "run", 2, **same)
    saved, nudged = (tmp_path / "run").read_bytes(), data.x.copy()
    nudged[29, 0, 3, 3] += 1e-3
    for changes, message in [
        ({"train": dl.Dataset(nudged, data.y, data.classes)}, "training data was .*checksum"),
        ({"train": dl.Dataset(data.x, 2 - data.y, data.classes)}, "training data"),
        ({"train": data[::-1]}, "training data"),
        ({"train": dl.Dataset(data.x, data.y, ["a", "b", "c"])}, "classes was 'top', now 'a'"),
        ({"validation": small_data(12)}, "validation data was '9 samples.*now '12 samples"),
        ({"batch_size": 8}, "batch size was 16, now 8"),
        ({"net": small_net().astype(np.float64)}, "precision was 'float32', now 'float64'"),
        ({"loss": functools.partial(dl.softmax_loss, label_smoothing=0.1)}, "label_smoothing was None, now 0.1"),
        ({"augment": dl.data.RandomAffine(shift=1)}, "shift was 0.5, now 1.0"),
        ({"loss": functools.partial(dl.softmax_loss, weights=[5, 1])}, r"weights was None, now \[5, 1\]"),
        ({"augment": None}, "augment was"),
        ({"make_optimizer": schedule(90)}, "different schedule"),
    ]:
        with pytest.raises(ValueError, match=message):
            run(tmp_path / "run", 2, **same | changes)
    assert (tmp_path / "run").read_bytes() == saved and os.listdir(tmp_path) == ["run"]
    alike = dl.Dataset(np.asfortranarray(data.x), data.y.astype(np.int32), data.classes)
    assert len(run(tmp_path / "run", 3, **same, train=alike)[1]) == 3


def test_the_options_of_a_users_layer_count(tmp_path):
    class Gain(dl.Layer):
        def __init__(self, gain):
            self.gain = gain

        def forward(self, x):
            return self.gain * x, None

        def backward(self, dy, cache):
            return self.gain * dy

    run(tmp_path / "run", 1, dl.Sequential(small_net(), Gain(2)))
    with pytest.raises(ValueError, match="gain of layer 1 was 2, now 3"):
        run(tmp_path / "run", 1, dl.Sequential(small_net(), Gain(3)))


def test_a_run_that_was_stopped_stays_stopped(tmp_path):
    def second_call():
        answers = iter([False, True])  # it remembers, as patience does, and a new process has forgotten
        return lambda record: next(answers)

    net, records = run(tmp_path / "run", 9, on_epoch=second_call())
    again, same = run(tmp_path / "run", 9, on_epoch=second_call())
    assert len(records) == 2 and same == records and same_state(again.state_dict(), net.state_dict())
    assert len(run(tmp_path / "run", 4)[1]) == 4


def test_what_on_epoch_changes_survives_a_resume(tmp_path):
    def train(path, epochs):
        def halve(record):
            optimizer.lr /= 2
            dl.rng().random()

        dl.seed(0)
        net = small_net()
        optimizer = dl.Adam(net.parameters(), 0.01)
        return run(path, epochs, net, lambda _: optimizer, on_epoch=halve)[0].state_dict()

    train(tmp_path / "run", 2)
    assert same_state(train(tmp_path / "run", 4), train(None, 4))


HOLDER = """
import sys, minidl as dl
from test_checkpoint import run
run(sys.argv[1], 3, on_epoch=lambda record: print(flush=True) or sys.stdin.read())
"""


def test_one_run_at_a_time_and_a_killed_one_blocks_nobody(tmp_path):
    def intrude(record):
        for path in tmp_path.glob(".*.lock"):
            path.open().close()  # as a backup would
        with pytest.raises(RuntimeError, match="another run is using"):
            run(tmp_path / "." / "run", 3)

    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests"), str(Path(__file__).parent)])
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, tmp_path / "run"], env=environment, **pipes) as process:
        process.stdout.readline()
        intrude(None)
        process.kill()
    assert len(run(tmp_path / "run", 3, on_epoch=intrude)[1]) == 3 and os.listdir(tmp_path) == ["run"]


def test_a_file_system_without_locks(tmp_path, monkeypatch):
    def refuse(*args):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    with pytest.warns(UserWarning, match="cannot lock"):
        assert len(run(tmp_path / "run", 2)[1]) == 2


def test_a_sweep_over_a_lambda_is_refused(tmp_path):
    def smoothed(amount):
        return lambda y, labels: dl.softmax_loss(y, labels, label_smoothing=amount)

    run(tmp_path / "run", 1, loss=smoothed(0.1))
    with pytest.raises(ValueError, match=r"loss's amount was 0\.1, now 0\.2"):
        run(tmp_path / "run", 1, loss=smoothed(0.2))
    assert len(run(tmp_path / "run", 2, loss=smoothed(0.1))[1]) == 2


def test_a_log_or_a_counter_in_a_function_does_not_stop_a_resume(tmp_path):
    def loss(y, labels):
        nonlocal count
        count, totals["samples"] = count + 1, totals["samples"] + len(y)
        log.append(len(y))
        return dl.softmax_loss(y, labels)

    log, count, totals = [], 0, {"samples": 0}
    assert [len(run(tmp_path / "run", epochs, loss=loss)[1]) for epochs in (1, 2, 3)] == [1, 2, 3] and count == 9


def test_another_frozen_body_is_another_run(tmp_path):
    body = small_net()[:-1]
    for epochs in 1, 2:
        assert len(run(tmp_path / "run", epochs, dl.Sequential(dl.Frozen(body), dl.Affine(36, 3)))[1]) == epochs
    with pytest.raises(ValueError, match=r"0\.0\.weight is not trained, and had other values"):
        run(tmp_path / "run", 2, dl.Sequential(dl.Frozen(small_net()[:-1]), dl.Affine(36, 3)))


def test_a_checkpoint_tells_one_watch_from_another(tmp_path):
    run(tmp_path / "run", 1, patience=1, watch=lambda record: record.loss)
    with pytest.raises(ValueError, match="watch was"):
        run(tmp_path / "run", 1, patience=1, watch=lambda record: -record.accuracy)


class Fading(dl.Optimizer):
    def __init__(self, params, alpha=0.9, counts=False):
        super().__init__(params, 0.01, ("average",))
        self.alpha, self.counts, self.count = alpha, counts, 0

    def update(self, lr, decay, value, grad, average):
        average[...] = self.alpha * average + grad
        value -= lr * average
        self.count += self.counts


def test_a_users_optimizer_resumes_with_its_own_options_only(tmp_path):
    run(tmp_path / "a", 1, make_optimizer=Fading)
    with pytest.raises(ValueError, match=r"the optimizer's alpha was 0\.9, now 0\.5"):
        run(tmp_path / "a", 2, make_optimizer=functools.partial(Fading, alpha=0.5))
    for name in "ab":
        dl.seed(0)
        run(tmp_path / name, 2, make_optimizer=Fading)
    assert same_state(*(dl.load(tmp_path / name).state_dict() for name in "ab"))
    with pytest.warns(UserWarning, match="the optimizer's count changes, but a checkpoint holds only"):
        run(tmp_path / "c", 1, make_optimizer=functools.partial(Fading, counts=True))
