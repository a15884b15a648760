import re

import numpy as np
import pytest
from helpers import ROOT
from safetensors.numpy import load_file, save_file

import minidl as dl


def test_resnet18_has_the_usual_names_and_a_misfit_is_short(tmp_path):
    net = dl.models.resnet18()
    shapes = {name: tensor.value.shape for name, tensor in net.tensors().items()}
    assert len(shapes) == 102 and sum(p.value.size for p in net.parameters()) == 11_689_512
    assert shapes["layer2.0.downsample.0.weight"] == (128, 64, 1, 1) and shapes["layer4.1.bn2.running_var"] == (512,)
    save_file({f"stages.{i}.gamma": np.ones(1) for i in range(100)}, tmp_path / "f")
    with pytest.raises(ValueError, match=r"102 missing: conv1.weight.*\n.*100 not expected: stages") as error:
        dl.load(tmp_path / "f", into=net)
    assert len(str(error.value)) < 300 + len(str(tmp_path))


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


def torch_efficientnet(F, w, x):
    def unit(x, conv, norm, stride=1):
        weight = w[f"{conv}.weight"]
        x = F.conv2d(x, weight, None, stride, weight.shape[3] // 2, groups=x.shape[1] // weight.shape[1])
        return F.batch_norm(x, *(w[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias")))

    def excited(x, at):
        gate = F.silu(F.conv2d(x.mean((2, 3), keepdim=True), w[at + "conv_reduce.weight"], w[at + "conv_reduce.bias"]))
        return x * F.conv2d(gate, w[at + "conv_expand.weight"], w[at + "conv_expand.bias"]).sigmoid()

    x = F.silu(unit(F.silu(unit(x, "conv_stem", "bn1", 2)), "blocks.0.0.conv_dw", "blocks.0.0.bn1"))
    x = unit(excited(x, "blocks.0.0.se."), "blocks.0.0.conv_pw", "blocks.0.0.bn2")
    for stage, (depth, stride) in enumerate([(2, 2), (2, 2), (3, 2), (3, 1), (4, 2), (1, 1)], 1):
        for block, at in ((block, f"blocks.{stage}.{block}.") for block in range(depth)):
            y = F.silu(unit(x, at + "conv_pw", at + "bn1"))
            y = F.silu(unit(y, at + "conv_dw", at + "bn2", 1 if block else stride))
            x = unit(excited(y, at + "se."), at + "conv_pwl", at + "bn3") + (x if block else 0)
    return F.linear(F.silu(unit(x, "conv_head", "bn2")).mean((2, 3)), w["classifier.weight"], w["classifier.bias"])


ORACLES = {
    "timm/resnet18.a1_in1k": torch_resnet18,
    "timm/convnext_atto.d2_in1k": torch_convnext,
    "timm/efficientnet_b0.ra_in1k": torch_efficientnet,
}


@pytest.mark.parametrize("name, oracle", ORACLES.items())
def test_real_weights_on_real_photographs(name, oracle, photos):
    torch, path = (
        pytest.importorskip("torch"),
        pytest.importorskip("huggingface_hub").hf_hub_download(name, "model.safetensors"),
    )
    if oracle is torch_resnet18:
        net = dl.load(path, into=dl.models.resnet18())
    else:  # as the docs build it
        samples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "pretrained.md").read_text("utf-8"), re.S)
        exec(next(code for code in samples if name in code), variables := {"dl": dl})
        net = variables[oracle.__name__.removeprefix("torch_")]
    x, model = np.stack([dl.data.read_photo(photo) for photo in photos.values()]), dl.models.for_photos(net)
    normalised = (x.T.swapaxes(2, 3) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    weights = {key: torch.from_numpy(value).double() for key, value in load_file(path).items()}
    expected = oracle(torch.nn.functional, weights, torch.from_numpy(normalised.swapaxes(2, 3).T)).numpy()
    for logits in model(x), dl.predict(model, x), dl.predict(model, x, batch_size=4):
        assert np.abs(logits - expected).max() < 1e-3
    best = dict(zip(photos, expected.argmax(axis=1)))
    assert best["chelsea"] in range(281, 286) and best["coffee"] in (967, 968)  # cats; an espresso or a cup
