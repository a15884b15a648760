"""A step that fails leaves no mark."""

import copy

import numpy as np
import pytest
from helpers import same_state, small_data, small_net

import minidl as dl
from minidl.training import epochs

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


class Tracker(dl.Layer):
    """Keeps a running sum of what it sees, and passes on only finite numbers."""

    def __init__(self):
        self.total, self.mask = dl.Buffer(np.zeros(1, np.float32)), dl.Buffer(np.array([-np.inf]))

    def forward(self, x):
        self.total.value += x.sum()
        xp = dl.array_module(x)
        return xp.where(xp.isnan(x), 0 * xp.ones_like(x), x), None

    def backward(self, dy, cache):
        return dy


def interrupt(gradient):
    raise KeyboardInterrupt


FAULTS = {
    "nan": ("x", lambda x: x * np.nan, FloatingPointError),
    "infinity": ("x", lambda x: x * np.inf, FloatingPointError),
    "nan gradient": ("gradient", lambda gradient: gradient * np.nan, FloatingPointError),
    "huge gradient": ("gradient", lambda gradient: gradient * 1e30, FloatingPointError),
    "ctrl-c": ("gradient", interrupt, KeyboardInterrupt),
}


@pytest.mark.parametrize("make", [small_net, lambda: dl.Sequential(Tracker(), small_net())])
@pytest.mark.parametrize("fault", FAULTS)
def test_the_net_and_the_optimizer_are_as_before_the_step(fault, make, compile, device, monkeypatch, tmp_path):
    def augment(x):
        states.append((net.state_dict(), optimizer.state_dict()))
        return spoil(x) if len(states) == 5 and where == "x" else x

    def loss(y, labels):
        value, gradient = dl.softmax_loss(y, labels)
        return value, spoil(gradient) if len(states) == 5 and where == "gradient" else gradient

    monkeypatch.setattr(epochs, "REPORT_SECONDS", np.inf)  # so that a GPU takes one more step before it is asked
    (where, spoil, error), states, net = FAULTS[fault], [], make().to(device)
    optimizer, options = (
        dl.Adam(net.parameters()),
        {"batch_size": 16, "progress": False, "compile": compile, "checkpoint": tmp_path / "run"},
    )
    with pytest.raises(error, match="epoch 2" if error is FloatingPointError else None):
        dl.fit(net, optimizer, small_data(), epochs=3, augment=augment, loss=loss, **options)
    assert same_state(net.state_dict(), states[4][0]) and same_state(optimizer.state_dict(), states[4][1])
    assert not any(dl.to_numpy(parameter.grad).any() for parameter in net.parameters())
    assert same_state(dl.load(tmp_path / "run", into=make()).state_dict(), states[3][0])


def test_clean_data_trains_after_a_nan(device):
    net, data = small_net().to(device), small_data(96)
    optimizer, spoilt = dl.Adam(net.parameters(), 0.01), copy.deepcopy(data)
    spoilt.x[50, 0, 2, 2] = np.nan
    with pytest.raises(FloatingPointError, match="epoch 1"):
        dl.fit(net, optimizer, spoilt, epochs=1, batch_size=16, progress=False)
    dl.fit(net, optimizer, data, epochs=5, batch_size=16, progress=False)
    assert dl.evaluate(net, data).accuracy > 0.9


@pytest.mark.parametrize("conv", [dl.Conv, lambda *sizes: dl.Conv(*sizes).astype(float)])
def test_weights_that_overflow_in_the_last_update_are_reported(conv, device):
    net, data = conv(1, 1, 1).to(device), dl.Dataset(np.ones((2, 1, 1, 1)), np.full((2, 1, 1, 1), 1e9))
    rate = 1e30 if net.weight.value.dtype == np.float32 else 1e300
    with pytest.raises(FloatingPointError, match="largest weight"):
        dl.fit(net, dl.SGD(net.parameters(), rate), data, epochs=1, loss=dl.mse_loss, progress=False)


def test_what_a_users_optimizer_keeps_for_itself_is_not_spoilt(device):
    class Summing(dl.SGD):
        def update(self, lr, decay, value, grad, *state):
            self.seen = getattr(self, "seen", 0) + grad.sum()
            super().update(lr, decay, value, grad, *state)

    net, data = small_net().to(device), small_data(96)
    optimizer, data.x[50, 0, 2, 2] = Summing(net.parameters(), 0.01), np.nan
    with pytest.raises(FloatingPointError):
        dl.fit(net, optimizer, data, epochs=1, batch_size=2, progress=False)
    assert optimizer.steps > 0 and np.isfinite(float(optimizer.seen))
