"""Seconds and peak memory of large jobs, each in a new process. Linux only. An argument picks jobs by name."""

import multiprocessing
import re
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from kernels import noise

import minidl as dl


def layer(kind, shape, filters, k):
    conv, x = dl.compile(getattr(dl, kind)(shape[1], filters, k)), noise(*shape)
    return lambda: conv.backward(*conv.forward(x))


def photo():
    image = np.random.default_rng(0).random((3, 4000, 6000), np.float32)
    return lambda: dl.find_matches(image, image[:, 1000:1100, 2000:2100])


def two_photos():
    image = np.random.default_rng(0).random((2100, 3100), np.float32)
    return lambda: dl.align(image[:2000, :3000], image[100:, 100:])


def training(epochs):
    train, test = dl.data.mnist()
    net = dl.models.mnist_cnn()
    return lambda: dl.fit(net, dl.Adam(net.parameters()), train, test, epochs=epochs, progress=False)


def kaggle_csv(copies):
    digits, folder = dl.data.mnist()[1][:4200], tempfile.TemporaryDirectory()
    rows = np.column_stack([digits.y, (255 * digits.x).round().reshape(-1, 784)]).astype(int)
    text = "".join(",".join(map(str, row)) + "\n" for row in rows.tolist())
    with open(f"{folder.name}/train.csv", "w") as file:
        file.writelines(["label," + ",".join(f"pixel{i}" for i in range(784)) + "\n", *[text] * copies])
    return lambda: dl.data.read_dataset(folder.name)


JOBS = {
    "`FFTConv`, 10×10 on 1024×1024, both passes": partial(layer, "FFTConv", (1, 1, 1024, 1024), 1, 10),
    "`FFTConv`, 50×50 on 1024×1024": partial(layer, "FFTConv", (1, 1, 1024, 1024), 1, 50),
    "`FFTConv`, 50×50 on 3238×3238, ten times the pixels": partial(layer, "FFTConv", (1, 1, 3238, 3238), 1, 50),
    "`Conv`, 50×50 on 1024×1024": partial(layer, "Conv", (1, 1, 1024, 1024), 1, 50),
    "`FFTConv`, 128 to 128 channels, 15×15 on 256×256": partial(layer, "FFTConv", (1, 128, 256, 256), 128, 15),
    "`find_matches`, 100×100 in 24 colour megapixels": photo,
    "`align`, 6 grey megapixels": two_photos,
    "`read_dataset`, CSV of 42,000 rows": partial(kaggle_csv, 10),
    "`read_dataset`, CSV of 420,000 rows": partial(kaggle_csv, 100),
    "`fit`, `mnist_cnn`, 1 epoch": partial(training, 1),
    "`fit`, `mnist_cnn`, 5 epochs": partial(training, 5),
}


def measure(setup):
    run, times = setup(), []
    if getattr(setup, "func", None) not in (kaggle_csv, training):
        run()  # to compile and record
    while sum(times) < 2:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    kilobytes = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return statistics.median(times), kilobytes * 1024 / 1e6


if __name__ == "__main__":
    only = sys.argv[1] if len(sys.argv) > 1 else ""
    print("| Work | Seconds | Peak memory of the process |\n| --- | --- | --- |")
    for name, setup in ((name, setup) for name, setup in JOBS.items() if only in name):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, megabytes = pool.submit(measure, setup).result()
        print(f"| {name} | {seconds:.3g} | {megabytes:,.0f} MB |", flush=True)
