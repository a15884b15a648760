import errno
import itertools
import json
import os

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


def test_a_flipped_bit_is_seen(tmp_path):
    dl.save(small_net(), tmp_path / "net")
    data = bytearray((tmp_path / "net").read_bytes())
    data[-9] ^= 1
    (tmp_path / "net").write_bytes(data)
    with pytest.raises(ValueError, match="damaged"):
        dl.load(tmp_path / "net")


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
