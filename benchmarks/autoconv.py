"""How often AutoConv picks the quicker method; where the methods cross; and a refit of its cost model."""

import argparse
import pprint
import statistics
import time
from functools import partial

import numpy as np
from scipy.optimize import nnls
from tqdm import tqdm

from minidl.engine.tuned import columns, cost
from minidl.engine.tuned.fourier import FourierConv
from minidl.engine.tuned.geometry import ConvShape, Grid
from minidl.engine.tuned.memory import empty
from minidl.engine.tuned.outputs import Output
from minidl.engine.tuned.threads import sharing_cores
from minidl.layers.windows import Window

FIT_SEED, CHECK_SEED = 1, 4


def random_shapes(seed):
    """Shapes without end, leaving out those that im2col would need over about half a second for."""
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
        shape = make_shape(samples, channels, filters, size, kernel, stride, padding, groups)
        copied = np.prod(shape.output_shape[1:], dtype=float) * groups * shape.window_size
        if copied * (1 + shape.filters / 30) < 4e8 and samples * (channels + filters) * size**2 < 3e7:
            yield shape


def make_shape(samples, channels, filters, size, kernel, stride=1, padding=0, groups=1):
    grid = Grid.of(Window(kernel, stride, padding), (samples, channels, size, size))
    return ConvShape(samples, groups, channels // groups, filters // groups, grid)


def measure(shape, plans, rounds):
    """Median seconds, forward and backward, for each plan, in interleaved rounds. ``None`` stands for im2col."""
    (rows, cols), random = shape.grid, partial(np.random.default_rng(0).random, dtype=np.float32)
    bias = random(shape.groups * shape.filters)
    weight = random((len(bias), shape.channels, rows.kernel, cols.kernel))
    x = random(out=empty((shape.groups * shape.channels, rows.size, cols.size, shape.samples), weight))
    dy = random(out=empty(shape.output_shape, weight))

    def both_passes(plan):
        y = Output(dy.shape, x, bias)
        if plan is None:
            columns.forward(x, weight, shape, y)
            columns.backward(y.gradient(dy), x, weight, shape, need_dx=True)
        else:
            fourier = FourierConv(x, weight, shape, plan, keep=True)
            fourier.forward(y)
            fourier.backward(y.gradient(dy), need_dx=True)

    def run(plan):
        start = time.perf_counter()
        sharing_cores(partial(both_passes, plan))
        return time.perf_counter() - start

    slowest = max(run(plan) for plan in plans)
    times = [[run(plan) for plan in plans] for _ in range(rounds * (3 if slowest < 0.01 else 1))]
    return [statistics.median(column) for column in zip(*times)]


def sample_plans(shape, random):
    """For each transform, the plan that the model likes best and two that it likes less."""
    ranked = sorted((cost.estimate(shape, plan), plan.size, id(plan), plan) for plan in cost.plans(shape))
    for kind in {plan.kind: None for *_, plan in ranked}:
        near = [plan for guess, *_, plan in ranked if plan.kind is kind and guess < min(2.5 * ranked[0][0], 4e8)]
        yield from dict.fromkeys([near[0], *(near[i] for i in random.integers(len(near), size=2))] if near else [])


def timings(count):
    random = np.random.default_rng(0)
    for _, shape in zip(tqdm(range(count)), random_shapes(FIT_SEED)):
        plans = [None, *sample_plans(shape, random)]
        yield from ((shape, plan, seconds) for plan, seconds in zip(plans, measure(shape, plans, rounds=3)))


def fit(measured):
    """The weights, none negative, with the least relative error."""
    rows = {}
    for shape, plan, seconds in measured:
        counts = cost.fourier_counts(shape, plan) if plan else cost.im2col_counts(shape)
        relative = {name: count / (seconds * 1e9) for name, count in counts.items()}
        rows.setdefault(plan.kind.__name__ if plan else "im2col", []).append(relative)
    weights = {}
    for method, table in rows.items():
        matrix = np.array([list(row.values()) for row in table])
        solution = nnls(matrix / matrix.max(axis=0), np.ones(len(table)))[0] / matrix.max(axis=0)
        weights[method] = {name: float(f"{weight:.3g}") for name, weight in zip(table[0], solution) if weight}
    return weights


def check(count):
    fitted = {shape for _, shape in zip(range(2000), random_shapes(FIT_SEED))}
    unseen = (shape for shape in random_shapes(CHECK_SEED) if shape not in fitted)
    losses = []
    for _, shape in zip(tqdm(range(count)), unseen):
        times = dict(zip(("im2col", "fft"), measure(shape, [None, cost.choose_plan(shape)], rounds=5)))
        losses.append((times[cost.choose_method(shape)] / min(times.values()), shape))
    hits = sum(loss <= 1.15 for loss, _ in losses)
    print(f"within 15% of the quicker method on {hits} of {count} unseen shapes ({hits / count:.1%}); the worst:")
    for loss, shape in sorted(losses, reverse=True)[:5]:
        print(f"  {loss:.2f} times, {cost.choose_method(shape)}: {shape}")


def chart(path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.3), layout="constrained")
    kernels = [1, 3, 5, 7, 9, 11, 15, 21]
    for axes, sizes in zip(figure.subplots(1, 3), [(64, 1, 32, 28), (8, 16, 16, 64), (1, 1, 1, 512)]):
        shapes = [make_shape(*sizes, kernel, padding=kernel // 2) for kernel in kernels]
        times = 1e3 * np.array([measure(shape, [None, cost.choose_plan(shape)], 9) for shape in shapes])
        chosen = [row[int(cost.choose_method(shape) == "fft")] for row, shape in zip(times, shapes)]
        axes.semilogy(kernels, times, label=["Conv", "FFTConv"])
        axes.semilogy(kernels, chosen, "ko", fillstyle="none", label="AutoConv's choice")
        title = "batch {0}, {3}×{3}\n{1} to {2} channels".format(*sizes)
        axes.set(title=title, xlabel="kernel size", ylabel="ms, forward and backward", xticks=kernels)
    axes.legend()
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, default=300, help="how many shapes to time")
    parser.add_argument("--fit", action="store_true", help="print new CPU_WEIGHTS for the engine's cost.py")
    parser.add_argument("--chart", metavar="PNG", help="draw time against kernel size")
    args = parser.parse_args()
    if args.fit:
        pprint.pp(fit(timings(args.shapes)), width=120)
    elif args.chart:
        chart(args.chart)
    else:
        check(args.shapes)
