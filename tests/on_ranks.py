"""What test_mpi.py runs on each rank. The oracle is the same call without ``comm``."""

import contextlib
import functools
import io
import os
import pickle
import signal
import sys
import threading
import time
from pathlib import Path

import cupy_on_cpu
import numpy as np
import pytest
from helpers import close, same_state, small_data, small_net
from mpi4py import MPI

import minidl as dl
from minidl.engine import cores
from minidl.training import collectives

COMM = MPI.COMM_WORLD
RANK, LAST = COMM.rank, COMM.size - 1


def steady_net():
    return dl.Sequential(dl.Conv(1, 4, 3), dl.Tanh(), dl.Flatten(), dl.Affine(144, 3)).astype("float64")


def start(make=small_net, seed=RANK, device="cpu"):
    dl.seed(seed)
    net = make().to(device)
    return net, dl.Adam(net.parameters(), 0.01)


def fit(net, optimizer, data=None, *validation, comm=COMM, **options):
    options = {"epochs": 2, "batch_size": 16, "progress": False} | options
    return dl.fit(net, optimizer, small_data(50) if data is None else data, *validation, comm=comm, **options)


def agreed(*values):
    assert len(set(COMM.allgather(pickle.dumps(values)))) == 1


def all_alike(net, optimizer):
    agreed([array.tobytes() for array in (net.state_dict() | optimizer.state_dict()).values()], optimizer.lr)


def check_the_result_is_one_processs():
    weighted = functools.partial(dl.softmax_loss, weights=np.array([1, 5, 0.1]), ignore=2)
    smoothed = functools.partial(dl.softmax_loss, weights=np.array([1, 5, 0]), label_smoothing=0.2)
    cases = [(16, dl.softmax_loss, 11), (1, dl.softmax_loss, 1), (2, weighted, 7), (64, weighted, 2), (4, smoothed, 9)]
    for size, loss, held_out in [*cases, *((size, lambda *pair: weighted(*pair), 20) for size in (2, 7))]:
        options = {"batch_size": size, "loss": loss, "metric": lambda y, labels: np.median(y[:, 0] * labels)}
        pairs, data = (start(steady_net), start(steady_net, seed=0)), (small_data(23), small_data(held_out))
        state = dl.rng().bit_generator.state
        dl.rng().random(RANK)
        found = fit(*pairs[0], *data, **options)
        dl.rng().bit_generator.state = state
        for ours, theirs in zip(found, fit(*pairs[1], *data, comm=None, **options), strict=True):
            assert vars(ours) == pytest.approx(vars(theirs) | {"seconds": ours.seconds}, rel=1e-9)
        for name, expected in pairs[1][0].state_dict().items():
            close(pairs[0][0].state_dict()[name], expected, 1e-9)
        all_alike(*pairs[0])
        agreed(found, pairs[0][0].classes)


def check_data_that_is_read_and_on_step():
    data, seen = small_data(21), []
    lazy = dl.Dataset(range(21), data.y, read=lambda keys: np.stack([data.x[key] for key in keys]))
    for each, comm in (lazy, COMM), (data, None):
        net, optimizer = start(steady_net, seed=0)

        def watch(loss, net=net):
            seen.append([loss, net[0].weight.grad.sum()])

        fit(net, optimizer, each, each[:1], batch_size=2, epochs=1, comm=comm, on_step=watch)
    close(seen[:10], seen[10:], 1e-9)


def check_ranks_draw_apart_and_end_alike():
    noise = []
    net, optimizer = start(lambda: dl.Sequential(small_net(), dl.BatchNorm(3)))
    fit(net, optimizer, small_data(51), augment=lambda x: noise.append(dl.rng().random()) or x)  # the last batch is 3
    draws = [draw for each in COMM.allgather(noise) for draw in each]
    assert len(set(draws)) == len(draws) == 2 * (3 * COMM.size + 1)
    all_alike(net, optimizer)


def check_one_all_reduce_a_step_and_shared_cores():
    class Counting(MPI.Intracomm):
        def Allreduce(self, *buffers):
            events.append("reduce")
            super().Allreduce(*buffers)

    def augment(x):
        events.append(cores.thread_count(cores.core_sharers.get()))
        return x

    events, threads = [], min(max(len(os.sched_getaffinity(0)) // COMM.size, 1), 8)
    fit(*start(), small_data(48), epochs=1, augment=augment, comm=Counting(COMM))
    assert events[events.index(threads) :][:5] == [threads, "reduce"] * 2 + [threads]


def check_rank_0_prints_and_a_run_resumes():
    def slow_down(record):
        optimizer.lr *= 1 if RANK else 0.5

    results, path = [], f"run{RANK}"
    for lengths, checkpoint in ((3,), None), ((1, 3, 3), path):
        for epochs in lengths:
            net, optimizer = start()
            with contextlib.redirect_stdout(io.StringIO()) as out:
                options = {"checkpoint": checkpoint, "on_epoch": slow_down, "patience": 5, "progress": True}
                records = fit(net, optimizer, None, small_data(9), epochs=epochs, **options)
            assert bool(out.getvalue()) <= (RANK == 0)
        results.append((net.state_dict(), [record.loss for record in records]))
        all_alike(net, optimizer)
    assert same_state(results[0][0], results[1][0]) and results[0][1] == results[1][1]
    assert Path(path).exists() == (RANK == 0) and optimizer.lr == 0.01 / 8
    with pytest.raises(ValueError, match="different run"):
        fit(*start(), batch_size=8, checkpoint=path)


def check_rank_0s_options_count():
    net, optimizer = start()
    fit(net, optimizer, on_epoch=lambda record: setattr(optimizer, "betas", (0.5 / (1 + RANK), 0.9)))
    assert optimizer.betas == (0.5, 0.9)


def check_one_rank_stops_all():
    assert len(fit(*start(), epochs=9, on_epoch=(lambda record: record.epoch == 2) if RANK == LAST else None)) == 2


def check_a_failure_on_one_rank_ends_all_and_leaves_no_mark(device="cpu"):
    def fail(*_):
        raise KeyError("mine")

    def interrupt(*_):
        raise KeyboardInterrupt

    for culprit in 0, LAST:
        for spoil, error in (
            (lambda x: x * np.nan, FloatingPointError),
            (fail, Exception),
            (interrupt, KeyboardInterrupt),
        ):
            (net, optimizer), states = start(device=device), []

            def augment(x, net=net, states=states, spoil=spoil if culprit == RANK else None):
                states.append(net.state_dict())
                return spoil(x) if spoil and len(states) == 3 else x

            with pytest.raises(error, match="mine" if spoil is fail else None), np.errstate(all="ignore"):
                fit(net, optimizer, augment=augment)
            assert optimizer.steps == 2 and same_state(net.state_dict(), COMM.bcast(states[2]))
            all_alike(net, optimizer)
        for name in "on_epoch", "metric":
            with pytest.raises(Exception, match="mine"):
                fit(*start(device=device), **{name: lambda *_, mine=culprit == RANK: fail() if mine else 0})


def check_ranks_that_differ_are_refused():
    odd, data = RANK == LAST, small_data(50)
    data.x[7, 0, 0, 0] += odd
    for make, options, message in [
        (small_net, {"data": data}, f"training data is .* on rank {LAST}"),
        (small_net, {"epochs": 1 + odd}, "epochs is 1 on rank 0, but 2"),
        (small_net, {"epochs": -odd}, "epochs must be at least 0"),
        (steady_net if odd else small_net, {}, "same net"),
        (lambda: dl.Sequential(small_net(), dl.Tanh() if odd else dl.ReLU()), {}, "ReLU.*Tanh"),
    ]:
        net, optimizer = start(make)
        before = net.state_dict()
        with pytest.raises(ValueError, match=message):
            fit(net, optimizer, **options)
        assert same_state(net.state_dict(), before)


def check_schedules_that_differ_are_refused():
    net = start()[0]
    with pytest.raises(ValueError, match="rates differ at step 3"):
        fit(net, dl.SGD(net.parameters(), lambda step: 0.1 + (step == 3) * (RANK == LAST)))


def check_ctrl_c_on_a_rank_that_is_waiting():
    def on_epoch(record):
        if RANK == LAST:
            threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        else:
            time.sleep(0.5)

    with pytest.raises(KeyboardInterrupt):
        fit(*start(), on_epoch=on_epoch)


def stuck_in_a_barrier():
    collectives.PATIENCE = 0.5
    fit(*start(), on_epoch=lambda record: COMM.Barrier() if RANK else open("absent/log"))  # noqa: SIM115


def on_gpus():
    cupy_on_cpu.activate()
    device = dl.resolve_device("auto", COMM)
    assert device == f"cuda:{RANK % 2}"
    pairs = [start(lambda: steady_net().astype("float32"), device=device)]
    found = fit(*pairs[0], small_data(17), batch_size=5)
    expected = fit(*start(steady_net, seed=0), small_data(17), batch_size=5, comm=None)
    close(found[1].loss, expected[1].loss, 1e-4)
    all_alike(*pairs[0])
    check_a_failure_on_one_rank_ends_all_and_leaves_no_mark(device)


if __name__ == "__main__":
    for name, check in list(globals().items()):
        if name.startswith(sys.argv[1]):
            check()
    if COMM.allgather(True) and not RANK:
        print("all passed")
