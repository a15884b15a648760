import numpy as np
import pytest
from helpers import close, normal, peak_bytes, same_state, small_data, small_net

import minidl as dl
from minidl.data import Dataset


def train(net, data, *args, lr=0.01, **options):
    return dl.fit(net, dl.Adam(net.parameters(), lr), data, *args, progress=False, **options)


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


def test_validation_and_the_default_batch_suit_large_samples(monkeypatch, unpooled):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    net = dl.Sequential(dl.Conv(1, 16, 3), dl.Tanh(), dl.GlobalAvgPool(), dl.Affine(16, 2))
    data = Dataset(normal(64, 1, 256, 256), np.arange(64) % 2)  # each makes 4 MB in each layer
    unpooled(lambda: (train(net, data[:8], data, epochs=1, batch_size=8), dl.predict(net, data.x)))
    alone = peak_bytes(lambda: train(net, data[:8], epochs=1, batch_size=8))
    assert peak_bytes(lambda: train(net, data[:8], data, epochs=1, batch_size=8)) < 1.2 * alone
    sixteen = peak_bytes(lambda: dl.predict(net, data.x[:16]))  # which hold 2**20 numbers
    assert peak_bytes(lambda: (dl.predict(net, data.x), dl.evaluate(net, data))) < 1.2 * sixteen


class TwoHeads(dl.Layer):
    def forward(self, x):
        return (x, x.sum(axis=1)), None

    def backward(self, dy, cache):
        return dy[0] + dy[1][:, None]


def both_errors(outputs, target):
    (first, dfirst), (second, dsecond) = dl.mse_loss(outputs[0], 0 * outputs[0]), dl.mse_loss(outputs[1], target)
    return first + second, (dfirst, dsecond)


def test_an_output_that_is_a_tuple(device):
    net, data = dl.Sequential(dl.Affine(2, 3), TwoHeads()), Dataset(normal(7, 2), np.arange(7))
    expected = net(data.x)
    assert set(dl.gradcheck(both_errors, expected, data.y).errors) == {"input 0", "input 1"}
    for found, wanted in zip(dl.predict(net.to(device), data, batch_size=3), expected, strict=True):
        close(found, wanted)
    options = {"loss": both_errors, "metric": lambda outputs, y: outputs[1] @ y, "batch_size": 5}
    score = dl.evaluate(net, data, **options)
    close([score.loss, score.metric], [both_errors(expected, data.y)[0], expected[1] @ data.y])
    close(train(net, data, epochs=1, lr=0, **options)[0].metric, score.metric)
    with pytest.raises(TypeError, match="pass your own loss"):
        dl.evaluate(net, data)
