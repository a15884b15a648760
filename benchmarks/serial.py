"""The share of a one-thread MNIST step that more threads could not take: Python, and stages of a single task."""

import time

import minidl as dl
from minidl.engine.cpu.runtime import team


def main():
    train, net = dl.data.mnist()[0], dl.models.mnist_cnn()
    optimizer, lead, shared = dl.Adam(net.parameters()), team.lead, []

    def timed_lead(board, tasks, count, arrays):
        start = time.perf_counter()
        lead(board, tasks, count, arrays)
        shared.append((time.perf_counter() - start) * (count > 1))

    team.current, team.lead = team.Team(1), timed_lead
    dl.fit(net, optimizer, train[:1024], epochs=1, progress=False)
    shared.clear()
    seconds = dl.fit(net, optimizer, train[:32000], epochs=1, progress=False)[0].seconds
    print(
        f"a step takes {seconds / 500 * 1e3:.2f} ms, and {1 - sum(shared) / seconds:.1%} of it is on one thread alone"
    )


if __name__ == "__main__":
    main()
