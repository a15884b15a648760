import numpy as np
import pytest
from helpers import close, normal, same_state, small_data, small_net

import minidl as dl


@pytest.mark.parametrize(
    "answer, stops", [(True, True), (np.True_, True), (np.array(True), True), (1, False), ("a", False), ([0], False)]
)
def test_only_true_stops_a_run(answer, stops, capsys, tmp_path):
    net, options = small_net(), {"on_epoch": lambda record: answer, "checkpoint": tmp_path / "run", "progress": False}
    assert len(dl.fit(net, dl.Adam(net.parameters()), small_data(), epochs=2, **options)) == (1 if stops else 2)
    assert ("on_epoch returned True" in capsys.readouterr().err) == stops


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_run_that_diverges_leaves_the_best_weights(device):
    def note(record):
        states.append(net.state_dict())
        optimizer.lr = 1e30 if record.epoch == 3 else 0.01

    net, data, states = small_net().to(device), small_data(), []
    optimizer = dl.SGD(net.parameters(), 0.01)
    with pytest.raises(FloatingPointError, match="epoch 4"):
        dl.fit(net, optimizer, data, data, epochs=9, batch_size=16, patience=5, on_epoch=note, progress=False)
    assert same_state(net.state_dict(), states[2])


class Shrinking(dl.SGD):
    def step(self):
        for parameter in self.params:
            parameter.value *= 0.9
        super().step()


@pytest.mark.parametrize("kind", [dl.AdamW, Shrinking])
def test_what_is_frozen_never_moves(kind, device):
    def freeze(record):
        if record.epoch == 1:
            net[0] = dl.Frozen(net[0])
        states.append(net.state_dict() | optimizer.state_dict())

    net, states = small_net().to(device), []
    optimizer, options = kind(net.parameters(), 0.01), {"batch_size": 16, "progress": False}
    dl.fit(net, optimizer, small_data(), epochs=2, on_epoch=freeze, **options)
    dl.fit(net, optimizer, small_data(), epochs=1, **options)
    for state in states[1], net.state_dict() | optimizer.state_dict():
        moved = {name for name in state if not np.array_equal(state[name], states[0][name])}
        assert "6.weight" in moved and not any(name.startswith("0.") for name in moved)
    net[0] = net[0].layer
    dl.fit(net, optimizer, small_data(), epochs=1, **options)
    assert not np.array_equal(net.state_dict()["0.weight"], states[0]["0.weight"])


def test_a_parameter_outside_the_net_moves_only_by_its_gradient(device):
    def loss(y, labels):
        learnt.grad += 1
        return dl.softmax_loss(y, labels)

    net, other, learnt = small_net().to(device), small_net().to(device), dl.Parameter(dl.to_device([0.0], device))
    before, optimizer = other.state_dict(), dl.AdamW([*net.parameters(), *other.parameters(), learnt], 0.1)
    dl.fit(net, optimizer, small_data(), epochs=1, loss=loss, progress=False)
    assert same_state(other.state_dict(), before)
    close(learnt.value, [-0.1])


@pytest.mark.parametrize("compile", [False, True])
def test_clipping_comes_before_the_check_for_overflow(compile, device):
    def loss(y, target):
        return y.sum(), 1e20 * dl.array_module(y).ones_like(y)

    net, data = dl.Affine(2, 2).to(device), dl.Dataset(normal(4, 2), normal(4, 2))
    before = net.state_dict()
    dl.fit(net, dl.SGD(net.parameters(), 1, clip=1), data, epochs=1, loss=loss, compile=compile, progress=False)
    close(sum(((after - before[name]) ** 2).sum() for name, after in net.state_dict().items()), 1)
