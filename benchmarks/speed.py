"""Print minidl's time over each peer's, as installed and with page faults off for all."""

import argparse
import itertools
import os
from functools import partial

import kernels
import nets
from harness import NO_PAGE_FAULTS, race, ratio

KERNEL_SIZES = (10, 20, 30, 40, 50)


def step(name, samples=64):
    return partial(nets.our_step, name, samples), {"tuned": partial(nets.torch_step, name, samples)}


def against(work, *peers):
    return partial(work, "minidl"), {peer: partial(work, peer) for peer in peers}


def matching(peer, *kinds):
    for kind in kinds:
        yield f"`match_template`, 50×50 in a {kind}", peer, 1.0, *against(partial(kernels.matching, kind=kind), peer)


def headline():
    yield "`mnist_cnn` step, batch 64", "PyTorch tuned", 0.55, *step("mnist")
    yield "`mnist_cnn` step, batch 1", "PyTorch tuned", 1.0, *step("mnist", 1)
    yield "`train_mnist_best.py` net, step", "PyTorch tuned", 0.7, *step("best")
    yield "Residual net, step on 64×3×32×32", "PyTorch tuned", 0.8, *step("residual")
    by_batch = {size: partial(nets.onnx_predict, "mnist", None, size) for size in (32, 64, 128, 256)}
    yield "`predict`, 10,000 digits", "ONNX Runtime, best batch", 0.7, nets.our_predict, by_batch


def others():
    for name in nets.OTHERS:
        yield f"The `{name}` net, step", "PyTorch tuned", 1.0, *step(name)


def activations():
    for name, activation in itertools.product(("mnist", "best", "lenet", "residual"), nets.ACTIVATIONS):
        ours, relu = partial(nets.our_step, name, activation=activation), partial(nets.our_step, name)
        yield f"The `{name}` net with `{activation}`, step", "minidl with `ReLU`", 1.15, ours, {"ReLU": relu}


def photos():
    for title, name, samples, batch_size, target in [
        ("ResNet-18, `predict` of one photo", "resnet18", 1, 1, 0.9),
        ("ResNet-18, `predict` of 16, one at a time", "resnet18", 16, 1, 0.9),
        ("ResNet-18, `predict` of one batch of 16", "resnet18", 16, 16, 0.9),
        ("ConvNeXt-atto, `predict` of one batch of 16", "convnext", 16, 16, 1.1),
    ]:
        work = name, samples, batch_size
        ours, formats = partial(nets.our_predict, *work), {"tuned": True, "default": False}
        yield title, "PyTorch", target, ours, {key: partial(nets.torch_predict, *work, x) for key, x in formats.items()}
        yield title, "ONNX Runtime", None, ours, {"onnx": partial(nets.onnx_predict, *work)}
    yield "ResNet-18, step at batch 16", "PyTorch tuned", 1.0, *step("resnet18", 16)
    yield "ConvNeXt-atto, step at batch 16", "PyTorch tuned", None, *step("convnext", 16)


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
    auto, conv, fft = (partial(nets.our_step, "mnist", conv=name) for name in ("AutoConv", "Conv", "FFTConv"))
    default = {"default": partial(nets.torch_step, "mnist", tuned=False)}
    yield "`mnist_cnn` step, `AutoConv`", "PyTorch default", 1.0, auto, default
    yield "`mnist_cnn` step, `Conv`", "PyTorch default", 1.3, conv, default
    yield "`mnist_cnn` step, `FFTConv`", "minidl `Conv`", 0.928, fft, {"Conv": conv}
    for name in "AutoConv", "Conv", "FFTConv":
        plain = partial(nets.our_step, "mnist", conv=name, plain=True)
        yield f"`mnist_cnn` step, plain, `{name}`", "PyTorch default", 2.5, plain, default
    im2col, loops = (partial(kernels.loops_or_im2col, method) for method in ("im2col", "loops"))
    yield "im2col, ten 3×3 filters on 8×3×32×32", "minidl loops", 0.005, im2col, {"loops": loops}
    yield "`spectral_cnn` step", "minidl `mnist_cnn`", None, partial(nets.our_step, "spectral"), {"mnist": auto}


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
        yield f"`mnist_cnn` step, batch {samples}", "PyTorch tuned", None, *step("mnist", samples)


def gpu(theirs="cuda", samples=64, steps=200, side=1024, sizes=KERNEL_SIZES):
    """channels_last is not always the quicker on a GPU, so PyTorch runs both ways."""
    for name, target in ("mnist", 1.0), ("residual", None):
        ours = partial(nets.our_step, name, samples, device="cuda", steps=steps)
        peers = {tuned: partial(nets.torch_step, name, samples, tuned, theirs, steps) for tuned in (True, False)}
        yield f"The {name} net's step, batch {samples}, GPU", f"PyTorch eager on {theirs}", target, ours, peers
    for k in sizes:
        ours, peer = (
            partial(kernels.seven_layers, who, k, on, side) for who, on in [("minidl", "cuda"), ("torch", theirs)]
        )
        yield f"Seven layers, k = {k}, GPU", f"PyTorch on {theirs}", 0.5 if k >= 30 else None, ours, {"torch": peer}


def gpu_trial():
    """Shows only that the code above runs, as it can on an emulated GPU."""
    return gpu("cpu", samples=4, steps=2, side=220, sizes=[30])


TABLES = {
    table.__name__: table
    for table in (
        headline, others, activations, photos, images, depthwise, methods, large, signals, wide, batches, gpu, gpu_trial
    )
}  # fmt: skip


def milliseconds(value):
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", choices=TABLES, default="headline")
    parser.add_argument("--only", default="", metavar="TEXT", help="just the rows whose name holds this")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--quick", action="store_true", help="only with page faults off, which is the peers' best")
    args = parser.parse_args()
    os.environ["PYTHONWARNINGS"] = (
        "ignore::UserWarning,ignore::DeprecationWarning"  # fft-conv-pytorch warns on every call
    )
    print("| Work | Peer | Target |" + " As installed |" * (not args.quick) + " Page faults off |")
    print("| --- " * (5 - args.quick) + "|")
    for work, peer, target, ours, peers in TABLES[args.table]():
        if args.only not in work:
            continue
        cells = []
        for environment in ({}, NO_PAGE_FAULTS)[args.quick :]:
            same_work = "spectral" not in work and args.table != "activations"
            times = race({"ours": ours, **peers}, args.rounds, environment, agree=same_work)
            share, our_ms, their_ms = ratio(times, "ours", peers)
            missed = " **missed**" if target and share > target else ""
            cells.append(
                f"{share:.{2 if share > 0.02 else 4}f}{missed} ({milliseconds(our_ms)} / {milliseconds(their_ms)} ms)"
            )
        print(f"| {work} | {peer} | {target or ''} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
