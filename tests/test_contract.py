"""What every layer promises, plain or compiled."""

import copy
import pickle
import threading

import numpy as np
import pytest
from helpers import both_passes, close, normal, same_state, small_net

import minidl as dl
from minidl.storage.architecture import BUILT_IN

IMAGES, ROWS = (3, 4, 6, 7), (5, 4)


def signal_layers():
    first = dl.Pad([(2, 0)]), dl.Conv(4, 3, (3,)), dl.BatchNorm(3), dl.MaxPool((2,)), dl.Upsample(3)
    return *first, dl.ConvTranspose(3, 2, (2,), stride=2), dl.AvgPool((3,)), dl.GlobalAvgPool()


LAYERS = {
    "Conv": (lambda: dl.Conv(4, 2, (2, 3), stride=(1, 2), padding=1), IMAGES),
    "FFTConv": (lambda: dl.FFTConv(4, 2, 3, padding="same", dilation=2, groups=2), IMAGES),
    "AutoConv": (lambda: dl.AutoConv(4, 4, 3, groups=4, bias=False), IMAGES),
    "MaxPool": (lambda: dl.MaxPool(3, stride=2, padding=1), IMAGES),
    "AvgPool": (lambda: dl.AvgPool(2), IMAGES),
    "GlobalAvgPool": (dl.GlobalAvgPool, IMAGES),
    "Upsample": (lambda: dl.Upsample(2), IMAGES),
    "Affine": (lambda: dl.Affine(4, 3), ROWS),
    "ReLU": (dl.ReLU, IMAGES),
    "LeakyReLU": (lambda: dl.LeakyReLU(0.2), IMAGES),
    "Sigmoid": (dl.Sigmoid, IMAGES),
    "Tanh": (dl.Tanh, IMAGES),
    "Dropout": (lambda: dl.Dropout(0.25), IMAGES),
    "BatchNorm": (lambda: dl.BatchNorm(4), IMAGES),
    "Flatten": (dl.Flatten, IMAGES),
    "Reshape": (lambda: dl.Reshape(2, -1), IMAGES),
    "ToSpectrum": (dl.ToSpectrum, IMAGES),
    "SpectralPool": (lambda: dl.SpectralPool((3, 2)), IMAGES),
    "SpectralConv": (lambda: dl.SpectralConv(2, 3, (6, 7)), IMAGES),
    "Sequential": (lambda: dl.Sequential(dl.Affine(4, 3), dl.BatchNorm(3), dl.Tanh()), ROWS),
    "Residual": (lambda: dl.Residual(dl.Conv(4, 2, 3, padding=1), shortcut=dl.Conv(4, 2, 1)), IMAGES),
    "Sequential of images": (lambda: dl.Sequential(dl.Conv(4, 18, 3), dl.MaxPool((2, 1)), dl.ReLU()), IMAGES),
    "Pad": (lambda: dl.Pad([(2, 0), (1, 3)], "reflect"), IMAGES),
    "ConvTranspose": (lambda: dl.ConvTranspose(4, 6, (3, 2), stride=2, padding=1, output_padding=1, groups=2), IMAGES),
    "Concat": (lambda: dl.Concat(dl.Sequential(), dl.Conv(4, 2, 1), dl.GELU()), IMAGES),
    "LayerNorm": (lambda: dl.LayerNorm(4, axis=1, eps=1e-3), IMAGES),
    "GELU": (dl.GELU, IMAGES),
    "FromSpectrum": (lambda: dl.FromSpectrum((7, 12)), IMAGES),
    "Affine of sequences": (lambda: dl.Affine(7, 3), IMAGES),
    "Sequential with names": (lambda: dl.Sequential(dl.Tanh(), fc=dl.Affine(4, 3), bn=dl.BatchNorm(3, eps=0.1)), ROWS),
    "Sequential of signals": (lambda: dl.Sequential(*signal_layers()), (3, 4, 11)),
    "ResNetBlock": (lambda: dl.ResNetBlock(dl.Sequential(conv1=dl.Conv(4, 2, 1)), dl.Conv(4, 2, 1)), IMAGES),
    "Scale": (lambda: dl.Scale(4, start=0.5), IMAGES),
    "Normalize": (lambda: dl.Normalize((1, 0.5, 0, -2), (0.2, 1, 2, 3)), IMAGES),
    "Frozen": (lambda: dl.Frozen(dl.BatchNorm(4)), IMAGES),
}


@pytest.fixture(params=LAYERS)
def case(request, prepare):
    make, shape = LAYERS[request.param]
    return prepare(make()), normal(*shape)


def test_every_layer_is_listed():
    public = {name for name in dl.__all__ if isinstance(kind := getattr(dl, name), type) and issubclass(kind, dl.Layer)}
    assert public - {"Layer"} == {"Embedding", *(name.split()[0] for name in LAYERS)} == BUILT_IN.keys()


def test_gradients(case, device):
    layer, x = case
    assert max(dl.gradcheck(layer.to(device), dl.to_device(x, device)).errors.values()) < 2e-6


def test_gradients_in_eval_mode_and_at_zero(case):
    layer, x = case
    with dl.eval_mode():
        assert dl.gradcheck(layer, x).errors
    assert dl.gradcheck(layer, 0 * x).errors


@pytest.mark.parametrize("given, computed", [("float32", "float32"), ("float64", "float64"), ("int64", "float32")])
def test_float_types(case, given, computed, device):
    layer, x = case
    y, dx = both_passes(layer, (3 * x).astype(given), device=device)
    assert y.dtype == dx.dtype == computed
    assert all(p.value.dtype == p.grad.dtype == np.float32 for p in layer.parameters())
    assert all(array.dtype == np.float32 for array in layer.state_dict().values())


def test_any_strides_and_read_only_arrays(case):
    layer, x = case
    dy = normal(*layer(x).shape, seed=1)
    results = []
    for rearrange in np.array, np.asfortranarray, lambda a: np.flip(np.flip(a).repeat(2, axis=-1))[..., ::2]:
        arrays = rearrange(x), rearrange(dy)
        for array in arrays:
            array.flags.writeable = False
        dl.seed(1)
        results.append(both_passes(layer, *arrays))
    for y, dx in results[1:]:
        close(y, results[0][0])
        close(dx, results[0][1])


def test_call_is_forward_in_eval_mode(case):
    layer, x = case
    with dl.eval_mode():
        assert np.array_equal(layer(x), layer.forward(x)[0])
    assert layer(x[:0]).shape == (0, *layer(x).shape[1:])


def test_dy_never_broadcasts(case):
    layer, x = case
    y, cache = layer.forward(x)
    with pytest.raises(ValueError, match="expected dy"):
        layer.backward(y[:1], cache)


def test_repr_copy_and_file_all_rebuild_it(case, tmp_path, prepare):
    layer, x = case
    layer.forward(x)
    by_repr = eval(repr(layer), vars(dl))
    by_repr.load_state_dict(layer.state_dict())
    dl.save(layer, tmp_path / "layer")
    for twin in by_repr, prepare(dl.load(tmp_path / "layer")), copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert repr(twin) == repr(layer)
        assert np.array_equal(twin(x), layer(x))


def test_one_layer_twice():
    layer = dl.Affine(1, 1, bias=False)
    layer.load_state_dict({"weight": [[2]]})
    net = dl.Sequential(layer, layer)
    y, dx = both_passes(net, np.array([[3.0]]))
    assert (y.item(), layer.weight.grad.item(), dx.item()) == (12, 12, 4)
    assert net.parameters() == [layer.weight]


class Holder(dl.Layer):
    def __init__(self, width):
        self.gain = dl.Parameter(np.ones(width, np.float32))
        self.blocks = [dl.Affine(1, 1), {"norm": (dl.BatchNorm(1),)}]
        self.count = dl.Buffer(np.array(0))
        self.blocks[0].parent = self


def test_members_are_found_and_named():
    layer = Holder(3)
    norm = [f"blocks.1.norm.0.{name}" for name in ("weight", "bias", "running_mean", "running_var")]
    assert list(layer.state_dict()) == ["gain", "blocks.0.weight", "blocks.0.bias", *norm, "count"]
    assert len(layer.parameters()) == 5
    assert repr(layer) == "Holder(...)"
    assert layer.astype(np.float64).count.value.dtype == np.int64


def test_state_is_copied_and_loading_is_all_or_nothing():
    net = dl.Sequential(dl.Affine(2, 2), dl.Affine(2, 7))
    state, before = net.state_dict(), copy.deepcopy(net.state_dict())
    net.load_state_dict(state)
    net[0].weight.value += 1
    assert same_state(state, before)
    now = net.state_dict()
    del state["0.bias"]
    with pytest.raises(ValueError, match=r"missing: 0.bias\n.*expected: x\n.*1.bias is \(1,\), expected \(7,\)"):
        net.load_state_dict(state | {"1.bias": np.ones(1), "x": np.ones(1)})
    assert same_state(net.state_dict(), now)


def test_to_and_astype_keep_the_parameter_objects(device):
    net = small_net()
    before = net.parameters()
    assert net.to(device).astype("float64") is net
    assert net.parameters() == before
    assert net(dl.to_device(normal(1, 1, 8, 8), device)).dtype == np.float64


def test_mode_is_scoped_and_per_thread():
    seen = []
    with pytest.raises(KeyError), dl.eval_mode():
        thread = threading.Thread(target=lambda: seen.append(dl.is_training()))
        thread.start()
        thread.join()
        seen.append(dl.is_training())
        raise KeyError
    assert [*seen, dl.is_training()] == [True, False, True]


def test_a_subclass_is_never_bypassed_by_a_shortcut():
    class Doubling:
        def forward(self, x):
            y, cache = super().forward(x)
            return 2 * y, cache

        def backward(self, dy, cache):
            return super().backward(2 * dy, cache)

    class Doubled(Doubling, dl.Conv):
        pass

    layer, x = Doubled(1, 1, 1), normal(1, 1, 2, 2)
    y, cache = layer.forward(x)
    layer.backward_params(np.ones_like(y), cache)
    close(layer(x), y)
    close(layer.bias.grad, [8])


def test_sequential_slices_share_layers():
    net = small_net()
    assert isinstance(net[1:3], dl.Sequential)
    assert list(net[1:3]) == [net[1], net[2]]
    assert len(net) == 7


@pytest.mark.parametrize(
    "call, message",
    [
        (
            lambda: dl.Sequential(dl.ReLU(), dl.Affine(3, 2))(normal(2, 4)),
            r"layer 1, Affine\(3, 2\): .*\(N, 3\).*\(2, 4\)",
        ),
        (lambda: dl.Sequential(dl.ReLU), r"ReLU\(\), with brackets"),
        (lambda: dl.Affine(2, 2)(np.ones((1, 2), np.uint8)), "divide by 255"),
        (lambda: dl.Sequential(dl.Flatten(), dl.Affine(2, 2))(np.ones((1, 2), np.uint8)), "divide by 255"),
        (lambda: dl.ReLU()(np.ones(2, complex)), "real numbers"),
        (lambda: dl.Dropout(1.5), "from 0 to 1"),
        (lambda: dl.Affine(2, 2).astype(int), "float32 or float64"),
    ],
)
def test_errors(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_summary():
    lines = dl.models.mnist_cnn().summary((1, 28, 28)).splitlines()
    assert lines[1].split()[-5:] == ["(32,", "24,", "24)", "832", "im2col"]
    assert lines[4].endswith("fft")
    assert lines[-1].split() == ["total", "184,586"]


def test_a_cache_from_a_slice_is_refused():
    net = dl.Sequential(dl.Affine(3, 3), dl.Tanh(), dl.Affine(3, 3))
    with pytest.raises(ValueError, match="has 3 layers, but the cache is from one of 2"):
        net.backward(*net[:2].forward(normal(2, 3)))


def test_a_cache_can_be_sliced_with_its_net():
    net, x = dl.Sequential(dl.Conv(1, 8, 3), dl.MaxPool(2), dl.ReLU()), normal(2, 1, 10, 10)
    y, caches = net.forward(x)
    close(net[:1].backward(net[1:].backward(y, caches[1:]), caches[:1]), net.backward(y, caches))


@pytest.mark.parametrize("kind, sizes, shape", [(dl.Affine, (3, 2), (4, 3)), (dl.Conv, (1, 2, 3), (4, 1, 5, 5))])
def test_a_subclass_can_build_on_its_parents_backward(kind, sizes, shape):
    class Doubled(kind):
        def backward(self, dy, cache):
            return super().backward(2 * dy, cache)

    plain, doubled, x = kind(*sizes), Doubled(*sizes), normal(*shape)
    doubled.load_state_dict(plain.state_dict())
    close(doubled.backward(*doubled.forward(x)), 2 * plain.backward(*plain.forward(x)))
    close(doubled.weight.grad, 2 * plain.weight.grad)


def test_a_copied_cache_still_reaches_the_layers_own_gradients(case):
    layer, x = case
    y, cache = layer.forward(x)
    layer.backward(y, copy.deepcopy(cache))
    assert not layer.parameters() or layer.parameters()[0].grad.any()


def test_repr_shows_lists_and_numpys_numbers():
    assert repr(dl.Conv(1, 2, [3, 3], stride=np.int64(2))) == "Conv(1, 2, [3, 3], stride=np.int64(2))"
