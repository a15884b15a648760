import dataclasses
import errno
import json
import os
import subprocess
import sys
import time

import numpy as np
import pytest
import safetensors.numpy
from helpers import ROOT, close, normal, peak_bytes, same_state, small_data, small_net

import minidl as dl

FIXTURES = ROOT / "tests" / "fixtures"


def run(path, epochs, net=None, make_optimizer=dl.Adam):
    net = net or small_net()
    options = {"batch_size": 16, "augment": dl.data.RandomAffine(shift=0.5), "progress": False}
    return net, dl.fit(net, make_optimizer(net.parameters()), small_data(), epochs=epochs, checkpoint=path, **options)


def header_of(path):
    with safetensors.safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["minidl"])


def with_header(path, header, tensors=None):
    safetensors.numpy.save_file(tensors or {}, path, {"minidl": json.dumps(header)})
    return path


def test_round_trip_to_exactly_that_path(tmp_path, device):
    net = dl.BatchNorm(1).to(device)
    net.forward(dl.to_device(np.array([[1.0], [3.0]]), device))
    dl.save(net, tmp_path / "run1", classes=["007", "é"], input_shape=[1])
    generator = dl.rng().bit_generator.state
    loaded = dl.load(tmp_path / "run1")
    close(loaded([[2.0]]), [[1.716225]])
    assert (loaded.classes, loaded.input_shape, os.listdir(tmp_path)) == (["007", "é"], (1,), ["run1"])
    assert dl.rng().bit_generator.state == generator


def test_sharing_strides_and_float64_survive(tmp_path):
    shared, tied = dl.Affine(3, 3), dl.Affine(3, 3)
    tied.weight = shared.weight
    net = dl.Sequential(shared, dl.Residual(shared), dl.Frozen(tied)).astype(np.float64)
    shared.weight.value = normal(3, 3, dtype=float).T
    dl.save(net, tmp_path / "net")
    generator = dl.rng().bit_generator.state
    loaded = dl.load(tmp_path / "net")
    assert loaded[0] is loaded[1].body and loaded[0].weight is loaded[2].layer.weight
    assert same_state(loaded.state_dict(), net.state_dict()) and dl.rng().bit_generator.state == generator


def test_a_subclass_needs_into(tmp_path):
    class Affine(dl.Affine):
        pass

    net = dl.Sequential(Affine(2, 7))
    dl.save(net, tmp_path / "net")
    with pytest.raises(ValueError, match=r"Affine is not a built-in layer.*into=net"):
        dl.load(tmp_path / "net")
    assert same_state(dl.load(tmp_path / "net", into=dl.Sequential(Affine(2, 7))).state_dict(), net.state_dict())
    with pytest.raises(ValueError, match=r"0.bias has shape \(7,\), expected \(1,\)"):
        dl.load(tmp_path / "net", into=dl.Sequential(Affine(2, 1)))


@pytest.mark.filterwarnings("error")
def test_save_warns_of_just_the_nets_that_load_will_not_rebuild(tmp_path):
    net, path = dl.Affine(2, 2), tmp_path / "net"
    for _ in range(31):
        net = dl.Sequential(net)
    dl.save(net, path)
    assert same_state(dl.load(path).state_dict(), net.state_dict())
    for large in dl.Sequential(net), dl.Sequential(net[0], dl.Frozen(net[0])), dl.Sequential(*[dl.ReLU()] * 10_000):
        with pytest.warns(UserWarning, match="over the limit.*into=net"):
            dl.save(large, path)
        with pytest.raises(ValueError, match=r"over the limit.*into=net"):
            dl.load(path)
        assert dl.load(path, into=large) is large


@pytest.mark.filterwarnings("error")
def test_save_warns_of_the_wrong_number_of_classes(tmp_path):
    for classes in ["a", "b"], ["a", "b", "c", "d"]:
        with pytest.warns(UserWarning, match=f"{len(classes)} classes for a net with 3 outputs"):
            dl.save(dl.Sequential(small_net()), tmp_path / "net", classes=classes)
    dl.save(small_net(), tmp_path / "net", classes=["a", "b", "c"])
    dl.save(dl.Affine(4, 1), tmp_path / "net", classes=["no", "yes"])


def test_version_1_files_open(tmp_path):
    expected = json.loads((FIXTURES / "v1-outputs.json").read_text())
    model = dl.load(FIXTURES / "v1-model.safetensors")
    close(model(np.linspace(-1, 1, 128).reshape(2, 1, 8, 8)), expected["model"])
    assert (model.classes, model.input_shape, model.notes) == (["a", "b", "c"], (1, 8, 8), {"digits": False})
    assert model[-1][0] is model[-1][2]
    (tmp_path / "run").write_bytes((FIXTURES / "v1-checkpoint.safetensors").read_bytes())
    _, records = run(tmp_path / "run", 3)
    close([record.loss for record in records], expected["losses"])


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    net = small_net()
    dl.save(net, tmp_path / "net")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"cannot write .*net: No space"):
        dl.save(small_net(), tmp_path / "net")
    assert os.listdir(tmp_path) == ["net"] and same_state(dl.load(tmp_path / "net").state_dict(), net.state_dict())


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
    assert [dataclasses.astuple(r)[:-1] for r in again] == [dataclasses.astuple(r)[:-1] for r in records]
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
dl.fit(net, dl.Adam(net.parameters()), data, epochs=300, checkpoint=sys.argv[1], on_epoch=report, progress=False)
"""


def test_killed_at_twenty_random_moments(tmp_path):
    """An epoch is one tiny step, so most of the time, and most of the kills, go to saving."""

    def start(name):
        command = [sys.executable, "-c", VICTIM, tmp_path / name]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")])}
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)

    for delay in np.random.default_rng(0).uniform(0, 0.012, 20):
        with start("killed") as process:
            assert process.stdout.readline()
            time.sleep(delay)
            process.kill()
        assert len(dl.load(tmp_path / "killed")) == 7
    for name in "killed", "unbroken":
        with start(name) as process:
            assert process.wait() == 0
    assert same_state(*(safetensors.numpy.load_file(tmp_path / name) for name in ("killed", "unbroken")))


def nested(depth):
    return {"type": "Frozen", "layer": nested(depth - 1)} if depth else {"type": "ReLU"}


DOUBLING = [{"type": "ReLU"}, *({"type": "Sequential", "layers": [{"same": i}] * 2} for i in range(30))]


@pytest.mark.parametrize(
    "layers, message",
    [
        ({"type": "Affine", "in_features": 100_000, "out_features": 200_000}, "does not hold"),
        ({"type": "os.system"}, "no layer called"),
        (nested(40), "nested 32 deep"),
        ({"type": "Sequential", "layers": DOUBLING}, "limit of 10000 layers"),
        (7, "damaged"),
    ],
)
def test_a_header_that_lies(layers, message, tmp_path):
    path = with_header(tmp_path / "bad", {"version": 1, "net": {"layers": layers, "ties": {}}})

    def load():
        with pytest.raises(ValueError, match=message):
            dl.load(path)

    assert peak_bytes(load) < 1e6


def test_a_later_format_says_to_upgrade(tmp_path):
    with pytest.raises(ValueError, match=r"version 2.*upgrade"):
        dl.load(with_header(tmp_path / "new", {"version": 2}))


def test_fuzzed_files_load_or_raise_value_error(tmp_path):
    source, path, random = FIXTURES / "v1-model.safetensors", tmp_path / "fuzzed", np.random.default_rng(0)
    good, tensors, outcomes = source.read_bytes(), safetensors.numpy.load_file(source), []
    junk = [None, -1, 0, 10**12, 10**400, 1.5, "x", [], [[1]], {}, {"same": 99}, True, float("nan")]

    def mutate(node):
        if isinstance(node, dict | list) and node and random.random() < 0.9:
            key = list(node)[random.integers(len(node))] if isinstance(node, dict) else random.integers(len(node))
            node[key] = mutate(node[key])
            return node
        return junk[random.integers(len(junk))]

    def fuzz():
        for case in range(450):
            if case % 3:
                header = header_of(source)
                with_header(path, mutate(header) if case % 3 == 1 else header | {"net": mutate(header["net"])}, tensors)
            else:
                data = bytearray(good[: random.integers(1, len(good))] if case % 2 else good)
                data[random.integers(min(len(data), 4000))] = random.integers(256)
                path.write_bytes(data)
            try:
                outcomes.append(isinstance(dl.load(path), dl.Layer))
            except ValueError as error:
                outcomes.append(str(path) in str(error))

    assert peak_bytes(fuzz) < 1e7
    assert all(outcomes)


def test_weights_move_to_and_from_pytorch(tmp_path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file, save_file

    nn, (net, _), x = torch.nn, run(None, 1), normal(4, 1, 8, 8)
    twin = nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(), nn.Linear(36, 3)
    )
    dl.save(net, tmp_path / "ours")
    twin.load_state_dict(load_file(tmp_path / "ours"))
    close(net(x), twin.eval()(torch.from_numpy(x)).detach().numpy())
    twin.train()(torch.from_numpy(x))
    save_file(twin.state_dict(), tmp_path / "theirs")
    close(dl.load(tmp_path / "theirs", into=small_net())(x), twin.eval()(torch.from_numpy(x)).detach().numpy())
    with pytest.raises(ValueError, match="no architecture"):
        dl.load(tmp_path / "theirs")
