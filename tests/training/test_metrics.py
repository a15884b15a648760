import functools
import pickle

import numpy as np
import pytest
from helpers import close, normal
from scipy import special

import minidl as dl
from minidl.data import Dataset


@pytest.mark.parametrize("batch_size", [1, 7, 101])
@pytest.mark.parametrize("ignore", [None, 1])
def test_the_batch_size_changes_no_figure(batch_size, ignore, device):
    logits, labels, weights = normal(101, 3), np.arange(101) % 3, np.array([0, 5, 20])
    terms = -(0.9 * np.eye(3)[labels] + 0.1 / 3) * weights * special.log_softmax(logits, axis=1)
    loss = functools.partial(dl.softmax_loss, weights=weights, label_smoothing=0.1, ignore=ignore)
    score = dl.evaluate(dl.Sequential(), dl.Dataset(logits, labels).to(device), loss=loss, batch_size=batch_size)
    close(score.loss, terms[labels != ignore].sum() / weights[labels[labels != ignore]].sum())


def test_the_loss_is_0_if_no_label_counts():
    data = dl.Dataset(normal(4, 2), [9] * 4)
    assert dl.evaluate(dl.Sequential(), data, loss=functools.partial(dl.softmax_loss, ignore=9)).loss == 0


def train(net, data, *args, lr=0.01, **options):
    return dl.fit(net, dl.Adam(net.parameters(), lr), data, *args, progress=False, **options)


def test_each_sample_counts_once(device):
    data = Dataset(np.array([[1, 0]] * 4 + [[0, 1]]), np.zeros(5, int)).to(device)
    loss, accuracy = dl.evaluate(dl.ReLU(), data, batch_size=2)
    assert (loss, accuracy) == pytest.approx(((4 * 0.313262 + 1.313262) / 5, 0.8), abs=1e-6)
    assert dl.evaluate(dl.ReLU(), Dataset(data.x, np.eye(2)[[0] * 5])).accuracy == 0.8
    assert dl.evaluate(dl.ReLU(), Dataset(data.x, data.x), loss=dl.mse_loss) == (0, None)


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


def test_accuracy_by_pixel_and_by_label_whatever_the_batch(device):
    logits, labels = normal(7, 3, 5), np.random.default_rng(0).integers(-1, 3, (7, 5))
    net, loss = dl.Sequential(), functools.partial(dl.softmax_loss, ignore=-1, weights=[1, 5, 2])
    for size in 2, 7:
        score = dl.evaluate(net, dl.Dataset(logits, labels).to(device), loss=loss, batch_size=size)
        assert score == pytest.approx(
            (float(loss(logits, labels)[0]), (logits.argmax(1) == labels)[labels >= 0].mean())
        )
    data = dl.Dataset(np.array([[1.0, -1], [2, 3]]), [[1, 0], [0, 1]])
    assert [dl.evaluate(net, data, loss=loss).accuracy for loss in (dl.sigmoid_loss, dl.l1_loss)] == [0.75, None]


def test_a_metric_sees_all_samples_at_once():
    data = dl.Dataset(np.arange(5.0)[:, None], np.zeros((5, 1)))
    score = dl.evaluate(dl.Sequential(), data, loss=dl.l1_loss, metric=lambda y, t: np.median(y**2 - t), batch_size=2)
    assert (score.metric, str(score)) == (4, "loss 2.0000, metric 4") and pickle.loads(pickle.dumps(score)).metric == 4
