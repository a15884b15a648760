import pickle

import numpy as np
import pytest
from helpers import CONVS, close, normal, same_state, small_data, small_net

import minidl as dl
from minidl.data import Dataset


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


def test_clipping_comes_before_the_check_for_overflow(compile, device):
    def loss(y, target):
        return y.sum(), 1e20 * dl.array_module(y).ones_like(y)

    net, data = dl.Affine(2, 2).to(device), dl.Dataset(normal(4, 2), normal(4, 2))
    before = net.state_dict()
    dl.fit(net, dl.SGD(net.parameters(), 1, clip=1), data, epochs=1, loss=loss, compile=compile, progress=False)
    close(sum(((after - before[name]) ** 2).sum() for name, after in net.state_dict().items()), 1)


def train(net, data, *args, lr=0.01, **options):
    return dl.fit(net, dl.Adam(net.parameters(), lr), data, *args, progress=False, **options)


def test_the_three_methods_and_both_devices_train_alike(mnist, device):
    def losses(conv, where):
        dl.seed(0)
        net = dl.models.mnist_cnn(conv).to(where)
        return [record.loss for record in train(net, mnist[0][:32], epochs=4, lr=0.001)]

    expected = losses(dl.Conv, "cpu")
    assert expected[-1] < expected[0] - 0.1
    for conv in CONVS:
        close(losses(conv, device), expected, 1e-4)


def test_fit_is_the_plain_loop_and_repeats_bit_for_bit():
    net, data = small_net(), small_data()
    net[0].weight.grad += 99  # fit must not apply this
    train(net, data, epochs=2, batch_size=10, compile=False)
    dl.seed(0)
    twin = small_net()
    optimizer = dl.Adam(twin.parameters(), 0.01)
    for _ in range(2):
        for x, y in data.batches(10, shuffle=True):
            logits, cache = twin.forward(x)
            twin.backward(dl.softmax_loss(logits, y)[1], cache)
            optimizer.step()
    assert same_state(net.state_dict(), twin.state_dict())


def test_gradients_left_by_training_the_head_alone_are_never_applied():
    net, data = small_net(), small_data()
    dl.fit(net, dl.Adam(net[-1].parameters()), data, epochs=1, progress=False)
    assert not net[0].weight.grad.any()
    net[0].weight.grad += 1
    twin = small_net()
    twin.load_state_dict(net.state_dict())
    for one in net, twin:
        dl.seed(1)
        train(one, data, epochs=1)
    assert same_state(net.state_dict(), twin.state_dict())


def test_records_and_stopping(device, capsys):
    net, data = small_net().to(device), small_data()
    records = dl.fit(net, dl.Adam(net.parameters()), data, data, epochs=9, on_epoch=lambda record: record.epoch == 2)
    assert [record.epoch for record in records] == [1, 2]
    assert (records[-1].val_loss, records[-1].val_accuracy) == dl.evaluate(net, data)
    assert capsys.readouterr().out.count("held out") == 2


def test_a_last_batch_of_one_joins_the_one_before(device):
    sizes = []
    net = dl.Sequential(dl.Affine(3, 2), dl.BatchNorm(2)).to(device)
    data = Dataset(normal(101, 3, dtype=float), np.arange(101) % 2)
    train(net, data, epochs=1, batch_size=10, augment=lambda x: sizes.append((len(x), x.dtype)) or x)
    assert sizes == [(10, np.float32)] * 9 + [(11, np.float32)]
    assert np.isfinite(net.state_dict()["1.running_var"]).all()


def test_bad_labels_stop_fit_before_any_step(device):
    net, data = small_net().to(device), small_data()
    data.y[-1] = 3
    with pytest.raises(ValueError, match="0 to 2, got 3 at index 47"):
        train(net, data.to(device), epochs=1, batch_size=4)
    assert dl.to_numpy(net[1].weight.value).tolist() == [1] * 4


def test_fit_refuses_what_cannot_train():
    net, data = small_net(), small_data()
    with pytest.raises(ValueError, match="with labels"):
        train(net, Dataset(data.x), epochs=1)
    with pytest.raises(ValueError, match="none of this net's parameters"):
        dl.fit(net, dl.Adam(small_net().parameters()), data, epochs=1)


def test_a_residual_classifier(device):
    body = dl.Sequential(dl.AutoConv(4, 4, 3, padding="same"), dl.BatchNorm(4), dl.LeakyReLU())
    net = dl.Sequential(dl.AutoConv(1, 4, 3), dl.Residual(body), dl.AvgPool(2), dl.Flatten(), dl.Affine(36, 3))
    training, test = small_data(150).split(0.2)
    assert train(net.to(device), training, test, epochs=6, batch_size=20)[-1].val_accuracy > 0.9


def test_a_denoiser(mnist, device):
    clean = mnist[1].x[:160]
    training, test = Dataset(clean + 0.3 * normal(*clean.shape), clean).split(0.2)
    net = dl.Sequential(
        dl.AutoConv(1, 8, 4, stride=2, padding=1), dl.ReLU(), dl.Upsample(2), dl.AutoConv(8, 1, 3, padding=1)
    )
    last = train(net.to(device), training, test, epochs=6, batch_size=16, loss=dl.mse_loss)[-1]
    assert last.val_loss < 0.3**2 / 3 and last.val_accuracy is None


def test_fine_tuning_with_a_frozen_body(device):
    net, data = small_net().to(device), small_data(90)
    train(net, data, epochs=3, batch_size=15)
    body = net[:-1]
    before, tuned = body.state_dict(), dl.Sequential(dl.Frozen(body), dl.Affine(36, 2)).to(device)
    task = Dataset(data.x, data.y == 1)
    dl.fit(tuned, dl.SGD(tuned.parameters(), 0.05, momentum=0.9), task, epochs=5, batch_size=15, progress=False)
    assert dl.evaluate(tuned, task).accuracy > 0.9
    assert same_state(body.state_dict(), before)


def test_bad_validation_labels_stop_fit_before_any_step():
    net, data = small_net(), small_data()
    with pytest.raises(ValueError, match="got 3"):
        train(net, data, Dataset(data.x, data.y + 1), epochs=1)
    assert net[1].weight.value.tolist() == [1] * 4


def test_validation_keeps_to_the_batch_size():
    sizes, net = [], small_net()
    train(
        net,
        small_data(),
        small_data(),
        epochs=1,
        batch_size=4,
        loss=lambda y, t: sizes.append(len(y)) or dl.softmax_loss(y, t),
    )
    assert sizes == [4] * 24


def fit_briefly(**options):
    dl.fit(net := small_net(), dl.Adam(net.parameters()), small_data(), epochs=1, progress=False, **options)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: fit_briefly(metric="accuracy"), "must be a function"),
        (lambda: fit_briefly(augment=lambda x, y=None: (x, y)), "required argument"),
        (lambda: fit_briefly(patience=2), "validation data"),
        (lambda: fit_briefly(augment=lambda x, y: x), r"must return \(x, y\)"),
        (lambda: fit_briefly(augment=lambda x, y: (x, y + 1)), "from 0 to 2"),
        (lambda: fit_briefly(metric=lambda y, t: t), "one number"),
    ],
)
def test_wrong_fit_options(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_on_step_sees_each_batchs_loss_and_gradients(compile):
    net, data, seen = dl.Affine(2, 1, bias=False), dl.Dataset(np.ones((6, 2), np.float32), np.zeros((6, 1))), []
    net.weight.value[...] = 1

    def watch(loss):
        seen.append((loss, *net.weight.grad[0], net.weight.value[0, 0]))
        net.weight.grad /= 2
        return True

    options = {"batch_size": 4, "loss": dl.mse_loss, "on_step": watch, "compile": compile, "progress": False}
    dl.fit(net, dl.SGD(net.parameters(), 0.25), data, epochs=1, **options)
    assert seen == [(4, 4, 4, 1), (1, 2, 2, 0.5)]


def test_an_optimizer_must_be_one():
    duck = type("Duck", (), {"step": print, "zero_grad": print})()
    with pytest.raises(TypeError, match="must subclass Optimizer"):
        dl.fit(small_net(), duck, small_data(), epochs=1)


def test_it_trains_what_came_read_only_from_another_process():
    net, buffers = small_net(), []
    packed = pickle.dumps((net, dl.Adam(net.parameters())), 5, buffer_callback=buffers.append)
    twin, optimizer = pickle.loads(packed, buffers=[bytes(buffer) for buffer in buffers])
    dl.fit(twin, optimizer, small_data(), epochs=1, progress=False)
    assert not np.array_equal(twin[0].weight.value, net[0].weight.value)
