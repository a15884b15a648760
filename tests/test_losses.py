import numpy as np
import pytest
from helpers import close, normal
from scipy import special

import minidl as dl


def test_extreme_logits(device):
    logits = dl.to_device(np.array([[1000, 1000], [-1000, -1000]], np.float32), device)
    loss, gradient = dl.softmax_loss(logits, [0, 1])
    assert isinstance(loss, type(logits)) and loss.shape == () and loss.dtype == gradient.dtype == np.float32
    close(loss, 0.693147)
    close(gradient, [[-0.25, 0.25], [0.25, -0.25]])
    close(dl.softmax_loss(dl.to_device(np.array([[0, -np.inf, 0]]), device), [2])[0], 0.693147)


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_softmax_loss_against_scipy(smoothing, device):
    logits, labels = normal(6, 4), np.array([0, 3, 1, 1, 2, 0])
    target = (1 - smoothing) * np.eye(4)[labels] + smoothing / 4
    for given in labels, labels.astype(np.uint8), labels.astype(float), np.eye(4)[labels]:
        arrays = dl.to_device(logits, device), dl.to_device(given, device)
        loss, gradient = dl.softmax_loss(*arrays, label_smoothing=smoothing)
        close(loss, -(target * special.log_softmax(logits, axis=1)).sum() / 6)
        close(gradient, (special.softmax(logits, axis=1) - target) / 6)
    close(dl.softmax(arrays[0]), special.softmax(logits, axis=1))


@pytest.mark.parametrize(
    "labels, message",
    [
        ([0, -1], "0 to 2, got -1"),
        ([0, 3], "0 to 2, got 3"),
        ([0, 1.5], "0 to 2, got 1.5"),
        ([0, np.nan], "got nan"),
        ([[2], [0]], r"got \(2, 1\)"),
        ([[1, 1, 0], [0, 0, 1]], "row 0"),
    ],
)
def test_bad_labels(labels, message, device):
    with pytest.raises(ValueError, match=message):
        dl.softmax_loss(dl.to_device(normal(2, 3), device), dl.to_device(np.array(labels), device))


@pytest.mark.parametrize("dtype", [np.float16, np.uint8])
def test_class_weights_of_a_narrow_type(dtype):
    logits, labels = np.zeros((2, 2, 256, 256), np.float32), np.ones((2, 256, 256), int)
    loss, gradient = dl.softmax_loss(logits, labels, weights=np.array([1, 2], dtype))
    close(loss, np.log(2))
    close(gradient[0, :, 0, 0], np.array([0.5, -0.5]) / labels.size)


def test_class_weights_by_hand():
    loss, gradient = dl.softmax_loss(np.zeros((3, 2)), [0, 1, 9], weights=[1, 3], ignore=9)
    close(loss, np.log(2))
    close(gradient, [[-1 / 8, 1 / 8], [3 / 8, -3 / 8], [0, 0]])
    assert dl.softmax_loss(np.ones((1, 2)), [9], ignore=9)[0] == 0
    assert dl.softmax_loss(np.ones((1, 2)), [0], weights=[0, 1], label_smoothing=0.1)[0] == 0


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: dl.mse_loss(normal(3, 1), normal(3)), r"y\[:, None\]"),
        (lambda: dl.sigmoid_loss(normal(3, 1), [[2], [0], [1]]), "from 0 to 1, got 2"),
        (lambda: dl.softmax_loss(normal(1, 3), [0], weights=[1, 1]), r"of shape \(3,\)"),
        (lambda: dl.softmax_loss(normal(2, 3), [0, 1], ignore=[0, 1]), "whole number"),
        (lambda: dl.softmax_loss(normal(2, 5, 3), np.zeros((2, 5))), "along axis 1"),
    ],
)
def test_wrong_targets(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
