"""Time a step of mnist_cnn on one rank and on all, by turns. Run it as: mpiexec -n 2 python benchmarks/ranks.py"""

import os
import statistics
import time

os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
import zoo
from mpi4py import MPI

import minidl as dl

COMM, ROUNDS, SAMPLES = MPI.COMM_WORLD, 7, 1 << 14


def wait_for_all():
    """Without spinning, which would disturb the rank that is being timed."""
    request = COMM.Ibarrier()
    while not request.Test():
        time.sleep(0.01)


def step_seconds(batch_size, comm):
    """From the second epoch's own clock, so that the checks at the start of ``fit`` do not count."""
    case, x, y = zoo.build(zoo.digits, SAMPLES)
    net, data, seconds = case.net, dl.Dataset(x, y), 0
    if comm or not COMM.rank:
        records = dl.fit(
            net, dl.Adam(net.parameters()), data, epochs=2, batch_size=batch_size, progress=False, comm=comm
        )
        seconds = records[1].seconds * batch_size / SAMPLES
    wait_for_all()
    return seconds


def all_reduce_seconds(numbers):
    mine, total = np.ones((2, numbers), np.float32)
    start = time.perf_counter()
    for _ in range(1000):
        COMM.Allreduce(mine, total)
    return (time.perf_counter() - start) / 1000


def main():
    lines = []
    for batch_size in 64, 256:
        rounds = [(step_seconds(batch_size, None), step_seconds(batch_size, COMM)) for _ in range(ROUNDS)]
        alone, shared = (1e3 * statistics.median(times) for times in zip(*rounds))
        gain = statistics.median(one / many for one, many in rounds)
        lines.append(
            f"batch {batch_size}: {alone:.1f} ms on one rank, {shared:.1f} on {COMM.size}: {gain:.2f} times as quick"
        )
    numbers = sum(parameter.value.size for parameter in dl.models.mnist_cnn().parameters())
    lines.append(f"an all-reduce of {4 * numbers:,} bytes takes {1e3 * all_reduce_seconds(numbers):.2f} ms")
    if not COMM.rank:
        print("\n".join(lines))


if __name__ == "__main__":
    main()
