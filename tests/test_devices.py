"""Choosing a device, and what a step on a GPU may not do. Most of these need the emulator, which can count."""

import functools
import os
import re
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from helpers import CONVS, ROOT, SiLU, close, normal, small_data, small_net

import minidl as dl
from minidl import devices
from minidl.training import epochs


def test_importing_minidl_imports_nothing_optional():
    optional = {"cupy", "torch", "scipy", "matplotlib", "PIL", "mpi4py", "onnx"}
    code = f"import sys, minidl; print({optional} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert dl.resolve_device("auto") == "cpu"
    with pytest.raises(RuntimeError, match=r'pip install .*cuda12.*"cpu"'):
        dl.Affine(1, 1).to("cuda")
    with pytest.raises(ValueError, match="got 'gpu'"):
        dl.to_device(np.ones(1), "gpu")


@pytest.mark.parametrize("library", ["nvrtc", "cublas", "cufft"])
def test_auto_needs_each_library_to_work(library, emulator, monkeypatch):
    def missing(*_):
        raise OSError(f"no lib{library}")

    assert dl.resolve_device("auto") == "cuda:0"
    with pytest.raises(RuntimeError, match="has 2 GPU"):
        dl.resolve_device("cuda:2")
    monkeypatch.setattr(devices, "_proven", set())
    owner = {
        "nvrtc": ("cupy", "ones"),
        "cublas": ("cupy_on_cpu.libraries", "gemm"),
        "cufft": ("cupyx.scipy.fft", "rfft"),
    }
    monkeypatch.setattr(sys.modules[owner[library][0]], owner[library][1], missing)
    with pytest.warns(UserWarning, match=f"taking the CPU.*no lib{library}.*cuda12"):
        assert dl.resolve_device("auto") == "cpu"
    with pytest.raises(RuntimeError, match=f'no lib{library}.*"cpu"'):
        dl.resolve_device("cuda")


def test_moving_what_is_already_there_costs_nothing(emulator, monkeypatch):
    net, x = small_net().to("cuda"), dl.to_device(normal(3), "cuda")
    emulator.counts.clear()
    net.to("auto")
    monkeypatch.setattr(devices, "_proven", set())  # as if the user had made x with CuPy
    assert all(dl.to_device(x, name) is x for name in ("cuda", "cuda:0", "auto")) and not emulator.counts


def test_free_memory_in_the_pool_is_room(emulator, monkeypatch):
    import cupy

    with cupy.cuda.Device(1):
        cupy.empty(180 << 20, "B")  # and at once back to the pool
        monkeypatch.setattr(emulator.runtime, "DEVICE_BYTES", cupy.get_default_memory_pool().total_bytes())
    assert devices.has_room("cuda:1", 80 << 20) and not devices.has_room("cuda:1", emulator.runtime.DEVICE_BYTES)
    with cupy.cuda.Device(1):
        cupy.get_default_memory_pool().free_all_blocks()


@pytest.mark.parametrize("size", [None, 100, -1, 3])
def test_a_worker_thread_keeps_its_fft_plans_and_the_users_cache_size(size, emulator, prepare):
    def work():
        plans = sys.modules["cupy"].fft.config.get_plan_cache()
        if size:
            plans.set_size(size)
        for _ in range(2):
            emulator.counts.clear()
            net.backward(*net.forward(x))
        return emulator.counts["cufft_plans"], plans.get_size()

    net = prepare(dl.Sequential(*(dl.FFTConv(i, i + 1, 9) for i in range(1, 7)))).to("cuda")
    x = dl.to_device(normal(1, 1, 60, 60), "cuda")
    with ThreadPoolExecutor(1) as pool:
        rebuilt, final_size = pool.submit(work).result()
    assert (rebuilt == 0 or size == 3) and final_size == (size or 256)


def test_the_plans_of_many_sizes_take_bounded_memory(emulator, monkeypatch):
    monkeypatch.setattr(devices, "MOST_PLAN_BYTES", 50_000)
    layer, plans = dl.FFTConv(1, 1, 3).to("cuda"), sys.modules["cupy"].fft.config.get_plan_cache()
    for size in *range(20, 60, 4), 200, 20:  # one plan alone is over the bound
        layer(dl.to_device(normal(1, 1, size, size), "cuda"))
    assert 0 < plans.get_curr_memsize() <= 50_000 and plans.get_memsize() == -1


class Twice(dl.Layer):
    def forward(self, x):
        return 2 * x, None

    def backward(self, dy, cache):
        return 2 * dy


def uses(device, tmp_path):
    """Everything that computes, on that device. Each result is yielded as soon as it is made."""
    data = small_data(12).to(device)
    net, x, y = dl.Sequential(Twice(), small_net()).to(device), data.x, data.y
    yield from (
        *next(data.batches(5, shuffle=True)),
        data[[3, 1]].x,
        data.split()[0].x,
        dl.Dataset(dl.to_device(np.ones(3, bool), device)).x,
    )
    for model in net, dl.compile(net):
        optimizer = dl.AdamW(net.parameters(), clip=1)
        logits, cache = model.forward(x)
        yield (loss := dl.softmax_loss(logits, y))[0]
        yield model.backward(loss[1], cache)
        model.backward_params(loss[1], cache), optimizer.step(), optimizer.zero_grad()
        optimizer.load_state_dict(optimizer.state_dict()), model.summary((1, 8, 8))
        yield model(x)
    yield from (dl.softmax(logits), dl.mse_loss(logits, logits)[1], dl.l1_loss(y=logits, target=logits)[1])
    yield from (dl.sigmoid_loss(logits, dl.softmax(logits))[1], dl.Parameter(x).grad, dl.data.RandomAffine(shift=2)(x))
    yield from (dl.conv2d(x, x[:2], method=method) for method in ("auto", "fft", "loops"))
    yield from (dl.col2im(dl.im2col(x, 2), x.shape, 2), dl.match_template(x[0], x[0, :, :3, :3]))
    yield [*dl.align(x[0], x[0]), *dl.find_matches(x[0], x[0, :, :3, :3])[0], len(dl.gradcheck(net[0], x[:1]).errors)]
    dl.save(net, tmp_path / "net"), dl.load(tmp_path / "net", into=net), dl.synchronize()
    yield dl.predict(net.astype("float64"), x)


def test_any_call_works_on_the_other_gpu_and_leaves_the_current_one(emulator, tmp_path):
    expected = list(uses("cpu", tmp_path))
    dl.seed(0)
    with sys.modules["cupy"].cuda.Device(0):
        for found, wanted in zip(uses("cuda:1", tmp_path), expected, strict=True):
            assert sys.modules["cupy"].cuda.Device().id == 0
            close(found, wanted, 1e-3)


@pytest.mark.parametrize("room", [False, True])
@pytest.mark.parametrize("net_on, data_on", [("cuda:0", "cuda:1"), ("cuda:1", "cuda:0"), ("cpu", "cuda:1")])
def test_data_on_one_device_and_the_net_on_another(net_on, data_on, room, emulator, monkeypatch, tmp_path):
    def run(net_on, data_on):
        dl.seed(0)
        net, x = dl.Conv(1, 1, 1).to(net_on), small_data().x
        data, options = dl.Dataset(x, x.round()).to(data_on), {"loss": dl.mse_loss, "batch_size": 16}
        more = {"augment": dl.data.RandomAffine(flip=True), "checkpoint": tmp_path / (net_on + data_on), "progress": 0}
        (record,) = dl.fit(net, dl.Adam(net.parameters()), data, data, epochs=1, **options, **more)
        return [record.loss, record.val_loss, dl.evaluate(net, data, **options).loss, dl.predict(net, data).sum()]

    monkeypatch.setattr(epochs, "has_room", lambda device, size: room and device != "cpu")
    close(run(net_on, data_on), run("cpu", "cpu"), 1e-4)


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


@pytest.mark.parametrize("conv, most", [(dl.AutoConv, 40), (dl.Conv, 40), (dl.FFTConv, 54)])
def test_the_device_calls_of_an_mnist_step(conv, most, emulator, mnist, monkeypatch):
    monkeypatch.setattr(epochs, "REPORT_SECONDS", np.inf)
    net, seen = dl.models.mnist_cnn(conv).to("cuda"), []
    options = {"augment": lambda x: seen.append(emulator.counts.copy()) or x, "progress": False}
    dl.fit(net, dl.Adam(net.parameters()), mnist[1][:256], epochs=1, **options)
    step = seen[3] - seen[2]
    assert step.keys() <= {"launches", "cublas", "cufft"} and 20 < step.total() <= most


def calls_of_a_step(emulator, net, data, optimizer=dl.Adam, **options):
    seen = []
    options |= {"augment": lambda x: seen.append(emulator.counts.copy()) or x, "progress": False}
    with mock.patch.object(epochs, "REPORT_SECONDS", np.inf):
        dl.fit(net.to("cuda"), optimizer(net.parameters(), 1e-3), data, epochs=1, batch_size=2, **options)
    step = seen[2] - seen[1]
    del step["mallocs"]
    return step


ZOO = runpy.run_path(str(ROOT / "benchmarks" / "zoo.py"))


@pytest.mark.parametrize("make", [*ZOO["CLASSIFIERS"], *ZOO["OTHERS"]])
def test_no_net_of_the_zoo_waits(make, emulator):
    case, x, y = ZOO["build"](make, 6)
    data = dl.Dataset(x[..., :32, :32] if case.shape[-1] == 224 else x, y)
    step = calls_of_a_step(emulator, case.net, data, loss=getattr(dl, case.loss))
    assert step.keys() <= {"launches", "cublas", "cufft", "memsets", "device_copies"}
    assert step.total() <= 13 * len(list(case.net.sublayers()))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_no_call_is_made_for_each_tap_or_group(rank, emulator):
    def count(k, groups):
        convs = (kind(6, 6, (k,) * rank, groups=groups) for kind in (dl.Conv, dl.ConvTranspose, dl.FFTConv))
        pools = (kind((k,) * rank, stride=1) for kind in (dl.MaxPool, dl.AvgPool))
        data = dl.Dataset(normal(6, 6, *[9] * rank), np.arange(6))
        return calls_of_a_step(emulator, dl.Sequential(*convs, *pools, dl.GlobalAvgPool()), data).total()

    assert count(2, 2) == count(3, 3)


def test_a_users_formulas_and_reader_make_no_wait(emulator):
    class Sign(dl.Optimizer):
        elementwise = True

        def update(self, lr, decay, value, grad):
            value -= lr * np.sign(grad)

    x, net = normal(6, 4, 3), dl.Sequential(dl.Upsample(2, mode="linear"), SiLU(), dl.Flatten(), dl.Affine(24, 6))
    step = calls_of_a_step(emulator, net, dl.Dataset(np.arange(6), np.arange(6), read=lambda keys: x[keys]), Sign)
    assert step.keys() <= {"launches", "cublas", "memsets", "device_copies", "to_device"} and step["to_device"] == 2


class Hop(dl.Layer):
    def forward(self, x):
        return dl.to_device(x, "cuda:1"), None

    def backward(self, dy, cache):
        return dl.to_device(dy, "cuda:0")


def test_a_net_that_is_split_over_two_gpus(emulator):
    first, last, data = dl.Sequential(dl.Flatten(), dl.Affine(64, 5)), dl.Affine(5, 3), small_data()
    expected = dl.Sequential(first, last)(data.x)
    net = dl.Sequential(first.to("cuda:0"), Hop(), last.to("cuda:1"))
    close(dl.predict(net, data), expected)
    before = dl.evaluate(net, data).loss
    dl.fit(net, dl.SGD(net.parameters(), 0.1), data, epochs=3, progress=False)
    assert dl.evaluate(net, data).loss < 0.8 * before


def test_a_users_buffers_cost_a_few_launches_and_no_transfer(emulator, monkeypatch):
    class Tracker(Twice):
        def __init__(self):
            self.mean, self.count = dl.Buffer(np.zeros(3, np.float32)), dl.Buffer(np.array(0))

        def forward(self, x):
            self.mean.value, self.count.value = self.mean.value + x[0], self.count.value + 1
            return super().forward(x)

    monkeypatch.setattr(epochs, "REPORT_SECONDS", np.inf)
    net, seen = dl.Sequential(dl.Flatten(), dl.Affine(64, 3), Tracker()).to("cuda"), []
    options = {"augment": lambda x: seen.append(emulator.counts.copy()) or x, "progress": False}
    dl.fit(net, dl.Adam(net.parameters()), small_data(), epochs=1, batch_size=2, **options)
    assert (seen[21] - seen[1]).keys() <= {"launches", "cublas", "mallocs"} and (seen[21] - seen[20]).total() < 32


def test_the_script_for_a_real_gpu_runs_to_its_end(emulator, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "sitecustomize.py").write_text("import cupy_on_cpu\ncupy_on_cpu.activate()")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT / "tests")])}
    out = subprocess.check_output(
        [sys.executable, ROOT / "benchmarks/on_gpu.py", "--small"], env=environment, text=True
    )
    assert len(re.findall(r"^\| .*( \| [\d.e+]+){3} \|$", out, re.MULTILINE)) == 3


def test_a_data_set_too_large_for_the_gpu_goes_batch_by_batch(emulator, monkeypatch):
    def run():
        dl.seed(0)
        net = small_net().to("cuda")
        seen = []
        options = {"augment": lambda x: seen.append(emulator.counts["to_device"]) or x, "progress": False}
        (record,) = dl.fit(net, dl.Adam(net.parameters()), small_data(), epochs=1, batch_size=4, **options)
        return record.loss, seen[11] - seen[1]

    monkeypatch.setattr(epochs, "REPORT_SECONDS", np.inf)
    loss, transfers = run()
    monkeypatch.setattr(epochs, "has_room", lambda device, size: False)
    same_loss, more_transfers = run()
    assert same_loss == loss
    assert (transfers, more_transfers) == (0, 2 * 10)  # x and y for each batch


def test_a_frozen_auto_conv_does_not_wait_in_a_step(emulator, monkeypatch):
    monkeypatch.setattr(dl.engine.gpu.methods, "KEPT_NUMBERS", 0)
    monkeypatch.setattr(epochs, "REPORT_SECONDS", np.inf)
    net, seen = dl.Sequential(dl.Frozen(dl.AutoConv(1, 1, 7)), dl.Flatten(), dl.Affine(4, 3)).to("cuda"), []
    options = {"batch_size": 12, "augment": lambda x: seen.append(emulator.counts["to_host"]) or x, "progress": False}
    dl.fit(net, dl.Adam(net.parameters()), small_data(), epochs=1, **options)
    assert net.summary((1, 8, 8)).splitlines()[1].endswith("fft")
    assert seen[1] == seen[3]
