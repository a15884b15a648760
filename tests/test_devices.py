"""Choosing a device, and what a step on a GPU may not do. These always use the stand-in, which can count."""

import functools
import subprocess
import sys

import numpy as np
import pytest
from helpers import CONVS, close, normal, small_data, small_net

import minidl as dl
from minidl.training import epochs


def test_importing_minidl_imports_nothing_optional():
    code = "import sys, minidl; print({'cupy', 'torch', 'scipy', 'matplotlib', 'PIL'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert dl.resolve_device("auto") == "cpu"
    with pytest.raises(RuntimeError, match=r'pip install .*cuda12.*"cpu"'):
        dl.Affine(1, 1).to("cuda")
    with pytest.raises(ValueError, match="got 'gpu'"):
        dl.to_device(np.ones(1), "gpu")


def test_auto_needs_a_kernel_to_run(fake_gpu, monkeypatch):
    assert dl.resolve_device("auto") == "cuda:0"
    with pytest.raises(RuntimeError, match="has 2 GPU"):
        dl.resolve_device("cuda:2")
    monkeypatch.setitem(vars(sys.modules["cupy"]), "ones", lambda size: open("libnvrtc.so"))  # noqa: SIM115
    assert dl.resolve_device("auto") == "cpu"
    with pytest.raises(RuntimeError, match=r'libnvrtc.*"cpu"'):
        dl.resolve_device("cuda")


def test_the_standin_is_strict(fake_gpu):
    x = dl.to_device(np.arange(3.0), "cuda")
    for mistake in lambda: x + np.ones(3), lambda: np.ones(3) * x, lambda: np.asarray(x), lambda: np.exp(x):
        with pytest.raises(TypeError):
            mistake()
    close(x[dl.to_device(np.array([4]), "cuda")], [1])
    fake_gpu.counts.clear()
    assert x.sum() > 0
    dl.synchronize()
    assert fake_gpu.counts == {"operations": 2, "transfers": 1, "synchronisations": 2}


def test_a_mismatch_names_both_devices_and_the_fix(fake_gpu):
    with pytest.raises(ValueError, match=r'layer 0.*input is on "cpu".*parameters are on "cuda:0".*to_device'):
        small_net().to("cuda")(normal(1, 1, 8, 8))
    with pytest.raises(ValueError, match='weight is on "cuda:0"'):
        dl.conv2d(normal(1, 1, 2, 2), dl.to_device(normal(1, 1, 2, 2), "cuda"))


def test_two_gpus_in_one_program(fake_gpu):
    nets = [small_net().to(f"cuda:{i}") for i in (1, 0)]
    optimizers = [dl.Adam(net.parameters()) for net in nets]
    for _ in range(2):
        for net, optimizer in zip(nets, optimizers):
            dl.fit(net, optimizer, small_data(), epochs=1, progress=False)
    optimizers[0].zero_grad()
    dl.SGD(nets[1].parameters(), 0.1).step()
    nets[0].astype("float64")
    assert [net[0].weight.value.device.id for net in nets] == [1, 0]


@pytest.mark.parametrize("make", [*(functools.partial(dl.models.mnist_cnn, c) for c in CONVS), dl.models.spectral_cnn])
def test_a_training_step_neither_transfers_nor_waits(make, fake_gpu, mnist, monkeypatch):
    monkeypatch.setattr(epochs, "REPORT_SECONDS", np.inf)
    net = dl.Sequential(dl.Dropout(0.1), make(), dl.BatchNorm(10)).to("cuda")
    warp, seen = dl.data.RandomAffine(shift=1), []

    def augment(x):
        seen.append(fake_gpu.counts.copy())
        return warp(x)

    loss = functools.partial(dl.softmax_loss, label_smoothing=0.1)
    dl.fit(net, dl.AdamW(net.parameters()), mnist[1][:256], epochs=1, loss=loss, augment=augment, progress=False)
    two_steps = seen[3] - seen[1]
    assert two_steps.keys() == {"operations"}
    assert two_steps["operations"] < 2 * 600


def test_a_data_set_too_large_for_the_gpu_goes_batch_by_batch(fake_gpu, monkeypatch):
    def run():
        dl.seed(0)
        net = small_net().to("cuda")
        fake_gpu.counts.clear()
        (record,) = dl.fit(net, dl.Adam(net.parameters()), small_data(), epochs=1, batch_size=4, progress=False)
        return record.loss, fake_gpu.counts["transfers"]

    monkeypatch.setattr(epochs, "REPORT_SECONDS", np.inf)
    loss, transfers = run()
    monkeypatch.setattr(fake_gpu, "free_bytes", 1000)
    same_loss, more_transfers = run()
    assert (
        same_loss == loss and more_transfers == transfers + 2 * 12 - 4
    )  # x and y a batch; not both whole, the order or the labels
