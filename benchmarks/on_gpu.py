"""Check each net of the zoo on a GPU, and race it against eager PyTorch. It runs from a checkout, with no install."""

import argparse
import copy
import statistics
import sys
import time
import traceback
from functools import partial
from pathlib import Path

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))

import kernels
import nets
import numpy as np
import zoo
from harness import ratio, timed

import minidl as dl

MOST_SECONDS = 420  # after which no row starts


def disagreement(make):
    """The relative errors of a compiled net's outputs and gradients on the GPU, beside the plain layers' on the CPU."""
    (case, x, y), results = zoo.build(make, 4), []
    for device in "cpu", "cuda":
        net = copy.deepcopy(case.net).to(device)
        dl.seed(0)
        with dl.engine.switched_off(device == "cpu"):
            outputs, cache = (model := dl.compile(net)).forward(dl.to_device(x, device))
            model.backward_params(getattr(dl, case.loss)(outputs, dl.to_device(y, device))[1], cache)
        gradients = np.concatenate([dl.to_numpy(parameter.grad) for parameter in net.parameters()], axis=None)
        results.append((dl.to_numpy(outputs), gradients))
    return [np.linalg.norm(found - expected) / np.linalg.norm(expected) for expected, found in zip(*results)]


def race(contenders, rounds):
    """In one process, since a GPU's work has ended when each ``run`` returns. The first two rounds only warm up."""
    seconds = [[timed(run) for run in contenders.values()] for _ in range(rounds + 2)][2:]
    return ratio(dict(zip(contenders, zip(*seconds))), "ours", contenders.keys() - {"ours"})


def step(make, theirs, samples, steps, rounds):
    """A gradient may differ more than an output, since rounding can tip a ReLU or a MaxPool the other way."""
    outputs, gradients = disagreement(make)
    if not (outputs < 1e-4 and gradients < 3e-2):
        raise AssertionError(f"the outputs are off by {outputs:.1e}, and the gradients by {gradients:.1e}")
    peers = {last: nets.torch_step(make, samples, last, device=theirs, steps=steps) for last in (True, False)}
    return race({"ours": nets.our_step(make, samples, "cuda", steps=steps), **peers}, rounds)


def large_kernels(k, theirs, side, rounds):
    ours, peer = kernels.seven_layers("minidl", k, "cuda", side), kernels.seven_layers("torch", k, theirs, side)
    np.testing.assert_allclose(ours(), expected := peer(), atol=2e-3 * abs(expected).max())
    return race({"ours": ours, "torch": peer}, rounds)


def rows(small):
    theirs, samples, steps, rounds = ("cpu", 4, 2, 1) if small else ("cuda", None, None, 3)
    for make in (zoo.digits, zoo.table) if small else (*zoo.CLASSIFIERS, *zoo.OTHERS):
        yield f"`{make.__name__}`, step", partial(step, make, theirs, samples, steps, rounds)
    for k in (30,) if small else (10, 30, 50):
        yield f"Seven layers, k = {k}", partial(large_kernels, k, theirs, 220 if small else 1024, rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="only try a few rows, with PyTorch on the CPU")
    small, started, shares, wrong = parser.parse_args().small, time.perf_counter(), [], []
    dl.resolve_device("cuda")
    cupy = sys.modules["cupy"]
    print(f"minidl {dl.__version__}, CuPy {cupy.__version__}, on {cupy.cuda.runtime.getDeviceProperties(0)['name']!r}")
    print("| Work | minidl, ms | PyTorch, ms | Ratio |\n| --- | --- | --- | --- |")
    for name, work in rows(small):
        if time.perf_counter() - started > MOST_SECONDS:
            print(f"| {name} | out of time: run it again, now that CuPy has kept its kernels | | |")
            continue
        try:
            share, ours, theirs = work()
        except Exception:  # the other rows are still worth reporting
            traceback.print_exc()
            wrong.append(name)
            continue
        shares.append(share)
        print(f"| {name} | {ours:.3g} | {theirs:.3g} | {share:.3g} |", flush=True)
    print(f"\nThe geometric mean is {statistics.geometric_mean(shares or [1]):.2f}.")
    sys.exit(f"failed: {', '.join(wrong)}" if wrong else 0)


if __name__ == "__main__":
    main()
