import dataclasses

import numpy as np
import pytest
from helpers import CONVS, normal, same_state, small_net

import minidl as dl


class Scale(dl.Layer):
    def __init__(self, features=4):
        self.gain = dl.Parameter(np.ones(features, np.float32))

    def forward(self, x):
        return x * self.gain.value, x

    def backward(self, dy, x):
        self.gain.grad += (dy * x).sum(axis=0)
        return dy * self.gain.value


class WrongSign(Scale):
    def backward(self, dy, x):
        return -super().backward(dy, x)


class Averages(Scale):
    def backward(self, dy, x):
        self.gain.grad += (dy * x).mean(axis=0)
        return dy * self.gain.value


class ForgetsTheGain(Scale):
    def backward(self, dy, x):
        super().backward(dy, x)
        return dy


class OneBadElement(Scale):
    def backward(self, dy, x):
        dx = super().backward(dy, x)
        dx[2, 1] += 0.1
        return dx


class ForgetsTheGradient(Scale):
    def backward(self, dy, x):
        return dy * self.gain.value


class WrongShape(Scale):
    def backward(self, dy, x):
        return super().backward(dy, x)[:1]


class ReturnsNothing(Scale):
    def backward(self, dy, x):
        super().backward(dy, x)


class Overwrites(Scale):
    def backward(self, dy, x):
        self.gain.grad = (dy * x).sum(axis=0)
        return dy * self.gain.value


class WritesX(Scale):
    def forward(self, x):
        cache = x.copy()
        x *= self.gain.value
        return x, cache


class WritesDy(Scale):
    def backward(self, dy, x):
        self.gain.grad += (dy * x).sum(axis=0)
        dy *= self.gain.value
        return dy


class WritesCache(Scale):
    def forward(self, x):
        return x * self.gain.value, [x.copy()]

    def backward(self, dy, cache):
        cache[0] *= dy
        self.gain.grad += cache[0].sum(axis=0)
        return dy * self.gain.value


class KeepsX(Scale):
    def forward(self, x):
        self.x = x
        return x * self.gain.value, None

    def backward(self, dy, cache):
        return super().backward(dy, self.x)


class KeepsShape(Scale):
    def forward(self, x):
        self.samples = len(x)
        return super().forward(x)

    def backward(self, dy, x):
        return super().backward(dy, x) * (self.samples / len(x))


class KeepsShapeToReshape(KeepsShape):
    def backward(self, dy, x):
        return Scale.backward(self, dy, x).reshape(self.samples, 4)


class BadShortcut(Scale):
    def backward_params(self, dy, x):
        self.gain.grad += dy.sum(axis=0)


class OwnRandomness(Scale):
    def forward(self, x):
        return x * float(np.random.default_rng().random()), x


class SinglePrecision(Scale):
    def forward(self, x):
        return super().forward(x)[0].astype(np.float32), x


FAULTS = {
    WrongSign: r"input \(dx\) is wrong. At \[\d, \d\], backward gives .* finite differences give .* wrong sign",
    Averages: r"gradient of gain is wrong.*constant factor: 0.33333 \(1/3\)",
    ForgetsTheGain: r"input \(dx\) is wrong.*\d\.$",
    OneBadElement: r"At \[2, 1\]",
    ForgetsTheGradient: "gain is wrong.*zero everywhere",
    WrongShape: r"dx has shape \(1, 4\), but the input has shape \(3, 4\)",
    ReturnsNothing: "must return dx",
    Overwrites: r"overwrites gain.grad: add to it, with \+=",
    WritesX: "forward writes into x",
    WritesDy: "backward writes into dy",
    WritesCache: "backward writes into its cache",
    KeepsX: "keeps self.x",
    KeepsShape: "not from self",
    KeepsShapeToReshape: "not from self",
    BadShortcut: "backward_params and backward disagree on the gradient of gain",
    OwnRandomness: r"minidl.rng\(\)",
    SinglePrecision: "turned float64 into float32",
}


@pytest.mark.parametrize("faulty", FAULTS)
def test_planted_faults(faulty, device):
    x = dl.to_device(normal(3, 4), device)
    with pytest.raises(dl.GradientError, match=f"^{faulty.__name__}: .*{FAULTS[faulty]}"):
        dl.gradcheck(faulty().to(device), x)
    net = dl.Sequential(dl.Affine(4, 4), dl.Residual(dl.Sequential(dl.Tanh(), faulty())), dl.Affine(4, 2))
    with pytest.raises(AssertionError, match=f"^layer 1.body.1, {faulty.__name__}: .*{FAULTS[faulty]}"):
        dl.gradcheck(net.to(device), x)


def test_one_bad_element_among_many():
    with pytest.raises(dl.GradientError, match=r"At \[2, 1\]"):
        dl.gradcheck(OneBadElement(1000), normal(50, 1000))


@pytest.mark.parametrize("scale, offset", [(1e-6, 0), (1e6, 0), (1, 1e4)])
def test_a_small_fault_is_found_at_any_scale(scale, offset):
    class Slightly(Scale):
        def backward(self, dy, x):
            return super().backward(dy, x) * 1.001

    assert dl.gradcheck(Scale(), scale * normal(3, 4) + offset).errors
    with pytest.raises(dl.GradientError, match=r"constant factor: 1\.001"):
        dl.gradcheck(Slightly(), scale * normal(3, 4) + offset)


@pytest.mark.parametrize("conv", CONVS)
def test_the_whole_network_on_real_digits(conv, mnist):
    report = dl.gradcheck(dl.models.mnist_cnn(conv), mnist[1].x[:4])
    assert len(report.errors) == 9
    assert "9.bias" in str(report)


def test_no_false_alarms(mnist):
    for seed in range(6):
        dl.seed(seed)
        x = mnist[1].x[seed * 5 : seed * 5 + 5, :, 4:12, 6:14] * (seed > 0)
        assert dl.gradcheck(small_net(), x).errors
    assert dl.gradcheck(dl.models.spectral_cnn(), mnist[1].x[:2]).errors


def test_nothing_is_disturbed():
    net, x = small_net(), normal(3, 1, 8, 8)
    net[0].bias.grad += 5
    state, generator = net.state_dict(), dl.rng().bit_generator.state
    dl.gradcheck(net, x)
    assert same_state(net.state_dict(), state)
    assert dl.rng().bit_generator.state == generator
    assert net[0].bias.grad.tolist() == [5] * 4
    assert np.array_equal(x, normal(3, 1, 8, 8))


def test_losses(device):
    y, labels = dl.to_device(normal(4, 3), device), np.array([0, 2, 1, 1])
    assert dl.gradcheck(dl.softmax_loss, y, labels).errors
    assert dl.gradcheck(lambda y, t: dl.softmax_loss(y, t, label_smoothing=0.2), y, dl.softmax(normal(4, 3))).errors
    assert dl.gradcheck(dl.mse_loss, y, normal(4, 3, seed=1)).errors
    with pytest.raises(dl.GradientError, match="constant factor: 4 "):
        dl.gradcheck(lambda y, t: (dl.softmax_loss(y, t)[0], 4 * dl.softmax_loss(y, t)[1]), y, labels)


def test_a_forward_without_a_cache():
    class Bare(dl.Layer):
        def forward(self, x):
            return x

    with pytest.raises(TypeError, match=r"must return \(y, cache\)"):
        dl.gradcheck(Bare(), normal(2, 3))


class Lookup(dl.Layer):
    def __init__(self, add_at, returns_zeros):
        self.table, self.add_at, self.returns_zeros = dl.Parameter(normal(732, 2)), add_at, returns_zeros

    def forward(self, x):
        return self.table.value[x.astype(int)], x.astype(int)

    def backward(self, dy, ids):
        if self.add_at:
            np.add.at(self.table.grad, ids, dy)
        else:
            self.table.grad[ids] += dy
        return np.zeros(ids.shape) if self.returns_zeros else None


@pytest.mark.parametrize("returns_zeros", [False, True])
def test_a_lookup(returns_zeros):
    ids = np.array([[500, 500, 731]])
    assert list(dl.gradcheck(Lookup(True, returns_zeros), ids).errors) == ["table"]
    with pytest.raises(dl.GradientError, match=r"layer 0, Lookup.*add\.at"):
        dl.gradcheck(dl.Sequential(Lookup(False, returns_zeros), dl.Tanh()), ids)


def test_whole_numbers_that_are_only_numbers_still_have_their_gradient_checked():
    for layer in dl.Affine(2, 2), dl.ReLU():
        assert "the input" in dl.gradcheck(layer, np.array([[-1, -2]])).errors
    broken = dl.Affine(2, 2)
    broken.backward = lambda dy, cache: 0 * dy
    with pytest.raises(dl.GradientError, match="zero everywhere"):
        dl.gradcheck(broken, np.array([[1, 2]]))


@pytest.mark.parametrize("slots", [False, True])
def test_a_cache_of_any_type(slots):
    class Careless(dl.Layer):
        def forward(self, x):
            return x**2, dataclasses.make_dataclass("Cache", ["slope"], slots=slots)(2 * x)

        def backward(self, dy, cache):
            cache.slope *= dy
            return cache.slope

    with pytest.raises(dl.GradientError, match="writes into its cache"):
        dl.gradcheck(Careless(), normal(2, 3))


def test_a_weight_that_never_trains():
    layer = dl.Tanh()
    layer.W = np.ones(3)
    assert "0.W is an array and not a Parameter" in repr(dl.gradcheck(dl.Sequential(layer), normal(2, 3)))


class Pair(dl.Layer):
    def __init__(self, factor):
        self.factor = factor

    def forward(self, x):
        a, b, ids = x
        return (a * b[ids], a.sum(axis=1)), x

    def backward(self, dy, x):
        (a, b, ids), db = x, np.zeros_like(x[1])
        np.add.at(db, ids, dy[0] * a)
        return dy[0] * b[ids] + dy[1][:, None], self.factor * db, None


def test_several_inputs_and_outputs():
    x = normal(2, 3), normal(5, 3), np.array([4, 1])
    assert list(dl.gradcheck(Pair(1), x).errors) == ["input 0", "input 1"]
    with pytest.raises(dl.GradientError, match=r"input 1 is wrong.*factor: 2"):
        dl.gradcheck(Pair(2), x)


class Slipped(dl.Affine):
    def __init__(self, outputs, dweight):
        super().__init__(4, outputs, bias=False)
        self.dweight = dweight

    def backward(self, dy, cache):
        self.weight.grad += self.dweight(self, dy, cache[0])
        return dy @ cache[1]


@pytest.mark.parametrize(
    "outputs, dweight, hint",
    [
        (4, lambda self, dy, x: x.T @ dy, "the transpose of the true gradient"),
        (3, lambda self, dy, x: x.T @ dy, "weight.grad is transposed"),
        (4, lambda self, dy, x: x.sum(axis=0), r"\* dy been left out"),
        (4, lambda self, dy, x: x @ self.weight, r"its \.value"),
        (4, lambda self, dy, x: self.weight.T, r"its \.value"),
        (4, lambda self, dy, x: 2 * self.weight, r"its \.value"),
    ],
)
def test_the_usual_slips_get_a_hint(outputs, dweight, hint):
    with pytest.raises((dl.GradientError, TypeError, AttributeError), match=hint):
        dl.gradcheck(Slipped(outputs, dweight), normal(5, 4))


def test_a_dropout_that_ignores_eval_mode_gets_a_note():
    class Always(dl.Layer):
        def forward(self, x):
            return x * (mask := dl.rng().random(x.shape) < 0.5), mask

        def backward(self, dy, mask):
            return dy * mask

    (note,) = dl.gradcheck(dl.Sequential(dl.Dropout(), Always()), normal(5, 4)).notes
    assert note.startswith("layer 1, Always is random in eval mode")
