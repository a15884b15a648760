import functools
import multiprocessing
import os
import signal
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import CONVS, both_passes, in_a_job, normal

import minidl as dl
from minidl.engine import cores

pytest.importorskip("numba")
from minidl.engine.cpu.runtime import team

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")


@pytest.fixture
def many_threads(monkeypatch, kernels):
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
    monkeypatch.setattr(cores, "quota", lambda: 99)
    monkeypatch.setattr(cores, "performance_cores", lambda: 99)
    for asked, expected in ("1", 1), ("10,2", 10), ("64", 12), ("", 8), ("0", 8):
        monkeypatch.setenv("OMP_NUM_THREADS", asked)
        assert cores.thread_count() == expected


V2, V1 = "sys/fs/cgroup", "sys/fs/cgroup/cpu,cpuacct"


@pytest.mark.parametrize(
    "groups, files, expected",
    [
        ("0::/", {f"{V2}/cpu.max": "200000 100000"}, 2),
        ("0::/", {f"{V2}/cpu.max": "max 100000"}, 8),
        ("0::/", {f"{V2}/cpu.max": "50000 100000"}, 1),
        ("0::/pod/app", {f"{V2}/pod/cpu.max": "350000 100000", f"{V2}/pod/app/cpu.max": "max 100000"}, 3),
        ("3:cpuset:/a\n2:cpu,cpuacct:/a", {f"{V1}/cpu.cfs_quota_us": "400", f"{V1}/cpu.cfs_period_us": "100"}, 4),
        ("2:cpu,cpuacct:/", {f"{V1}/cpu.cfs_quota_us": "-1", f"{V1}/cpu.cfs_period_us": "100"}, 8),
        ("", {}, 8),
    ],
)
def test_a_containers_quota(groups, files, expected, tmp_path, monkeypatch):
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text and f"{text}\n")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(cores, "usable_cores", lambda: range(64))
    monkeypatch.setattr(cores, "performance_cores", lambda: 64)
    monkeypatch.setattr(cores, "quota", functools.partial(cores.quota, tmp_path))
    assert cores.thread_count() == expected


@pytest.mark.parametrize("answer, expected", [(4, 4), (None, 8)])
def test_apples_performance_cores(answer, expected, monkeypatch):
    def sysctlbyname(name, value, size, new, new_size):
        if answer and name == b"hw.perflevel0.physicalcpu" and size.contents.value == 4:
            value.contents.value = answer

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(cores, "usable_cores", lambda: range(10))
    monkeypatch.setattr(cores, "quota", lambda: 99)
    monkeypatch.setattr(cores.platform, "system", lambda: "Darwin")
    monkeypatch.setattr(cores.ctypes, "CDLL", lambda name: types.SimpleNamespace(sysctlbyname=sysctlbyname))
    assert cores.thread_count() == expected


def test_no_subnormal_number_builds_up_and_the_callers_setting_stays(many_threads, any_size):
    layer, tiny = dl.Affine(300, 300), np.finfo(np.float32).tiny
    assert not dl.compile(dl.Affine(300, 300, bias=False))(np.full((300, 300), tiny / 4, np.float32)).any()
    optimizer, layer.weight.grad[...] = dl.Adam(layer.parameters()), 100 * tiny
    for _ in range(50):
        in_a_job(lambda: dl.engine.step(optimizer))
    assert not optimizer.state_dict()["0.total"].any() and (np.full(100, tiny) / 4 > 0).all()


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
