"""Run both experiments of the Fourier CNN paper, and set our figures beside its own."""

import argparse
import dataclasses
import statistics
import time
from pathlib import Path

import command_line
import numpy as np
from tqdm import tqdm

import minidl as dl

CONVS = {"ordinary": dl.Conv, "Fourier": dl.FFTConv}
# The paper's figures, ordinary then Fourier, from PyTorch 1.8 on an RTX 2070.
PAPER_ACCURACY, PAPER_SECONDS = (0.9885, 0.9889), (49.94, 46.32)
PAPER_KERNELS = {
    10: (1.9619, 1.6215),
    20: (1.9527, 1.6124),
    30: (1.9397, 1.5997),
    40: (1.9617, 1.5881),
    50: (2.1126, 1.5623),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small version that takes seconds")
    parser.add_argument("--device", default="auto", help="cpu, cuda, cuda:N, or auto (the default)")
    parser.add_argument("--out", type=Path, default="runs/paper", metavar="DIR", help="default runs/paper")
    parser.add_argument("--plain", action="store_true", help="run only the plain layers, without the engine")
    args = parser.parse_args()
    with dl.engine.switched_off(args.plain):
        reproduce(args)


def reproduce(args):
    device = dl.resolve_device(args.device)
    figure = dl.plots.new_figure(6, 3.8)  # first, so that a missing matplotlib shows before the training
    args.out.mkdir(parents=True, exist_ok=True)
    epochs, samples, side, rounds = (2, 1000, 352, 1) if args.quick else (20, 60000, 1024, 3)

    runs = train_both(device, epochs, samples)
    dl.plots.curves(runs, args.out / "curves.png")
    times = time_large_kernels(device, side, rounds)
    draw_times(figure, times, side).savefig(args.out / "kernel_size.png", dpi=100)
    text = f"{table(runs, times, device)}\n"
    if args.quick:
        text = f"A quick run, on {samples:,} images and {side}x{side} pixels, so not comparable.\n\n{text}"
    (args.out / "results.md").write_text(text)
    print(f"\n{text}\nwrote curves.png, kernel_size.png and results.md in {args.out}")


def train_both(device, epochs, samples):
    """The nets take turns, an epoch each, so that a machine's changing speed is fair to both."""
    train, test = dl.data.mnist()
    train, test = train[:samples].to(device), test[:samples].to(device)
    nets, runs = {}, {name: [] for name in CONVS}
    for name, conv in CONVS.items():
        dl.seed(0)
        net = dl.models.mnist_cnn(conv).to(device)
        nets[name] = net, dl.Adam(net.parameters(), lr=0.001)
    for epoch in tqdm(range(1, epochs + 1), "MNIST epochs"):
        for name, (net, optimizer) in nets.items():
            dl.seed(epoch)
            (record,) = dl.fit(net, optimizer, train, epochs=1, batch_size=64, progress=False)
            loss, accuracy = dl.evaluate(net, test)
            runs[name].append(dataclasses.replace(record, epoch=epoch, val_loss=loss, val_accuracy=accuracy))
    return runs


def time_large_kernels(device, side, rounds):
    """Seconds for a forward pass of seven one-channel layers, by kernel size: ordinary, then Fourier."""
    x = dl.to_device(np.random.default_rng(0).random((1, 1, side, side), np.float32), device)

    def seconds(net):
        start = time.perf_counter()
        net(x)
        dl.synchronize()
        return time.perf_counter() - start

    times = {}
    for k in tqdm(PAPER_KERNELS, "kernel sizes"):
        nets = [
            dl.compile(dl.Sequential(*(layer for _ in range(7) for layer in (conv(1, 1, k), dl.ReLU())))).to(device)
            for conv in CONVS.values()
        ]
        _, *measured = [[seconds(net) for net in nets] for _ in range(1 + rounds)]  # the first round warms up
        times[k] = [statistics.median(column) for column in zip(*measured)]
    return times


def draw_times(figure, times, side):
    axes = figure.subplots()
    for i, name in enumerate(CONVS):
        for source, figures, style in ("minidl", times, "o-"), ("the paper", PAPER_KERNELS, "x:"):
            axes.semilogy(
                figures.keys(), [row[i] for row in figures.values()], f"C{i}{style}", label=f"{name}, {source}"
            )
    axes.set(xlabel="kernel size", ylabel="seconds", title=f"Seven layers on {side}×{side}", xticks=list(times))
    axes.legend()
    axes.grid(alpha=0.3)
    return figure


def table(runs, times, device):
    def timing(ordinary, fourier):
        return f"{ordinary:.4g} s", f"{fourier:.4g} s", f"{1 - fourier / ordinary:.1%}"

    def accuracy(ordinary, fourier):
        return f"{ordinary:.2%}", f"{fourier:.2%}", ""

    rows = [("", "Paper, ordinary", "Fourier", "time saved", f"minidl on {device}, ordinary", "Fourier", "time saved")]
    rows.append(("---",) * 7)
    first = min(5, len(runs["ordinary"]))
    for epoch in sorted({first, len(runs["ordinary"])}):
        ours = (run[epoch - 1].val_accuracy for run in runs.values())
        rows.append((f"Test accuracy, epoch {epoch}", *accuracy(*PAPER_ACCURACY), *accuracy(*ours)))
    ours = (sum(record.seconds for record in run[:first]) for run in runs.values())
    rows.append((f"Time for {first} epochs", *timing(*PAPER_SECONDS), *timing(*ours)))
    rows += [(f"Seven layers, k = {k}", *timing(*PAPER_KERNELS[k]), *timing(*times[k])) for k in times]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    command_line.run(main)
