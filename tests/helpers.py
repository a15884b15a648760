import cProfile
import importlib.util
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import minidl as dl

ROOT = Path(__file__).parents[1]
CONVS = [dl.Conv, dl.FFTConv, dl.AutoConv]
needs_numba = pytest.mark.skipif(not importlib.util.find_spec("numba"), reason="the engine needs Numba")


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def close(actual, expected, tolerance=1e-5):
    """Equal shapes, and equal values relative to the largest one."""
    actual, expected = dl.to_numpy(actual), np.asarray(dl.to_numpy(expected), float)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=0))


def both_passes(layer, x, dy=None, device="cpu"):
    """``(y, dx)`` on the host. ``dy`` defaults to ones."""
    y, cache = layer.to(device).forward(dl.to_device(x, device))
    dy = np.ones(y.shape, y.dtype) if dy is None else dy
    return dl.to_numpy(y), dl.to_numpy(layer.backward(dl.to_device(dy, device), cache))


def image(rows):
    return np.array(rows, np.float32)[None, None]


def same_state(a, b):
    return a.keys() == b.keys() and all(
        np.array_equal(a[name], b[name]) and a[name].dtype == b[name].dtype for name in a
    )


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def calls(function):
    """The ``(file, name)`` of each of minidl's functions that it enters."""
    profile, package = cProfile.Profile(subcalls=False, builtins=False), ROOT / "minidl"
    profile.runcall(function)
    codes = [entry.code for entry in profile.getstats() if not isinstance(entry.code, str)]  # a C function's is text
    named = [(Path(code.co_filename), code.co_qualname) for code in codes if not code.co_name.startswith("<")]
    return {(file.relative_to(package).as_posix(), name) for file, name in named if file.is_relative_to(package)}


def ran_plain(entered):
    """Whether those calls hold a plain layer's pass. An activation's own methods are also called to trace them."""
    return any(name.startswith("plain_node.") or name == "checked_forward" for _, name in entered)


def calls_made(function, kind="call"):
    """How many Python functions it calls; or built-in ones, for ``"c_call"``."""
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        function()
    finally:
        sys.setprofile(None)
    return events.count(kind)


def small_net():
    """Has buffers and draws random numbers, so a resumed run has something to get wrong."""
    return dl.Sequential(
        dl.AutoConv(1, 4, 3), dl.BatchNorm(4), dl.ReLU(), dl.MaxPool(2),
        dl.Flatten(), dl.Dropout(0.2), dl.Affine(36, 3),
    )  # fmt: skip


def small_data(samples=48):
    """Noise in which the class is the row that is bright."""
    x, y = normal(samples, 1, 8, 8), np.arange(samples) % 3
    x[np.arange(samples), 0, 1 + 2 * y] += 3
    return dl.data.Dataset(x, y, ["top", "middle", "bottom"])


def in_some_order(x, random):
    """The same values: with the channels first or last in memory, in Fortran's order, or spread out backwards."""
    order, xp = random.integers(4), dl.array_module(x)
    if order == 1 and x.ndim > 1:
        return xp.moveaxis(xp.moveaxis(x, 1, -1).copy(), -1, 1)
    return [x, x, x.T.copy().T, x[..., ::-1].repeat(2, -1)[..., ::-2]][order]


def with_oddities(x, random):
    """Whole numbers, which tie, and a NaN and some infinities."""
    x = x.round()
    x.flat[random.integers(x.size, size=3)] = np.nan, np.inf, -np.inf
    return x


def everything(net, x, dy):
    dl.seed(0)
    y, cache = net.forward(x)
    dx = net.backward(dy, cache)
    net.backward_params(dy, cache)
    return {"y": y, "dx": dx, "eval": net(x), **net.state_dict(), **dict(enumerate(p.grad for p in net.parameters()))}


def two(random, low, high):
    return tuple(random.integers(low, high + 1, 2).tolist())


def in_a_job(work):
    """As within ``fit``. With the ``any_size`` fixture, the engine then takes the loss and the update."""
    return dl.engine.as_one_job(dl.ReLU(), (1,), work, compile=True)


class SiLU(dl.Layer):
    """A student's own activation. It is not monotonic, so it cannot change places with a MaxPool."""

    elementwise = True

    def forward(self, x):
        s = 1 / (1 + dl.array_module(x).exp(-x))
        return x * s, (x, s)

    def backward(self, dy, cache):
        x, s = cache
        return dy * s * (1 + x * (1 - s))


def marked(forward, backward=lambda self, dy, cache: dy, **attributes):
    """An elementwise layer of a new class. ``forward(self, x)`` gives ``y``, and the cache is ``x``."""
    methods = {"forward": lambda self, x: (forward(self, x), x), "backward": backward}
    layer = type("Marked", (dl.Layer,), {"elementwise": True, **methods})()
    vars(layer).update(attributes)
    return layer
