import numpy as np
import pytest
from helpers import CONVS, close, normal, peak_bytes, same_state, small_data, small_net

import minidl as dl
from minidl.data import Dataset


def train(net, data, *args, lr=0.01, **options):
    return dl.fit(net, dl.Adam(net.parameters(), lr), data, *args, progress=False, **options)


def test_mnist(mnist):
    training, test = mnist
    assert (training.x.shape, test.x.shape) == ((60000, 1, 28, 28), (10000, 1, 28, 28))
    assert (training.x.dtype, training.y.dtype, training.x.min(), training.x.max()) == ("float32", "int64", 0, 1)
    assert (training.y[:5].tolist(), test.y[:5].tolist()) == ([5, 0, 4, 1, 9], [7, 2, 1, 0, 4])
    assert training.classes == list("0123456789")


def test_the_three_methods_and_both_devices_train_alike(mnist, device):
    def losses(conv, where):
        dl.seed(0)
        net = dl.models.mnist_cnn(conv).to(where)
        return [record.loss for record in train(net, mnist[0][:32], epochs=4, lr=0.001)]

    expected = losses(dl.Conv, "cpu")
    assert expected[-1] < expected[0] - 0.1
    for conv in CONVS:
        close(losses(conv, device), expected, 1e-4)


@pytest.mark.parametrize("compile", [True, False])
def test_fit_is_the_plain_loop_and_repeats_bit_for_bit(compile):
    net, data = small_net(), small_data()
    net[0].weight.grad += 99  # fit must not apply this
    train(net, data, epochs=2, batch_size=10, compile=compile)
    dl.seed(0)
    twin = dl.compile(small_net())
    optimizer = dl.Adam(twin.parameters(), 0.01)
    for _ in range(2):
        for x, y in data.batches(10, shuffle=True):
            with dl.engine.switched_off(not compile):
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


def test_each_sample_counts_once(device):
    data = Dataset(np.array([[1, 0]] * 4 + [[0, 1]]), np.zeros(5, int)).to(device)
    loss, accuracy = dl.evaluate(dl.ReLU(), data, batch_size=2)
    assert (loss, accuracy) == pytest.approx(((4 * 0.313262 + 1.313262) / 5, 0.8), abs=1e-6)
    assert dl.evaluate(dl.ReLU(), Dataset(data.x, np.eye(2)[[0] * 5])).accuracy == 0.8
    assert dl.evaluate(dl.ReLU(), Dataset(data.x, data.x), loss=dl.mse_loss) == (0, None)


def test_evaluating_leaves_no_trace_even_when_it_raises():
    net = small_net()
    before = net.state_dict()
    dl.evaluate(net, small_data())
    with pytest.raises(ValueError, match="layer 6"):
        dl.predict(net, normal(300, 1, 12, 12))
    assert dl.is_training()
    assert same_state(net.state_dict(), before)


def test_predict(device):
    net, x = small_net(), normal(700, 1, 8, 8)
    expected = net(x)
    found = dl.predict(net.to(device), x)
    assert isinstance(found, np.ndarray)
    close(found, expected)
    assert dl.predict(net, x[:0]).shape == (0, 3)


def test_predict_needs_no_more_memory_for_more_images(mnist, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    net = dl.models.mnist_cnn()
    assert peak_bytes(lambda: dl.predict(net, mnist[1].x[:4000])) < 50e6  # the first layer's outputs come to 295 MB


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


def test_dataset(device):
    data = Dataset(np.arange(10)[:, None], np.arange(10), range(10)).to(device)
    assert [len(x) for x, _ in data.batches(4)] == [4, 4, 2]
    x, y = (np.concatenate([dl.to_numpy(a) for a in arrays]) for arrays in zip(*data.batches(4, shuffle=True)))
    assert x.ravel().tolist() == y.tolist() != sorted(y) == list(range(10))
    first, second = (dl.to_numpy(part.y).tolist() for part in data.split(0.3))
    assert len(second) == 3 and sorted(first + second) == list(range(10))
    assert dl.to_numpy(data.split(0.3)[1].y).tolist() == second
    assert data[2:5].classes == list("0123456789") and len(data[2:5]) == 3
    with pytest.raises(IndexError):
        data[[10]]
    with pytest.raises(TypeError, match="divide by 255"):
        Dataset(np.zeros((2, 2), np.uint8))
    with pytest.raises(ValueError, match="2 samples"):
        Dataset(np.zeros((2, 2)), [1])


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


def test_validation_and_the_default_batch_suit_large_samples(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    net = dl.Sequential(dl.Conv(1, 16, 3), dl.Tanh(), dl.GlobalAvgPool(), dl.Affine(16, 2))
    data = Dataset(normal(64, 1, 256, 256), np.arange(64) % 2)  # each makes 4 MB in each layer
    alone = peak_bytes(lambda: train(net, data[:8], epochs=1, batch_size=8))
    assert peak_bytes(lambda: train(net, data[:8], data, epochs=1, batch_size=8)) < 1.2 * alone
    assert peak_bytes(lambda: (dl.predict(net, data.x), dl.evaluate(net, data))) < 1.2 * alone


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


def embedding_loss(y, labels):
    """Class 0 gathers round one point, and class 1 round another."""
    return dl.mse_loss(y, (2 * labels[:, None] - 1) * dl.array_module(y).ones_like(y))


def hinge_loss(y, labels):
    own = labels[:, None] == dl.array_module(y).arange(y.shape[1])
    margins = (y - (y * own).sum(axis=1, keepdims=True) + 1).clip(0, None) * ~own
    active = (margins > 0).astype(y.dtype)
    return margins.sum() / len(y), (active - own * active.sum(axis=1, keepdims=True)) / len(y)


@pytest.mark.parametrize("outputs", [2, 16])
def test_accuracy_is_given_only_where_outputs_score_classes(outputs, device):
    x = normal(200, 5)
    data, net = Dataset(x, (x[:, 0] > 0).astype(int)), dl.Affine(5, outputs).to(device)
    (record,) = train(net, data, data, epochs=1, loss=embedding_loss)
    assert record.accuracy is record.val_accuracy is dl.evaluate(net, data, loss=embedding_loss).accuracy is None
    for loss in hinge_loss, lambda y, labels: dl.softmax_loss(y, labels, label_smoothing=0.1):
        record = train(net, data, data, epochs=3, loss=loss)[-1]
        assert record.val_accuracy == np.mean(dl.predict(net, x).argmax(axis=1) == data.y)


def test_outputs_that_are_nan_score_no_accuracy():
    assert np.isnan(dl.evaluate(dl.ReLU(), Dataset(np.full((4, 2), np.nan), np.zeros(4, int))).accuracy)
