"""Choosing a device, and what a step on a GPU may not do. Most of these need the emulator, which can count."""

import functools
import subprocess
import sys

import numpy as np
import pytest
from helpers import CONVS, normal, small_data, small_net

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


def test_auto_needs_a_kernel_to_run(emulator, monkeypatch):
    assert dl.resolve_device("auto") == "cuda:0"
    with pytest.raises(RuntimeError, match="has 2 GPU"):
        dl.resolve_device("cuda:2")
    monkeypatch.setattr(sys.modules["cupy"], "ones", lambda size: open("libnvrtc.so"))  # noqa: SIM115
    assert dl.resolve_device("auto") == "cpu"
    with pytest.raises(RuntimeError, match=r'libnvrtc.*"cpu"'):
        dl.resolve_device("cuda")


def test_a_mismatch_names_both_devices_and_the_fix(emulator):
    with pytest.raises(ValueError, match=r'layer 0.*input is on "cpu".*parameters are on "cuda:0".*to_device'):
        small_net().to("cuda")(normal(1, 1, 8, 8))
    with pytest.raises(ValueError, match='weight is on "cuda:0"'):
        dl.conv2d(normal(1, 1, 2, 2), dl.to_device(normal(1, 1, 2, 2), "cuda"))


def test_two_gpus_in_one_program(emulator):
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
def test_a_training_step_neither_transfers_nor_waits(make, emulator, mnist, monkeypatch):
    monkeypatch.setattr(epochs, "REPORT_SECONDS", np.inf)
    net = dl.Sequential(dl.Dropout(0.1), make(), dl.BatchNorm(10)).to("cuda")
    warp, seen = dl.data.RandomAffine(shift=1), []

    def augment(x):
        seen.append(emulator.counts.copy())
        return warp(x)

    loss = functools.partial(dl.softmax_loss, label_smoothing=0.1)
    dl.fit(net, dl.AdamW(net.parameters()), mnist[1][:256], epochs=1, loss=loss, augment=augment, progress=False)
    two_steps = seen[3] - seen[1]
    assert (
        {"launches", "cublas"}
        <= two_steps.keys()
        <= {"launches", "cublas", "cufft", "memsets", "device_copies", "mallocs"}
    )
    assert two_steps.total() < 2 * 600


def test_a_data_set_too_large_for_the_gpu_goes_batch_by_batch(emulator, monkeypatch):
    def run():
        dl.seed(0)
        net = small_net().to("cuda")
        emulator.counts.clear()
        (record,) = dl.fit(net, dl.Adam(net.parameters()), small_data(), epochs=1, batch_size=4, progress=False)
        return record.loss, emulator.counts["to_device"]

    monkeypatch.setattr(epochs, "REPORT_SECONDS", np.inf)
    loss, transfers = run()
    monkeypatch.setattr(epochs, "has_room", lambda device, size: False)
    same_loss, more_transfers = run()
    assert same_loss == loss
    assert more_transfers == transfers + 2 * 12 - 3  # x and y for each batch; not both whole, nor the order


def test_a_frozen_auto_conv_does_not_wait_in_a_step(emulator, monkeypatch):
    monkeypatch.setattr(epochs, "REPORT_SECONDS", np.inf)
    net, seen = dl.Sequential(dl.Frozen(dl.AutoConv(1, 1, 7)), dl.Flatten(), dl.Affine(4, 3)).to("cuda"), []
    options = {"batch_size": 12, "augment": lambda x: seen.append(emulator.counts["to_host"]) or x, "progress": False}
    dl.fit(net, dl.Adam(net.parameters()), small_data(), epochs=1, **options)
    assert net.summary((1, 8, 8)).splitlines()[1].endswith("fft")
    assert seen[1] == seen[3]
