"""Print minidl's time over each peer's, as installed and with page faults off for all."""

import argparse
import itertools
import os
import re
import statistics
from functools import partial

import kernels
import nets
import recipes
import zoo
from harness import NO_PAGE_FAULTS, race, ratio

import minidl as dl

CONVS, RUNTIMES = (dl.AutoConv, dl.Conv, dl.FFTConv), ("ONNX Runtime", "OpenVINO")
KERNEL_SIZES = (10, 20, 30, 40, 50)


def step(make, samples=None):
    """PyTorch is tuned: it has fused Adam and in-place ReLU, and runs with the channels first and last."""
    peers = {last: partial(nets.torch_step, make, samples, last) for last in (True, False)}
    return partial(nets.our_step, make, samples), peers


def against(work, *peers):
    return partial(work, "minidl"), {peer: partial(work, peer) for peer in peers}


def matching(peer, *kinds):
    for kind in kinds:
        yield f"`match_template`, 50×50 in a {kind}", peer, 1.0, *against(partial(kernels.matching, kind=kind), peer)


def classifiers(makers=zoo.CLASSIFIERS):
    for make in makers:
        yield f"`{make.__name__}`, step", "PyTorch tuned", 0.9, *step(make)


def others():
    return classifiers(zoo.OTHERS)


def predict():
    """Small samples come 256 at a time, and large ones 16 or 32."""
    for make in *zoo.CLASSIFIERS, *zoo.OTHERS:
        samples = 256 if (batch := make().batch) >= 64 else batch
        peers = {name: partial(nets.runtime_predict, name, make, samples) for name in RUNTIMES}
        yield (
            f"`{make.__name__}`, `predict` of {samples}",
            "The quicker runtime",
            1.1,
            partial(nets.our_predict, make, samples),
            peers,
        )


def single():
    for make in *zoo.CLASSIFIERS, *zoo.OTHERS:
        peers = {last: partial(nets.torch_predict, make, 1, last) for last in (True, False)}
        yield f"`{make.__name__}`, one sample", "PyTorch eager", 0.8, partial(nets.our_call, make), peers


def lengths():
    for make in zoo.text, zoo.audio:
        varied, fixed = (partial(nets.lengths_step, make, each) for each in (True, False))
        yield f"`{make.__name__}`, a new length each step", "minidl, one length", 4.2, varied, {"fixed": fixed}


def cifar():
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the example sets it
    peers = {last: partial(recipes.torch_cifar, last) for last in (True, False)}
    yield "`train_cifar.py`, step", "PyTorch tuned", None, recipes.our_cifar, peers


def images():
    for k in 3, 4, 5, 6, 7, 8, 9, 11, 13, *KERNEL_SIZES[1:]:
        contenders = against(partial(kernels.one_image, k=k), "filter2D", "matchTemplate")
        yield f"`conv2d`, 1024×1024, k = {k}", "OpenCV, the quicker", 1.0, *contenders
    yield from matching("OpenCV", "grey photo", "colour photo", "grey screenshot", "colour screenshot")


def depthwise():
    shapes = [(96, 56), (384, 14), (768, 7)]
    for backward, samples, (channels, side), k in itertools.product((False, True), (1, 16), shapes, (3, 7, 13)):
        work = partial(kernels.depthwise, samples=samples, channels=channels, side=side, k=k, backward=backward)
        name = f"Depthwise {samples}×{channels}×{side}×{side}, k = {k}, {'both passes' if backward else 'forward'}"
        yield name, "PyTorch, the quicker", 0.8 if backward else 1.2, *against(work, "PyTorch", "channels_last")


def methods():
    auto, conv, fft = (partial(nets.our_step, partial(zoo.digits, kind)) for kind in CONVS)
    default = {"default": partial(nets.torch_step, zoo.digits, last=False, fused=False)}
    yield "`mnist_cnn` step, `AutoConv`", "PyTorch default", 1.0, auto, default
    yield "`mnist_cnn` step, `Conv`", "PyTorch default", 1.3, conv, default
    yield "`mnist_cnn` step, `FFTConv`", "minidl `Conv`", 0.9, fft, {"Conv": conv}
    for kind in CONVS:
        plain = partial(nets.our_step, partial(zoo.digits, kind), plain=True)
        yield f"`mnist_cnn` step, plain, `{kind.__name__}`", "PyTorch default", 2.5, plain, default
    im2col, loops = (partial(kernels.loops_or_im2col, method) for method in ("im2col", "loops"))
    yield "im2col, ten 3×3 filters on 8×3×32×32", "minidl loops", 0.005, im2col, {"loops": loops}
    yield "`spectral_cnn` step", "minidl `mnist_cnn`", None, partial(nets.our_step, zoo.spectral), {"mnist": auto}


def large():
    for k in KERNEL_SIZES:
        for peer, limit in ("scipy", 0.4), ("PyTorch", 0.25):
            yield f"Seven layers, k = {k}", peer, limit, *against(partial(kernels.seven_layers, k=k), peer)
    layers = {
        "8×16×128×128, 16 filters of 15×15": {"shape": (8, 16, 128, 128), "filters": 16, "k": 15},
        "Depthwise 8×64×56×56, 31×31": {"shape": (8, 64, 56, 56), "filters": 64, "k": 31, "groups": 64, "padding": 15},
    }
    for name, sizes in layers.items():
        for peers in ("PyTorch", "channels_last"), ("fft-conv-pytorch",):
            yield f"{name}, both passes", peers[0], 0.5, *against(partial(kernels.both_passes, **sizes), *peers)
    yield from matching("scikit-image", "grey photo")


def signals():
    for taps in 251, 1024, 4096:
        contenders = against(partial(kernels.causal, taps=taps), "PyTorch")
        yield f"A causal net of {taps:,} taps, both passes", "PyTorch", 0.1 if taps == 4096 else None, *contenders


def wide():
    work = partial(kernels.both_passes, shape=(1, 128, 256, 256), filters=128, k=15)
    contenders = against(work, "PyTorch")  # channels_last takes minutes here, and fft-conv-pytorch never finished
    yield "128 to 128 channels, 15×15 on 256×256, both passes", "PyTorch", 0.7, *contenders


def batches():
    for samples in (1, 512):
        yield f"`mnist_cnn` step, batch {samples}", "PyTorch tuned", None, *step(zoo.digits, samples)


TABLES = {
    table.__name__: table
    for table in (
        classifiers, others, predict, single, lengths, cifar, images, depthwise, methods, large, signals, wide, batches,
    )
}  # fmt: skip


def milliseconds(value):
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", choices=TABLES, default="classifiers")
    parser.add_argument("--only", default="", metavar="PATTERN", help="just the rows whose name matches this")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--quick", action="store_true", help="only with page faults off, which is the peers' best")
    args = parser.parse_args()
    os.environ["PYTHONWARNINGS"] = (
        "ignore::UserWarning,ignore::DeprecationWarning"  # fft-conv-pytorch warns on every call
    )
    print("| Work | Peer | Target |" + " As installed |" * (not args.quick) + " Page faults off |")
    print("| --- " * (5 - args.quick) + "|")
    shares = []
    for work, peer, target, ours, peers in TABLES[args.table]():
        if not re.search(args.only, work):
            continue
        cells = []
        for environment in ({}, NO_PAGE_FAULTS)[args.quick :]:
            same_work = "spectral" not in work
            times = race({"ours": ours, **peers}, args.rounds, environment, agree=same_work)
            share, our_ms, their_ms = ratio(times, "ours", peers)
            missed = " **missed**" if target and share > target else ""
            cells.append(
                f"{share:.{2 if share > 0.02 else 4}f}{missed} ({milliseconds(our_ms)} / {milliseconds(their_ms)} ms)"
            )
        print(f"| {work} | {peer} | {target or ''} | {' | '.join(cells)} |", flush=True)
        shares.append(share)
    print(f"\nThe geometric mean of the last column is {statistics.geometric_mean(shares or [1]):.2f}.")


if __name__ == "__main__":
    main()
