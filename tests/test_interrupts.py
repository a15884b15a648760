"""A Ctrl-C, wherever it strikes, leaves no mode, lock or setting behind."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import normal, small_data, small_net

import minidl as dl
from minidl.engine.policy import in_large_job, is_off

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="no timer signals")

DATA = small_data(16)


def in_a_block(net, x, path):
    with dl.eval_mode(), dl.engine.switched_off():
        x * x  # Python looks for a signal only after this, on the way out of the block


CALLS = {
    "call": lambda net, x, path: net(x),
    "compiled": lambda net, x, path: dl.compile(net)(x),
    "plain": lambda net, x, path: dl.predict(net, x, compile=False),
    "block": in_a_block,
    "frozen": lambda net, x, path: dl.Frozen(net).forward(x),
    "evaluate": lambda net, x, path: dl.evaluate(net, DATA, batch_size=8),
    "load": lambda net, x, path: dl.load(path),
    "gradcheck": lambda net, x, path: dl.gradcheck(dl.Tanh(), x[:1]),
    "fit": lambda net, x, path: dl.fit(
        net, dl.Adam(net.parameters()), DATA, epochs=1, checkpoint=path.with_name("run"), progress=False
    ),
}


@pytest.fixture
def alarm():
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    yield lambda seconds: signal.setitimer(signal.ITIMER_REAL, seconds)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


def settings():
    return dl.is_training(), is_off(), in_large_job.get(), dl.engine.in_fit_step.get(), np.geterr()


@pytest.mark.filterwarnings(
    "ignore::pytest.PytestUnraisableExceptionWarning"
)  # Python drops one that strikes in __del__
@pytest.mark.parametrize("name", CALLS)
def test_nothing_is_left_behind(name, alarm, tmp_path):
    net, x, kept = small_net(), normal(64, 1, 8, 8), []
    dl.save(net, tmp_path / "net")
    CALLS[name](net, x, tmp_path / "net")
    before = settings()
    for delay in np.random.default_rng(0).uniform(1e-5, 2e-3, 400):
        try:
            alarm(delay)
            deadline = time.monotonic() + 0.05
            while time.monotonic() < deadline:
                CALLS[name](net, x, tmp_path / "net")
            alarm(0)
        except KeyboardInterrupt as error:
            kept.append(error)  # as a notebook keeps it, with all its frames
        assert settings() == before
    assert len(kept) > 200
    assert ThreadPoolExecutor(1).submit(dl.compile(dl.Affine(8, 2)), x[:, 0, 0]).result(timeout=20).any()
