"""Calls that would run, but not do what was meant."""

import functools
import warnings

import numpy as np
import pytest
from helpers import normal, small_data, small_net

import minidl as dl

ONCE = {"epochs": 1, "progress": False}


def test_an_optimizer_from_before_a_layer_was_replaced():
    def replace(record):
        net[-1] = dl.Affine(36, 3)

    net = small_net()
    optimizer = dl.Adam(net.parameters())
    for options in {"on_epoch": replace}, {}:
        with pytest.raises(ValueError, match=r"lacks the net's 6\.weight.*new optimizer"):
            dl.fit(net, optimizer, small_data(), epochs=2, progress=False, **options)
    assert optimizer.steps == 1


def test_an_optimizer_of_a_part_or_of_two_nets():
    net = small_net()
    for parameters in net[-1].parameters(), net.parameters() + small_net().parameters():
        before = net[-1].bias.value.copy()
        dl.fit(net, dl.Adam(parameters), small_data(), **ONCE)
        assert (net[-1].bias.value != before).all()


@pytest.mark.parametrize("ending", [[dl.Sigmoid()], [dl.Sequential(dl.Sigmoid()), dl.Flatten()]])
def test_the_sigmoid_twice(ending):
    net, data = dl.Sequential(dl.Affine(2, 1), *ending), dl.Dataset(normal(2, 2), [[0], [1]])
    with pytest.raises(ValueError, match="applies its own"):
        dl.fit(net, dl.Adam(net.parameters()), data, loss=functools.partial(dl.sigmoid_loss, positive_weight=2), **ONCE)
    with pytest.raises(ValueError, match="applies its own"):
        dl.evaluate(dl.compile(net), data, loss=lambda y, t: dl.sigmoid_loss(y, t))
    assert dl.evaluate(net, data, loss=dl.mse_loss).loss < 1


@pytest.mark.parametrize("loss", ["binary_crossentropy", None])
def test_a_loss_that_is_no_function(loss):
    net, data = dl.Sequential(dl.Affine(2, 1), dl.Sigmoid()), dl.Dataset(normal(2, 2), [[0], [1]])
    with pytest.raises(TypeError, match="loss must be a function"):
        dl.fit(net, dl.Adam(net.parameters()), data, loss=loss, **ONCE)
    with pytest.raises(TypeError, match="loss must be a function"):
        dl.evaluate(net, data, loss=loss)


@pytest.mark.filterwarnings("error")
def test_a_spent_schedule(capsys):
    net = small_net()
    optimizer = dl.Adam(net.parameters(), dl.cosine_schedule(0.01, steps=2))
    dl.fit(net, optimizer, small_data(), epochs=2)
    assert [line.split(" | ")[-1] for line in capsys.readouterr().out.splitlines()] == ["rate 0.01", "rate 0.005"]
    with pytest.warns(UserWarning, match="schedule gives 0"):
        dl.fit(net, optimizer, small_data(), **ONCE)
    dl.fit(net, dl.Adam(net.parameters(), lambda step: step / 100), small_data(), batch_size=16, **ONCE)


class Halved(dl.Layer):
    def forward(self, x):
        return x / np.sqrt(4), None

    def backward(self, dy, cache):
        return dy / np.sqrt(4)


class Gain(dl.Layer):
    def __init__(self):
        self.gain = dl.Parameter(np.ones(1))

    def forward(self, x):
        return x * self.gain.value, x

    def backward(self, dy, x):
        self.gain.grad += (dy * x).sum()
        return dy * self.gain.value


@pytest.mark.parametrize("kind, cure", [(Halved, "np.sqrt"), (Gain, "make its gain float32")])
def test_float64_by_accident(kind, cure):
    net = dl.Sequential(kind(), small_net())
    with warnings.catch_warnings(record=True, action="always") as caught:
        dl.fit(net, dl.Adam(net.parameters()), small_data(), epochs=2, batch_size=16, progress=False)
    (note,), (alone,) = dl.gradcheck(net, small_data().x[:2]).notes, dl.gradcheck(kind(), normal(2, 2)).notes
    (warning,) = (str(each.message) for each in caught)
    assert all(f"layer 0, {kind.__name__} turns float32" in text and cure in text for text in (note, warning))
    assert cure in alone


@pytest.mark.filterwarnings("error")
def test_float64_on_purpose_and_from_augment():
    def loss(y, labels):
        types.append(y.dtype)
        return dl.softmax_loss(y, labels)

    types = []
    for net in small_net(), small_net().astype("float64"):
        dl.fit(net, dl.Adam(net.parameters()), small_data(), loss=loss, augment=lambda x: x + np.zeros(1), **ONCE)
        assert not dl.gradcheck(net, small_data().x[:2]).notes
    assert types == [np.float32, np.float64]


class Rebinding(dl.Optimizer):
    def update(self, lr, decay, value, grad, average):
        average = 0.9 * average + grad
        value = value - lr * average


def test_an_update_that_writes_nothing():
    net = small_net()
    with pytest.warns(UserWarning) as caught:
        dl.fit(net, Rebinding(net.parameters(), 0.1, ("average",)), small_data(), epochs=1, progress=False)
    assert [str(each.message).split(". ")[0].split()[-1] for each in caught] == ["value", "average"]
    with pytest.raises(TypeError, match=r'such as \("average",\)'):
        Rebinding(net.parameters(), 0.1, "average")


def test_classes_that_fit_both_ways_need_a_permute():
    tokens, layers = np.arange(40).reshape(4, 10) % 7, (dl.Embedding(10, 16), dl.Affine(16, 10))

    def first_loss(*last):
        net = dl.Sequential(*layers, *last)
        return dl.fit(net, dl.SGD(net.parameters(), 0), dl.Dataset(tokens, tokens), epochs=1, progress=False)[0].loss

    for last in (), (dl.Dropout(),):
        with pytest.raises(ValueError, match=r"Permute\(0, 2, 1\).*Permute\(0, 1, 2\)"):
            first_loss(*last)
    logits = dl.Sequential(*layers)(tokens)
    assert first_loss(dl.Permute(0, 2, 1)) == pytest.approx(dl.softmax_loss(logits.reshape(40, 10), tokens.ravel())[0])
    assert first_loss(dl.Permute(0, 1, 2)) == pytest.approx(dl.softmax_loss(logits, tokens)[0])


def test_the_default_loss_on_yes_or_no_labels_suggests_another():
    with pytest.raises(ValueError, match="pass loss=sigmoid_loss"):
        dl.evaluate(dl.Affine(2, 3), dl.Dataset(np.ones((4, 2)), np.ones((4, 3))))
