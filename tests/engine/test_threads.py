import multiprocessing
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import CONVS, both_passes, normal
from threadpoolctl import threadpool_info, threadpool_limits

import minidl as dl
from minidl.engine.tuned import blas, threads


@pytest.fixture
def many_threads(monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 5)


@pytest.mark.parametrize("conv", CONVS)
def test_the_thread_count_changes_no_bit(conv, monkeypatch):
    results = []
    for count in 1, 2, 5:
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        dl.seed(0)
        net = dl.compile(dl.Sequential(dl.BatchNorm(1), dl.models.mnist_cnn(conv)))
        results.append([*both_passes(net, normal(64, 1, 28, 28)), *(p.grad for p in net.parameters())])
    assert all(np.array_equal(a, b) for other in results[1:] for a, b in zip(results[0], other))


def test_results_are_collected_in_order(many_threads):
    seen = []
    threads.each(lambda i: time.sleep(0.001 * (i % 3)) or -i, range(30), lambda *pair: seen.append(pair))
    assert seen == [(i, -i) for i in range(30)]


def test_few_results_wait_behind_a_slow_item(many_threads):
    def work(i):
        if i == 0:
            time.sleep(0.05)
            return len(started)
        started.append(i)

    started, results = [], []
    threads.each(work, range(100), lambda _, result: results.append(result))
    assert results[0] < 10 and len(results) == 100


def test_an_error_while_collecting_reaches_the_caller(many_threads):
    with pytest.raises(ZeroDivisionError):
        threads.each(abs, range(50), lambda i, _: 1 / (i - 20))


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_an_error_reaches_the_caller_and_the_pool_lives_on(error, many_threads):
    def work(i):
        if i == 7:
            raise error
        busy.add(i)
        time.sleep(0.005)
        busy.remove(i)

    busy = set()
    with pytest.raises(error):
        threads.each(work, range(20), lambda *_: None)
    assert not busy
    seen = []
    threads.each(seen.append, range(20))
    assert sorted(seen) == list(range(20))


def test_omp_num_threads(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(12), raising=False)
    for asked, expected in ("1", 1), ("10,2", 10), ("64", 12), ("", 8), ("0", 8):
        monkeypatch.setenv("OMP_NUM_THREADS", asked)
        assert threads.thread_count() == expected


def test_concurrent_calls_agree_and_leave_settings_alone():
    net, batches = dl.compile(dl.models.mnist_cnn()), [normal(40, 1, 28, 28, seed=i) for i in range(8)]
    before = threadpool_info(), np.geterr(), np.getbufsize()
    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(y, net(x)) for x, y in zip(batches, pool.map(net, batches)))
    assert (threadpool_info()[: len(before[0])], np.geterr(), np.getbufsize()) == before
    with threadpool_limits(3):
        net(batches[0])
        assert {library["num_threads"] for library in threadpool_info()} == {3}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_starts_its_own_threads(many_threads):
    net, x = dl.compile(dl.models.mnist_cnn()), normal(64, 1, 28, 28)
    expected = net(x)

    def child():
        assert np.array_equal(net(x), expected) and threads._pool.helpers > 0

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def threads_used():
    """How many threads share out work for this one, and BLAS's thread counts meanwhile."""
    return threads.sharing_cores(lambda: (threads._threads.get(), [b.get_num_threads() for b in blas._libraries()]))


def test_any_thread_can_limit_blas_after_another_has(many_threads):
    with ThreadPoolExecutor(1) as other:
        for used, counts in threads_used(), other.submit(threads_used).result(), threads_used():
            assert used == 5 and set(counts) <= {1}


def test_our_threads_never_run_beside_those_of_blas(many_threads):
    with threadpool_limits(2), ThreadPoolExecutor(1) as other:  # from threadpoolctl 3.8, no other thread can change it
        used, counts = other.submit(threads_used).result()
    assert used == (5 if set(counts) <= {1} else 1)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forking_while_another_thread_predicts():
    net, x = dl.compile(dl.models.mnist_cnn()), normal(300, 1, 28, 28)
    expected, before = dl.predict(net, x), threadpool_info()

    def child():
        assert threadpool_info() == before and np.array_equal(dl.predict(net, x), expected)

    with ThreadPoolExecutor(1) as other:
        for _ in range(5):
            other.submit(dl.predict, net, x)
            process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
            process.start()
            process.join(60)
            assert process.exitcode == 0
