"""Other people's weights, and the photos that they expect."""

import re
import sys

import numpy as np
import pytest
from helpers import ROOT, close, same_state
from PIL import Image
from safetensors.numpy import load_file, save_file

import minidl as dl
from minidl.data import parts


def two_layers(classes=3):
    return dl.Sequential(stem=dl.Affine(2, 4), fc=dl.Affine(4, classes))


def test_rename(tmp_path):
    net, state = two_layers(), two_layers().state_dict()
    save_file(
        {f"model/{name}": a for name, a in state.items()} | {"bn.num_batches_tracked": np.ones(1)}, tmp_path / "f"
    )
    names = {f"model/{name}": name for name in state}
    assert dl.load(tmp_path / "f", into=net, rename=names.__getitem__) is net and same_state(net.state_dict(), state)


def test_a_skipped_head_keeps_its_weights_and_gets_no_classes(tmp_path):
    dl.save(old := two_layers(), tmp_path / "f", classes=list("abc"))
    head = (net := two_layers(5))["fc"].state_dict()
    dl.load(tmp_path / "f", into=net, rename=lambda key: None if key.startswith("fc.") else key)
    assert same_state(net["stem"].state_dict(), old["stem"].state_dict()) and same_state(net["fc"].state_dict(), head)
    assert net.classes is None
    assert dl.load(tmp_path / "f", into=two_layers(), rename=lambda key: None if "stem" in key else key).classes == [
        *"abc"
    ]


@pytest.mark.parametrize(
    "rename, error, message",
    [
        (lambda key: key.replace("stem", "fc"), ValueError, r"both \w+\.\w+ and \w+\.\w+ the name fc"),
        (lambda key: None, ValueError, "skipped every tensor"),
        (lambda key: key.split("."), TypeError, "a name or None"),
        ({}.__getitem__, KeyError, "bias|weight"),
        (lambda key: key.replace("fc", "head"), ValueError, r"2 missing: fc.weight, fc.bias\n.*2 not expected: head\."),
    ],
)
def test_a_wrong_rename_changes_nothing(rename, error, message, tmp_path):
    dl.save(two_layers(), tmp_path / "f")
    before = (net := two_layers()).state_dict()
    with pytest.raises(error, match=message):
        dl.load(tmp_path / "f", into=net, rename=rename)
    with pytest.raises(TypeError, match="into=net"):
        dl.load(tmp_path / "f", rename=rename)
    assert same_state(net.state_dict(), before)


def test_resnet18_has_the_usual_names_and_a_misfit_is_short(tmp_path):
    net = dl.models.resnet18()
    shapes = {name: tensor.value.shape for name, tensor in net.tensors().items()}
    assert len(shapes) == 102 and sum(p.value.size for p in net.parameters()) == 11_689_512
    assert shapes["layer2.0.downsample.0.weight"] == (128, 64, 1, 1) and shapes["layer4.1.bn2.running_var"] == (512,)
    save_file({f"stages.{i}.gamma": np.ones(1) for i in range(100)}, tmp_path / "f")
    with pytest.raises(ValueError, match=r"102 missing: conv1.weight.*\n.*100 not expected: stages") as error:
        dl.load(tmp_path / "f", into=net)
    assert len(str(error.value)) < 300 + len(str(tmp_path))


def test_the_small_layers_by_hand(prepare, eager):
    x = np.array([[[1, 3], [-2, 4]]], np.float32)
    close(prepare(dl.Normalize([1, 2], [2, 4]))(x), [[[0, 1], [-1, 0.5]]])
    (scale := dl.Scale(2, start=3)).weight.value[1] = -1
    close(prepare(scale)(x), [[[3, 9], [2, -4]]])
    close(prepare(dl.ResNetBlock(scale))(x), [[[4, 12], [0, 0]]])
    close(prepare(dl.ResNetBlock(scale, dl.Scale(2, start=-2)))(x), [[[1, 3], [6, 0]]])
    with pytest.raises(TypeError, match="divide by 255"):
        dl.Normalize([0], [1])(np.ones((1, 1, 2), np.uint8))
    with pytest.raises(ValueError, match="the shortcut's name"):
        dl.ResNetBlock(dl.Sequential(downsample=scale))


def smooth_photo(path, height, width, tint=(1, 1, 1), seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).uniform(60, 200, (9, 9, 3)) * tint
    Image.fromarray(pixels.astype(np.uint8)).resize((width, height), Image.BILINEAR).save(path)


@pytest.mark.parametrize(
    "height, width, resized", [(375, 500, (341, 256)), (301, 200, (256, 385)), (50, 50, (256, 256))]
)
def test_a_photo_is_resized_and_then_cropped(height, width, resized, tmp_path):
    smooth_photo(tmp_path / "a.png", height, width)
    left, top = (round((side - 224) / 2) for side in resized)
    expected = np.asarray(Image.open(tmp_path / "a.png").resize(resized, Image.BICUBIC))[top:, left:][:224, :224]
    found = dl.data.read_photo(tmp_path / "a.png")
    assert found.dtype == np.float32 and np.abs(255 * found - expected.transpose(2, 0, 1)).max() < 1.2


def test_a_folder_of_photos_need_not_fit_in_memory(tmp_path, monkeypatch):
    files = [tmp_path / ("cat" if i < 3 else "dog") / f"{i}.png" for i in range(70)]
    for i, file in enumerate(files):
        smooth_photo(file, 20 + i, 30, seed=i)
    Image.open(files[0]).convert("L").save(files[0])
    train, test = dl.data.read_photos(tmp_path, 8)
    assert test is None and train.classes == ["cat", "dog"] and train.y.tolist() == [0] * 3 + [1] * 67
    assert np.array_equal(train.x, [dl.data.read_photo(file, 8) for file in files])
    monkeypatch.setattr(parts, "MOST_VALUES", 1000)
    close(dl.data.read_photos(tmp_path, 8, through=dl.GlobalAvgPool())[0].x, train.x.mean(axis=(2, 3)))
    with pytest.raises(ValueError, match="over the limit"):
        dl.data.read_photos(tmp_path, 8)
    for file in files[1], files[69]:
        file.write_text("damaged")
    with pytest.raises(ValueError, match=r"2 file.*\n.*1.png.*\n.*69.png"):
        dl.data.read_photos(tmp_path, 8)


def test_a_new_head_loses_the_old_names(tmp_path):
    dl.save(two_layers(), tmp_path / "f", classes=list("abc"))
    (net := dl.load(tmp_path / "f"))["fc"] = dl.Affine(4, 3)
    dl.save(net, tmp_path / "f")
    dl.fit(net, dl.Adam(net.parameters()), dl.Dataset(np.ones((2, 2)), [0, 1]), epochs=1, progress=False)
    assert dl.load(tmp_path / "f").classes is None and net.classes is None
    with pytest.warns(UserWarning, match="None for 3 .* only 1"):
        dl.load(tmp_path / "f", into=net, rename={"fc.bias": "fc.bias"}.get)


def test_predict_prepares_a_photo_as_the_saved_model_says(run, tmp_path):
    net = dl.Sequential(dl.Flatten(), dl.Affine(3 * 8 * 8, 2))
    dl.save(dl.models.for_photos(net, 8, crop=0.5), "model", classes=["no", "yes"])
    smooth_photo(tmp_path / "a.png", 30, 50)
    x = dl.data.read_photo("a.png", 8, crop=0.5).T
    chances = dl.softmax(net(((x - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).T[None]))[0]
    assert run("predict.py model a.png") == [f"a.png: {['no', 'yes'][chances.argmax()]} ({chances.max():.1%})"]


def test_finetune_says_how_to_get_the_weights(run, tmp_path, monkeypatch):
    class Hub:
        def hf_hub_download(*_):
            raise LookupError

    (tmp_path / "pets").mkdir()
    dl.save(two_layers(), "other")
    for hub, options, message in [
        (None, "", r"pip install .*pretrained"),
        (Hub, "", "Check the network"),
        (None, "--weights other", "(?s)conv1.weight.*stem.*must be a ResNet-18"),
        (None, "--weights absent", "No such file"),
    ]:
        monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
        with pytest.raises(SystemExit, match=message) as error:
            run(f"finetune.py pets {options}")
        assert "--weights FILE" in str(error.value)


@pytest.fixture
def photos(network, tmp_path):
    data = pytest.importorskip("skimage.data")
    for name in "chelsea", "coffee", "astronaut", "rocket":
        Image.fromarray(getattr(data, name)()).save(tmp_path / f"{name}.png")
    return {path.stem: path for path in sorted(tmp_path.glob("*.png"))}


def torch_resnet18(F, w, x):
    def unit(x, conv, norm, stride=1):
        x = F.conv2d(x, w[f"{conv}.weight"], None, stride, w[f"{conv}.weight"].shape[3] // 2)
        return F.batch_norm(x, *(w[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias")))

    x = F.max_pool2d(unit(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for at in (f"layer{stage}.{block}." for stage in range(1, 5) for block in range(2)):
        stride = 1 + (f"{at}downsample.0.weight" in w)
        skip = unit(x, at + "downsample.0", at + "downsample.1", 2) if stride == 2 else x
        x = (unit(unit(x, at + "conv1", at + "bn1", stride).relu(), at + "conv2", at + "bn2") + skip).relu()
    return F.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"])


def torch_convnext(F, w, x):
    def conv(x, at, **options):
        return F.conv2d(x, w[f"{at}.weight"], w[f"{at}.bias"], **options)

    def norm(x, at):
        return F.layer_norm(x.transpose(1, -1), x.shape[1:2], w[f"{at}.weight"], w[f"{at}.bias"], 1e-6).transpose(1, -1)

    x = norm(conv(x, "stem.0", stride=4), "stem.1")
    for stage, depth in enumerate((2, 2, 6, 2)):
        if stage:
            x = conv(norm(x, f"stages.{stage}.downsample.0"), f"stages.{stage}.downsample.1", stride=2)
        for at in (f"stages.{stage}.blocks.{block}." for block in range(depth)):
            y = norm(conv(x, at + "conv_dw", padding=3, groups=x.shape[1]), at + "norm")
            x = x + conv(F.gelu(conv(y, at + "mlp.fc1")), at + "mlp.fc2") * w[at + "gamma"][:, None, None]
    return F.linear(norm(x.mean((2, 3)), "head.norm"), w["head.fc.weight"], w["head.fc.bias"])


@pytest.mark.parametrize(
    "name, oracle", [("timm/resnet18.a1_in1k", torch_resnet18), ("timm/convnext_atto.d2_in1k", torch_convnext)]
)
def test_real_weights_on_real_photographs(name, oracle, photos):
    torch, path = (
        pytest.importorskip("torch"),
        pytest.importorskip("huggingface_hub").hf_hub_download(name, "model.safetensors"),
    )
    if oracle is torch_resnet18:
        net = dl.load(path, into=dl.models.resnet18())
    else:  # as the docs build it
        samples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "pretrained.md").read_text("utf-8"), re.S)
        exec(next(code for code in samples if "convnext_atto" in code), variables := {"dl": dl})
        net = variables["convnext"]
    x, model = np.stack([dl.data.read_photo(photo) for photo in photos.values()]), dl.models.for_photos(net)
    normalised = (x.T.swapaxes(2, 3) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    weights = {key: torch.from_numpy(value).double() for key, value in load_file(path).items()}
    expected = oracle(torch.nn.functional, weights, torch.from_numpy(normalised.swapaxes(2, 3).T)).numpy()
    for logits in model(x), dl.predict(model, x), dl.predict(model, x, batch_size=4):
        assert np.abs(logits - expected).max() < 1e-3
    best = dict(zip(photos, expected.argmax(axis=1)))
    assert best["chelsea"] in range(281, 286) and best["coffee"] in (967, 968)  # cats; an espresso or a cup


@pytest.mark.parametrize("options", ["", "--whole --epochs 1"])
def test_finetune_and_predict(options, photos, run, tmp_path):
    random = np.random.default_rng(0)
    for name, path in photos.items():
        (tmp_path / "things" / name).mkdir(parents=True)
        for i, (left, top) in enumerate(random.integers(90, size=(10, 2))):
            Image.open(path).crop((left, top, left + 330, top + 210)).save(tmp_path / "things" / name / f"{i}.jpg")
    assert run(f"finetune.py things {options}")[-1] == "held-out accuracy: 100.00%"
    assert run("predict.py things-model.safetensors coffee.png")[0].startswith("coffee.png: coffee (")
