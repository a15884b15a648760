import copy
import pickle

import numpy as np
import pytest
from helpers import both_passes, close, everything, normal
from layer_cases import LAYERS

import minidl as dl
from minidl.storage.architecture import BUILT_IN

# The engine has no kernel for these, so a compiled net runs their plain code.
ONLY_PLAIN = {"FromSpectrum", "SpectralConv", "SpectralPool", "ToSpectrum"}
COMPILED = sorted(LAYERS.keys() - ONLY_PLAIN)


@pytest.fixture(params=LAYERS)
def plain(request):
    make, shape = LAYERS[request.param]
    return make(), normal(*shape)


@pytest.fixture(params=[*LAYERS, *(f"compiled {name}" for name in COMPILED)])
def case(request):
    make, shape = LAYERS[request.param.removeprefix("compiled ")]
    if request.param in LAYERS:
        return make(), normal(*shape)
    if request.param not in ("compiled Flatten", "compiled Reshape", "compiled Dropout", "compiled Permute"):  # views
        request.getfixturevalue("kernels")
    return dl.compile(make()), normal(*shape)


@pytest.mark.parametrize("name", COMPILED)
def test_compiled_agrees_with_plain_in_float64(name, kernels):
    make, shape = LAYERS[name]
    layer, x = dl.Sequential(dl.Scale(shape[1]), make()), normal(*shape)
    assert "plain" not in dl.compile(layer).summary(shape[1:])
    dy = normal(*layer(x).shape, seed=1)
    expected = everything(copy.deepcopy(layer).astype(float), x.astype(float), dy.astype(float))
    for key, found in everything(dl.compile(layer), x, dy).items():
        np.testing.assert_allclose(found, expected[key], rtol=1e-4, atol=2e-5, err_msg=str(key))


def test_every_layer_is_listed():
    public = {name for name in dl.__all__ if isinstance(kind := getattr(dl, name), type) and issubclass(kind, dl.Layer)}
    assert public - {"Layer"} == {"Embedding", *(name.split()[0] for name in LAYERS)} == BUILT_IN.keys()


def test_gradients(plain, device):
    layer, x = plain
    assert max(dl.gradcheck(layer.to(device), dl.to_device(x, device)).errors.values()) < 2e-6


def test_gradients_in_eval_mode_and_at_zero(plain):
    layer, x = plain
    with dl.eval_mode():
        assert dl.gradcheck(layer, x).errors
    assert dl.gradcheck(layer, 0 * x).errors


def test_float_types(case):
    check_float_types(*case, "cpu")


def test_float_types_on_cuda(plain, gpu):
    check_float_types(*plain, "cuda")


def check_float_types(layer, x, device):
    for given, computed in ("float32", "float32"), ("float64", "float64"), ("int64", "float32"):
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


def test_repr_copy_and_file_all_rebuild_it(case, tmp_path):
    layer, x = case
    prepare = dl.compile if isinstance(layer, dl.engine.Compiled) else copy.copy
    layer.forward(x)
    by_repr = eval(repr(layer), vars(dl))
    by_repr.load_state_dict(layer.state_dict())
    dl.save(layer, tmp_path / "layer")
    for twin in by_repr, prepare(dl.load(tmp_path / "layer")), copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert repr(twin) == repr(layer)
        assert np.array_equal(twin(x), layer(x))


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


def test_a_copied_cache_still_reaches_the_layers_own_gradients(case):
    layer, x = case
    y, cache = layer.forward(x)
    layer.backward(y, copy.deepcopy(cache))
    assert not layer.parameters() or layer.parameters()[0].grad.any()
