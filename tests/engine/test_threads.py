import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import CONVS, both_passes, normal

import minidl as dl
from minidl.engine import cores

pytest.importorskip("numba")
from minidl.engine.native import team

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")


@pytest.fixture
def many_threads(monkeypatch):
    monkeypatch.setattr(team, "current", team.Team(5))


@pytest.mark.parametrize("conv", CONVS)
@pytest.mark.parametrize("samples", [1, 64])
def test_the_thread_count_changes_no_bit(conv, samples, monkeypatch):
    results = []
    for count in 1, 2, 5:
        monkeypatch.setattr(team, "current", team.Team(count))
        dl.seed(0)
        net = dl.compile(dl.Sequential(dl.BatchNorm(1), dl.models.mnist_cnn(conv)))
        results.append([*both_passes(net, normal(samples, 1, 28, 28)), *(p.grad for p in net.parameters())])
    assert not team.current.unstarted
    assert all(np.array_equal(a, b) for other in results[1:] for a, b in zip(results[0], other))


def test_omp_num_threads(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(12), raising=False)
    for asked, expected in ("1", 1), ("10,2", 10), ("64", 12), ("", 8), ("0", 8):
        monkeypatch.setenv("OMP_NUM_THREADS", asked)
        assert cores.thread_count() == expected


def test_calls_from_several_threads_agree(many_threads):
    net, batches = dl.compile(dl.models.mnist_cnn()), [normal(40, 1, 28, 28, seed=i) for i in range(32)]
    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(y, net(x)) for x, y in zip(batches, pool.map(net, batches)))


@forks
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forking_while_another_thread_predicts(many_threads):
    net, x = dl.compile(dl.models.mnist_cnn()), normal(400, 1, 28, 28)
    expected, parents = dl.predict(net, x), team.current

    def child():
        assert np.array_equal(dl.predict(net, x), expected) and team.current is not parents

    with ThreadPoolExecutor(1) as other:
        for _ in range(5):
            other.submit(dl.predict, net, x)
            process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
            process.start()
            process.join(60)
            assert process.exitcode == 0


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="no timer signals")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_ctrl_c_while_recording_or_running_spoils_nothing(many_threads):
    net, x = dl.compile(dl.models.mnist_cnn(dl.Conv)), normal(60, 1, 28, 28)
    expected, before, caught = net(x), signal.signal(signal.SIGALRM, signal.default_int_handler), 0
    for delay in np.random.default_rng(0).uniform(1e-5, 4e-3, 200):
        try:
            signal.setitimer(signal.ITIMER_REAL, delay)
            for _ in range(100):
                net(x[: 40 + caught % 20])
        except KeyboardInterrupt:
            caught += 1
    signal.signal(signal.SIGALRM, before)
    assert caught > 150 and not team.current.board[team.TAKEN] and np.array_equal(net(x), expected)
    np.testing.assert_allclose(net(x[:45]), expected[:45], atol=1e-6)
