"""The share of this machine's matrix-product rate that one training step of mnist_cnn reaches."""

import math

import kernels
import nets
from harness import race, ratio

SIDE, BATCH = 2048, 64


def large_product():
    a = kernels.noise(SIDE, SIDE)
    return lambda: (a @ a)[0]


def mnist_step():
    return nets.our_step("mnist", BATCH)


def step_multiplications():
    """Real multiplications in the step's matrix products: by the definition of convolution, and as minidl does them."""
    first, affine = 2 * 32 * 25 * 24 * 24 * BATCH, 3 * (1024 * 128 + 128 * 10) * BATCH

    def transform(side, times_across):  # to 6x12x3 numbers and back; the backward pass goes across x and w again
        return 2 * 12 * side * side + times_across * 6 * 36 * 2 * side

    transforms = BATCH * (32 * transform(12, 3) + 64 * transform(8, 2)) + 32 * 64 * transform(5, 3)
    mixing = 3 * math.prod([6, 12, 3, 64, 32, BATCH])
    return first + affine + 3 * 64 * 800 * 8 * 8 * BATCH, first + affine + transforms + mixing


if __name__ == "__main__":
    times = race({"step": mnist_step, "product": large_product}, rounds=15, agree=False)
    share, _, product_ms = ratio(times, "step", ["product"])
    print(f"a {SIDE}x{SIDE} float32 product runs at {2 * SIDE**3 / product_ms / 1e6:.0f} GFLOPS")
    for name, count in zip(("by the definition", "as done"), step_multiplications()):
        print(f"the step, {name}: {2 * count / 1e9:.2f} GFLOP, {count / SIDE**3 / share:.0%} of that rate")
