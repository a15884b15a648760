import errno
import itertools
import json
import os
import pickle

import numpy as np
import pytest
import safetensors.numpy
from helpers import ROOT, close, normal, peak_bytes, same_state, small_net

import minidl as dl

FIXTURES = ROOT / "tests" / "fixtures"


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
    with pytest.raises(ValueError, match=r"2 of another shape: .*0.bias is \(7,\), expected \(1,\)"):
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


def test_a_version_1_model_opens():
    expected = json.loads((FIXTURES / "v1-outputs.json").read_text())
    model = dl.load(FIXTURES / "v1-model.safetensors")
    close(model(np.linspace(-1, 1, 128).reshape(2, 1, 8, 8)), expected["model"])
    assert (model.classes, model.input_shape, model.notes) == (["a", "b", "c"], (1, 8, 8), {"digits": False})
    assert model[-1][0] is model[-1][2]


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    net = small_net()
    dl.save(net, tmp_path / "net")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"cannot write .*net: No space"):
        dl.save(small_net(), tmp_path / "net")
    assert os.listdir(tmp_path) == ["net"] and same_state(dl.load(tmp_path / "net").state_dict(), net.state_dict())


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
    with pytest.raises(ValueError, match=r"version 4.*upgrade"):
        dl.load(with_header(tmp_path / "new", {"version": 4}))


def test_version_3_opens():
    net = dl.load(FIXTURES / "v3-model.safetensors")
    close(net([[2.5]]), [[3, -2]])
    assert (net.classes, net.input_shape, net.notes) == (["é", "=1"], (1,), {"table white": 255})


def test_a_flipped_bit_anywhere_is_found(tmp_path):
    good, net = (FIXTURES / "v3-model.safetensors").read_bytes(), dl.load(FIXTURES / "v3-model.safetensors")
    for place in range(len(good)):
        damaged = bytearray(good)
        damaged[place] ^= 1 << place % 8
        (tmp_path / "damaged").write_bytes(damaged)
        try:
            loaded = dl.load(tmp_path / "damaged")
        except ValueError:
            continue
        assert (repr(loaded), loaded.classes, loaded.notes) == (repr(net), net.classes, net.notes)
        assert same_state(loaded.state_dict(), net.state_dict())


@pytest.mark.parametrize("array", [normal(2), [np.arange(2)]])
def test_an_array_that_is_not_saved_is_named(array, tmp_path):
    net = dl.Sequential(type("Mine", (dl.Affine,), {})(2, 2))
    net[0].table, net.notes = array, {"mean": normal(2)}
    with pytest.warns(UserWarning, match=r"will lack 0\.table: .*Buffer"):
        dl.save(net, tmp_path / "net")
    with pytest.warns(UserWarning, match=r"will lack 0\.table: .*Buffer"):
        dl.fit(net, dl.Adam(net.parameters()), dl.Dataset(normal(2, 2), [0, 1]), epochs=0, checkpoint=tmp_path / "run")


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

    nn, net, x = torch.nn, small_net(), normal(4, 1, 8, 8)
    net.forward(x)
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


def test_bfloat16(tmp_path):
    header = json.dumps(
        {"weight": {"dtype": "BF16", "shape": [1, 2], "data_offsets": [0, 4]},
         "bias": {"dtype": "F16", "shape": [1], "data_offsets": [4, 6]}}
    ).encode()  # fmt: skip
    (tmp_path / "net").write_bytes(len(header).to_bytes(8, "little") + header + bytes.fromhex("c03f 49c0 0038"))
    state = dl.load(tmp_path / "net", into=dl.Affine(2, 1)).state_dict()
    assert (state["weight"].tolist(), state["bias"].tolist()) == ([[1.5, -3.140625]], [0.5])


def test_a_shared_layer_that_is_stored_once(tmp_path):
    layer, weight = dl.Affine(2, 2, bias=False), normal(2, 2)
    safetensors.numpy.save_file({"0.weight": weight}, tmp_path / "net", {"1.weight": "0.weight", "format": "pt"})
    close(dl.load(tmp_path / "net", into=dl.Sequential(layer, layer))[1].weight.value, weight)
    with pytest.raises(ValueError, match=r"0\.weight and 1\.weight differ, but are one tensor"):
        dl.Sequential(layer, layer).load_state_dict({"0.weight": weight, "1.weight": -weight})


def test_pytorchs_counter_is_ignored_unless_the_net_has_one(tmp_path):
    norm = dl.BatchNorm(2)
    norm.load_state_dict(norm.state_dict() | {"num_batches_tracked": np.array(7), "bias": np.ones(2)})
    assert norm.bias.value.tolist() == [1, 1]
    norm.num_batches_tracked = dl.Buffer(np.array(7))
    dl.save(norm, tmp_path / "net")
    norm.num_batches_tracked.value += 1
    assert dl.load(tmp_path / "net", into=norm).num_batches_tracked.value == 7


def test_a_flipped_bit_is_seen(tmp_path):
    dl.save(small_net(), tmp_path / "net")
    data = bytearray((tmp_path / "net").read_bytes())
    data[-9] ^= 1
    (tmp_path / "net").write_bytes(data)
    with pytest.raises(ValueError, match="damaged"):
        dl.load(tmp_path / "net")


def test_notes_may_hold_numpys_numbers_and_paths(tmp_path):
    net = dl.Affine(1, 1)
    net.notes = {"best": np.float32(0.5), "mean": np.arange(2), "counts": {np.int64(3): (np.True_,)}, "in": tmp_path}
    dl.save(net, tmp_path / "net")
    assert dl.load(tmp_path / "net").notes == {
        "best": 0.5,
        "mean": [0, 1],
        "counts": {"3": [True]},
        "in": str(tmp_path),
    }


def test_an_optimizer_with_a_schedule_can_be_pickled():
    optimizer = dl.SGD(small_net().parameters(), dl.cosine_schedule(0.1, steps=10))
    assert pickle.loads(pickle.dumps(optimizer)).lr(5) == pytest.approx(0.05)


def test_a_read_only_file_is_never_replaced(tmp_path):
    (tmp_path / "net").write_text("precious")
    (tmp_path / "net").chmod(0o444)
    for call in dl.storage.check_writable, lambda path: dl.save(small_net(), path):
        with pytest.raises(PermissionError, match="net: it is read-only"):
            call(tmp_path / "net")
    assert (tmp_path / "net").read_text() == "precious"


@pytest.mark.parametrize(
    "name, code, times", [("chmod", errno.EPERM, 9), ("fsync", errno.EINVAL, 9), ("replace", errno.EACCES, 2)]
)
def test_file_systems_that_refuse_a_call(name, code, times, tmp_path, monkeypatch):
    def refuse(*args, **options):
        if next(calls) < times:
            raise OSError(code, os.strerror(code))
        return original(*args, **options)

    net, original, calls = small_net(), getattr(os, name), itertools.count()
    (tmp_path / "net").touch(0o600)
    monkeypatch.setattr(os, name, refuse)
    dl.save(net, tmp_path / "net")
    assert same_state(dl.load(tmp_path / "net").state_dict(), net.state_dict()) and next(calls) > 0
    assert os.listdir(tmp_path) == ["net"] and (os.name == "nt" or (tmp_path / "net").stat().st_mode & 0o777 == 0o600)
