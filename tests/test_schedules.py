import pickle

import pytest
from helpers import small_net

import minidl as dl


def test_cosine_schedule():
    rate = dl.cosine_schedule(2, steps=12, warmup=2)
    assert [rate(step) for step in (0, 1, 2, 7, 12, 99)] == pytest.approx([1, 2, 2, 1, 0, 0])


def test_an_optimizer_with_a_schedule_can_be_pickled():
    optimizer = dl.SGD(small_net().parameters(), dl.cosine_schedule(0.1, steps=10))
    assert pickle.loads(pickle.dumps(optimizer)).lr(5) == pytest.approx(0.05)
