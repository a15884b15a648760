"""Time contenders fairly: each in its own process, in interleaved rounds, once their results agree."""

import contextlib
import multiprocessing
import os
import statistics
import time

import numpy as np

NO_PAGE_FAULTS = {"MALLOC_TRIM_THRESHOLD_": "1000000000", "MALLOC_MMAP_THRESHOLD_": "1000000000"}
ROUND_SECONDS = 0.25


def race(contenders, rounds, environment=(), agree=True):
    """Seconds a call, one figure a round, for each name in ``contenders``.

    A contender is a picklable function that sets up and returns ``run``. Their first results must ``agree``. If ``run``
    has a count of ``steps``, the figure is for one of them.
    """
    with contextlib.ExitStack() as stack:
        pipes = {name: stack.enter_context(_process(setup, environment)) for name, setup in contenders.items()}
        (first, expected), *others = [(name, pipe.recv()) for name, pipe in pipes.items()]
        for name, result in others if agree else ():
            error = np.abs(result - expected).max() / np.abs(expected).max()
            if result.shape != expected.shape or not error <= 2e-3:
                raise SystemExit(f"{name} disagrees with {first}: relative error {error:.1e}")
        times = {name: [] for name in pipes}
        for _ in range(rounds + 1):
            for name, pipe in pipes.items():
                time.sleep(0.05)  # lets the last contender's threads stop spinning
                pipe.send("go")
                times[name].append(pipe.recv())
        return {name: seconds[1:] for name, seconds in times.items()}  # the first round only warms up


def ratio(times, ours, peers):
    """Our time over the quickest peer's: the median over rounds, and both median times in milliseconds."""
    best = min(peers, key=lambda name: statistics.median(times[name]))
    ratios = [a / b for a, b in zip(times[ours], times[best])]
    return statistics.median(ratios), 1e3 * statistics.median(times[ours]), 1e3 * statistics.median(times[best])


@contextlib.contextmanager
def _process(setup, environment):
    context = multiprocessing.get_context("spawn")
    pipe, far_end = context.Pipe()
    process = context.Process(target=_serve, args=(setup, far_end), daemon=True)
    before = dict(os.environ)
    os.environ.update(environment)
    process.start()
    os.environ.clear()
    os.environ.update(before)
    far_end.close()
    try:
        yield pipe
    finally:
        process.terminate()
        process.join()


def _serve(setup, pipe):
    run = setup()
    pipe.send(np.asarray(run(), np.float64))
    while pipe.recv():
        pipe.send(timed(run))


def timed(run):
    """One round's figure."""
    times = []
    while sum(times) < ROUND_SECONDS:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times) / getattr(run, "steps", 1)
