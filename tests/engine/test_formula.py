"""Formulas against NumPy, on both devices, and the checks on code that only claims to be one."""

import copy
import functools
import threading

import numpy as np
import pytest
from helpers import SiLU, both_passes, calls, close, in_a_job, marked, normal, ran_plain, same_state, small_data
from scipy import special

import minidl as dl

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TINY, HUGE = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)
EDGES = np.array([0, TINY, 1e-20, 1e-7, 0.5, 1, 2, 9.2, 17, 87.3, 88.72, 88.73, 104, 1e20, HUGE, np.inf], np.float32)
EDGES = np.concatenate([EDGES, -EDGES, [np.nan]], dtype=np.float32)


def compiled_passes(layer, x, dy=None, device="cpu"):
    results = []
    assert not ran_plain(calls(lambda: results.extend(both_passes(dl.compile(layer), x, dy, device))))
    return results


def flushed(x):
    return np.where(np.abs(x) < TINY, 0 * x, x)


FUNCTIONS = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sqrt", "abs", "sign")},
    "erfc": special.erfc,
    "cube": lambda x: x**3,
    "root": lambda x: x**0.5,
    "inverse": lambda x: x**-1,
    "power": lambda x: x**2.5,
    "exponent": lambda x: 2**x,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_is_within_a_few_units_in_the_last_place(name, device, kernels):
    every_size = np.exp(np.linspace(-87, 88.7, 5000))
    x = np.concatenate(
        [EDGES, every_size, -every_size, np.linspace(-12, 12, 5001), np.linspace(-90, 90, 999)], dtype="f"
    )
    f = FUNCTIONS[name]
    found, exact = compiled_passes(marked(lambda self, x: f(x)), x[None], device=device)[0][0], f(x.astype(float))
    expected = flushed(exact.astype(np.float32))
    np.testing.assert_allclose(found, expected, rtol=5 * 2.0**-23, atol=TINY)
    assert (np.signbit(found) == np.signbit(expected))[(x == 0) & (expected == 0) & (name != "root")].all()


def random_expression(random, names, depth):
    """Of operations that are exact, so that nothing can magnify a difference in rounding."""
    if depth == 0:
        return str(random.choice(names))
    a, b, c = (random_expression(random, names, int(random.integers(depth))) for _ in range(3))
    number = random.choice([0, 1, -2, 0.3, 1e30])
    test = f"({a} {random.choice(['<', '<=', '>', '>=', '==', '!='])} {b})"
    forms = [f"({a} {sign} {other})" for sign in "+-*/" for other in (b, number)]
    forms += [f"np.{name}({a})" for name in ("abs", "sqrt", "sign", "negative", "square")]
    forms += [f"np.where({test}, {c}, {number})", f"np.where(~{test} | ({c} > 1) & ({b} < 2), {a}, {c})"]
    forms += [f"(np.maximum({a}, {b}) + 0)", f"(np.minimum({a}, {number}) + 0)", f"({a}.clip(-1, 2) + 0)"]
    forms += [f"({c} * {test})", f"(({test} + ({c} < 0)) * {a})", f"{test}.astype(np.float32)"]
    return str(random.choice(forms))


@pytest.mark.seeds
@pytest.mark.parametrize("_", range(3))
def test_a_random_formula_has_numpys_values(_, case, random, device, kernels):
    texts = random_expression(random, ["x"], 5), random_expression(random, ["x", "dy"], 5)
    f, g = eval(f"lambda x: {texts[0]}"), eval(f"lambda x, dy: {texts[1]}")
    ordinary = EDGES[(EDGES == 0) | ~(np.abs(EDGES) < 1e-9)]
    x, dy = np.meshgrid(*[np.concatenate([ordinary, random.standard_normal(20, np.float32)])] * 2)
    layer = marked(lambda self, x: f(x), lambda self, dy, x: g(x, dy))
    for found, function, text in zip(compiled_passes(layer, x, dy, device), (lambda x, dy: f(x), g), texts):
        expected, normal_throughout = function(x, dy), never_underflows(function, x, dy)
        assert normal_throughout.mean() > 0.5
        np.testing.assert_array_equal(found[normal_throughout], expected[normal_throughout], err_msg=text)


def never_underflows(function, *arrays):
    """For each element. Kernels take a subnormal number for 0."""

    def fine(*values):
        try:
            with np.errstate(under="raise"):
                return function(*np.array(values, np.float32)[:, None]) is not None
        except FloatingPointError:
            return False

    return np.vectorize(fine)(*arrays)


def written_in_place(self, x):
    y = x.copy()
    y[x < 0] = 0
    y *= 2
    return y


@pytest.mark.parametrize(
    "forward", [written_in_place, lambda self, x: x, lambda self, x: np.ones_like(x), lambda self, x: np.clip(x, 0, 6)]
)
def test_other_ways_to_write_one(forward, kernels):
    net, x = dl.Sequential(dl.Affine(9, 9), marked(forward), dl.Dropout(0), marked(forward)), 5 * normal(3, 9)
    for found, expected in zip(compiled_passes(net, x), both_passes(net, x)):
        close(found, expected)


def test_it_may_hold_functions_modules_and_layers(kernels):
    layer = marked(lambda self, x: self.f(self.xp.exp(self.inner.forward(x)[0])), f=lambda x: 2 * x, xp=np)
    layer.inner, x = dl.Sigmoid(), normal(2, 3)
    close(compiled_passes(layer, x)[0], 2 * np.exp(special.expit(x)))
    assert dl.compile(dl.Sequential(layer)).summary((3,)).splitlines()[1].endswith("engine")


def counts(self, x):
    self.calls += 1
    return x * self.calls


def remembers(self, x):
    self.seen.append(0)
    return x * len(self.seen)


def survives(self, x):
    try:
        return x * x.size
    except Exception:
        return x


NO_FORMULAS = {
    r"it uses .mean": lambda self, x: x - x.mean(),
    "it calls sum": lambda self, x: x / np.sum(x),
    "it looks at a shape": lambda self, x: x / x.shape[1],
    "takes its length": lambda self, x: x / len(x),
    "it indexes": lambda self, x: x[:, ::-1],
    "it computes with a ndarray": lambda self, x: x * np.arange(5, dtype=np.float32),
    "it calls sin": lambda self, x: np.sin(x),
    "it draws random numbers": lambda self, x: x * dl.rng().random(),
    "it changes self": counts,
    "it uses self.seen": remembers,
    "it uses self.params": lambda self, x: x * self.params["t"],
    "it uses .size": survives,
    "it converts": lambda self, x: np.asarray(x) * 2,
    "float64": lambda self, x: (x * np.float64(0.1)).astype(np.float32),
    "something else with real arrays": lambda self, x: x * (2 if isinstance(x, np.ndarray) else 3),
    "over 1000 steps": lambda self, x: functools.reduce(lambda y, _: abs(y), range(1500), x),
}


@pytest.mark.parametrize("reason", NO_FORMULAS)
def test_code_that_is_no_formula_runs_as_written_and_the_summary_says_why(reason, kernels):
    results, x = [], normal(4, 5)
    for prepare in copy.copy, dl.compile:
        dl.seed(0)
        net = prepare(dl.Sequential(dl.Affine(5, 5), marked(NO_FORMULAS[reason], calls=0, seen=[], params={"t": 2})))
        results.append([*both_passes(net, x), *both_passes(net, x), dl.rng().random(1)])
    for expected, found in zip(*results):
        close(found, expected)
    assert reason in net.summary((5,)).splitlines()[2].partition("plain: no formula, since ")[2]


def test_a_branch_on_a_value_is_no_formula(kernels):
    layer = marked(lambda self, x: x if x > 0 else -x)
    net = dl.compile(dl.Sequential(dl.Scale(1), layer))
    assert net(np.float32([[-2]])) == 2 and "it branches" in net.summary((1,))


def test_the_flag_counts_only_on_the_class_that_sets_it(kernels):
    class Centred(SiLU):
        def forward(self, x):
            return super().forward(x - x.mean())

    net, x = dl.Sequential(SiLU(), Centred()), normal(3, 4)
    close(dl.compile(net)(x), net(x))
    assert dl.compile(net).summary((4,)).count("plain: it is your own class, which does not set elementwise") == 1


def test_a_new_number_compiles_nothing_and_backward_keeps_the_old_one(kernels, monkeypatch):
    layer, x = dl.LeakyReLU(0.5), -np.ones((1, 3), np.float32)
    y, cache = (fast := dl.compile(layer)).forward(x)
    fast.backward(y, cache)
    monkeypatch.setattr("minidl.engine.cpu.kernels.sweeps._kernel", None)
    layer.slope = 0.25
    assert fast(x).tolist() == [[-0.25] * 3] and fast.backward(-x, cache).tolist() == [[0.5] * 3]


def test_no_stale_kernel_runs_after_a_change(kernels):
    layer = marked(lambda self, x: np.sin(x) if self.how == "sin" else getattr(np, self.how)(x), how="exp")
    net, x = dl.Sequential(dl.Affine(3, 3), layer), normal(2, 3)
    fast = dl.compile(net)
    for layer.how in "exp", "tanh", "sin", "abs":
        close(fast(x), net(x))
    type(layer).forward = lambda self, x: (x * x, x)
    close(fast(x), net(x))
    layer.forward = lambda x: (x + 1, x)
    close(fast(x), net(x))


def penalised(self, dy, x):
    return dy * (np.cos(x) if self.odd else x) + self.penalty * ((x > 3) & (x < 6)).astype(x.dtype)


@pytest.mark.parametrize("change", [{"odd": True}, {"penalty": 0.5}, {"penalty": np.ones((9, 1, 1), np.float32)}])
def test_a_backward_that_changes_after_it_was_fused(change, kernels):
    layer = marked(lambda self, x: x * x, penalised, odd=False, penalty=0)
    net, x = dl.Sequential(dl.Conv(9, 9, 3), layer, dl.MaxPool(2)), 5 * normal(2, 9, 6, 6)
    both_passes(fast := dl.compile(net), x)
    assert fast.summary(x.shape[1:]).count("fused") == 2
    y, cache = fast.forward(x)
    vars(layer).update(change)
    with pytest.raises(ValueError, match="has changed since its forward"):
        fast.backward(y, cache)
    close(both_passes(fast, x)[1], both_passes(net, x)[1])


def test_a_slope_that_is_an_array(kernels):
    net, x = dl.Sequential(dl.Affine(4, 4), dl.LeakyReLU()), normal(3, 4)
    fast = dl.compile(net)
    for net[1].slope in np.array(0.1, np.float32), np.float32([0.1, 0.2, 0.3, 0.4]):
        for _ in range(2):
            close(fast(x), net(x))
            net[1].slope *= 5


def test_it_sees_its_own_object_and_may_change_its_cache(kernels):
    class Looked(dl.Layer):
        elementwise = True

        def forward(self, x):
            return (y := np.tanh(x) * gains.get(self, 1)), {"y": y}

        def backward(self, dy, cache):
            cache["y"] = 1 - cache["y"] ** 2
            return dy * cache["y"]

    gains, x = {(layer := Looked()): 0.5}, normal(3, 4)
    for found, expected in zip(compiled_passes(layer, x), both_passes(layer, x)):
        close(found, expected)


def test_a_trace_leaves_another_threads_draws_alone(kernels):
    def forward(self, x):
        (other := threading.Thread(target=lambda: draws.append(dl.rng().random()))).start()
        other.join()
        return x + 1

    draws = []
    compiled_passes(marked(forward), normal(3, 4))
    assert len(set(draws)) == len(draws) > 1


class Lion(dl.Optimizer):
    elementwise = True

    def __init__(self, params, lr):
        super().__init__(params, lr, slots=("average",))

    def update(self, lr, decay, value, grad, average):
        value -= lr * np.sign(0.9 * average + 0.1 * grad)
        average[...] = 0.99 * average + 0.01 * grad


class Normed(Lion):
    elementwise = True

    def update(self, lr, decay, value, grad, average):
        value -= lr * grad / np.linalg.norm(grad)


@pytest.mark.parametrize("kind", [Lion, Normed])
def test_a_users_optimizer(kind, device, kernels, any_size):
    states = []
    for step in kind.step, dl.engine.step:
        optimizer = kind([parameter := dl.Parameter(dl.to_device(normal(70, 9), device))], 0.1)
        for seed in range(3):
            parameter.grad += dl.compile(dl.ReLU())(dl.to_device(normal(70, 9, seed=seed), device))
            entered = calls(functools.partial(in_a_job, functools.partial(step, optimizer)))
        states.append(optimizer.state_dict() | {0: dl.to_numpy(parameter.value)})
    assert same_state(*states) and not parameter.grad.any()
    assert any(file.endswith("/updates.py") and name == "update" for file, name in entered) == (kind is Lion)


def test_tied_values_are_updated_in_turn(any_size):
    results = []
    for step in dl.AdamW.step, dl.engine.step:
        a, b = dl.Parameter(normal(256, 256)), dl.Parameter(normal(256, 256))
        b.value, a.grad[...], b.grad[...] = a.value, 1, -2
        entered = calls(functools.partial(in_a_job, functools.partial(step, dl.AdamW([a, b], 0.1))))
        results.append(a.value)
    assert np.array_equal(*results) and ("optim.py", "Optimizer.step") in entered


def test_a_users_activation_and_optimizer_train_as_plain_ones_do(kernels, any_size):
    states = []
    for compile in False, True:
        dl.seed(0)
        net = dl.Sequential(dl.Conv(1, 8, 3), SiLU(), dl.MaxPool(2), dl.Flatten(), dl.Affine(72, 3))
        dl.fit(net, Lion(net.parameters(), 1e-3), small_data(), epochs=2, compile=compile, progress=False)
        states.append(net.state_dict())
    for name, expected in states[0].items():
        close(states[1][name], expected)
