import functools

import numpy as np
import pytest
from helpers import close, normal
from scipy import special

import minidl as dl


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
