import os

import numpy as np
import pytest
from helpers import close, normal, same_state, small_net
from pretrained import two_layers
from safetensors.numpy import save_file

import minidl as dl


def test_rename(tmp_path):
    net, state = two_layers(), two_layers().state_dict()
    save_file(
        {f"model/{name}": a for name, a in state.items()} | {"bn.num_batches_tracked": np.ones(1)}, tmp_path / "f"
    )
    names = {f"model/{name}": name for name in state}
    assert dl.load(tmp_path / "f", into=net, rename=names.__getitem__) is net and same_state(net.state_dict(), state)


def test_a_skipped_head_keeps_its_weights_and_gets_no_classes(tmp_path):
    dl.save(old := two_layers(), tmp_path / "f", classes=list("abc"))
    head = (net := two_layers(5))["fc"].state_dict()
    dl.load(tmp_path / "f", into=net, rename=lambda key: None if key.startswith("fc.") else key)
    assert same_state(net["stem"].state_dict(), old["stem"].state_dict()) and same_state(net["fc"].state_dict(), head)
    assert net.classes is None
    assert dl.load(tmp_path / "f", into=two_layers(), rename=lambda key: None if "stem" in key else key).classes == [
        *"abc"
    ]


@pytest.mark.parametrize(
    "rename, error, message",
    [
        (lambda key: key.replace("stem", "fc"), ValueError, r"both \w+\.\w+ and \w+\.\w+ the name fc"),
        (lambda key: None, ValueError, "skipped every tensor"),
        (lambda key: key.split("."), TypeError, "a name or None"),
        ({}.__getitem__, KeyError, "bias|weight"),
        (lambda key: key.replace("fc", "head"), ValueError, r"2 missing: fc.weight, fc.bias\n.*2 not expected: head\."),
    ],
)
def test_a_wrong_rename_changes_nothing(rename, error, message, tmp_path):
    dl.save(two_layers(), tmp_path / "f")
    before = (net := two_layers()).state_dict()
    with pytest.raises(error, match=message):
        dl.load(tmp_path / "f", into=net, rename=rename)
    with pytest.raises(TypeError, match="into=net"):
        dl.load(tmp_path / "f", rename=rename)
    assert same_state(net.state_dict(), before)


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


@pytest.mark.parametrize("array", [normal(2), [np.arange(2)]])
def test_an_array_that_is_not_saved_is_named(array, tmp_path):
    net = dl.Sequential(type("Mine", (dl.Affine,), {})(2, 2))
    net[0].table, net.notes = array, {"mean": normal(2)}
    with pytest.warns(UserWarning, match=r"will lack 0\.table: .*Buffer"):
        dl.save(net, tmp_path / "net")
    with pytest.warns(UserWarning, match=r"will lack 0\.table: .*Buffer"):
        dl.fit(net, dl.Adam(net.parameters()), dl.Dataset(normal(2, 2), [0, 1]), epochs=0, checkpoint=tmp_path / "run")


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


def test_pytorchs_counter_is_ignored_unless_the_net_has_one(tmp_path):
    norm = dl.BatchNorm(2)
    norm.load_state_dict(norm.state_dict() | {"num_batches_tracked": np.array(7), "bias": np.ones(2)})
    assert norm.bias.value.tolist() == [1, 1]
    norm.num_batches_tracked = dl.Buffer(np.array(7))
    dl.save(norm, tmp_path / "net")
    norm.num_batches_tracked.value += 1
    assert dl.load(tmp_path / "net", into=norm).num_batches_tracked.value == 7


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
