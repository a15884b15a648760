"""How often AutoConv picks the engine's quickest method, and where the methods cross."""

import argparse
import statistics
import time
from unittest import mock

import numpy as np
from tqdm import tqdm

import minidl as dl
from minidl.engine.cpu.conv import choice
from minidl.engine.geometry import conv_shape

TUNING_SEED, CHECK_SEED = 1, 5  # the constants in choice.py were set on the first 400 shapes of the first


def random_cases(seed):
    """Layers and input shapes without end, leaving out those that the direct method needs over about 0.2 s for."""
    pick = np.random.default_rng(seed).choice
    while True:
        samples = int(pick([1, 1, 2, 4, 8, 16, 32, 64, 64, 128, 256]))
        channels, filters = (int(pick([1, 3, 8, 16, 32, 64, 128])) for _ in range(2))
        size = int(pick([8, 12, 14, 20, 28, 32, 56, 64, 100, 128, 256, 512, 1024]))
        kernel, stride = int(pick([1, 3, 3, 3, 5, 5, 7, 9, 11, 15, 21, 31, 51])), int(pick([1, 1, 1, 1, 2, 3]))
        groups, padding = int(pick([1, 1, 1, 1, 4, channels])), int(pick([0, kernel // 2]))
        if pick(12) == 0:  # one large grey image, as in filtering
            samples, channels, filters, groups, size = 1, 1, 1, 1, int(pick([256, 400, 512, 700, 1024]))
        filters = channels if groups == channels else filters
        if channels % groups or filters % groups or kernel > size:
            continue
        work = samples * (size / stride) ** 2 * kernel**2 * channels * max(filters / groups, 1 if groups > 4 else 8)
        if work < 3e9 and samples * (channels + filters) * size**2 < 2e7:
            options = {"stride": stride, "padding": padding, "groups": groups}
            yield dl.Conv(channels, filters, kernel, **options), (samples, channels, size, size)


def rivals(layer, x_shape):
    """AutoConv's plan first, then the one that it likes best for each other method and use of the lanes."""
    ranked = sorted(choice.plans(conv_shape(layer, x_shape)), key=choice.cost)
    best = {}
    for plan in ranked:
        if choice.cost(plan) < 10 * choice.cost(ranked[0]):
            best.setdefault((plan.method, plan.lanes), plan)
    return list(best.values())


def measure(layer, x_shape, plans, rounds=5):
    """Median seconds, forward and backward, for each plan, in interleaved rounds. The channels lie last in memory."""
    samples, channels, *size = x_shape
    x = np.random.default_rng(0).random((samples, *size, channels), np.float32).transpose(0, 3, 1, 2)
    nets = {plan: dl.compile(layer) for plan in plans}  # each keeps the plan that it is first given

    def run(plan):
        with mock.patch.object(choice, "choose", lambda *_: plan):
            start = time.perf_counter()
            nets[plan].backward(*nets[plan].forward(x))
            return time.perf_counter() - start

    slowest = [max(map(run, plans)) for _ in range(2)][1]
    times = [list(map(run, plans)) for _ in range(rounds * (4 if slowest < 0.005 else 1))]
    return [statistics.median(column) for column in zip(*times)]


def check(count):
    tuned_on = {(repr(layer), shape) for _, (layer, shape) in zip(range(400), random_cases(TUNING_SEED))}
    unseen = ((layer, shape) for layer, shape in random_cases(CHECK_SEED) if (repr(layer), shape) not in tuned_on)
    losses = []
    for _, (layer, shape) in zip(tqdm(range(count), disable=None), unseen):
        plans = rivals(layer, shape)
        times = measure(layer, shape, plans)
        losses.append(
            (times[0] / min(times), f"{layer} on {shape}, {plans[0][1:4]} for {plans[np.argmin(times)][1:4]}")
        )
    hits = sum(loss <= 1.2 for loss, _ in losses)
    print(f"within 20% of the quickest method on {hits} of {count} unseen shapes ({hits / count:.1%}); the worst:")
    for loss, case in sorted(losses, reverse=True)[:5]:
        print(f"  {loss:.2f} times: {case}")


def chart(path):
    from matplotlib.figure import Figure

    figure, kernels = Figure(figsize=(10, 3.3), layout="constrained"), [1, 3, 5, 7, 9, 11, 15, 21]
    cases = {
        "16 to 16 channels": (8, 16, 1, 64),
        "depthwise, 96 channels": (8, 96, 96, 56),
        "one image": (1, 1, 1, 1024),
    }
    for axes, (title, (samples, channels, groups, size)) in zip(figure.subplots(1, 3), cases.items()):
        times, shape = [], (samples, channels, size, size)
        for k in kernels:
            layer = dl.Conv(channels, channels, k, padding=k // 2, groups=groups)
            plans = [choice.choose(conv_shape(layer, shape), method) for method in ("direct", "fft", "auto")]
            times.append(measure(layer, shape, plans))
        times = 1e3 * np.array(times)
        axes.semilogy(kernels, times[:, :2], label=["Conv", "FFTConv"])
        axes.semilogy(kernels, times[:, 2], "ko", fillstyle="none", label="AutoConv")
        title += f"\nbatch {samples}, {size}×{size}"
        axes.set(title=title, xlabel="kernel size", ylabel="ms, forward and backward", xticks=kernels)
    axes.legend()
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, default=300, help="how many shapes to time")
    parser.add_argument("--chart", metavar="PNG", help="draw time against kernel size")
    args = parser.parse_args()
    chart(args.chart) if args.chart else check(args.shapes)
