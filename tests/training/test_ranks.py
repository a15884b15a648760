"""``fit(comm=)`` on real MPI. A rank that hangs fails its test by the time limit."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, small_data, small_net

import minidl as dl


@pytest.fixture
def mpiexec(tmp_path):
    pytest.importorskip("mpi4py")
    if not (
        launcher := shutil.which(
            "mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        )
    ):
        pytest.skip("there is no mpiexec")

    def launch(*arguments):
        command = [launcher, *(sys.executable if each == "python" else str(each) for each in arguments)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)

    return launch


def test_what_is_no_communicator_is_refused():
    with pytest.raises(TypeError, match="COMM_WORLD, got True"):
        dl.fit(net := small_net(), dl.Adam(net.parameters()), small_data(), epochs=1, comm=True)


@pytest.mark.parametrize("ranks, checks", [(2, "check_"), (3, "check_"), (3, "on_gpus")])
def test_on_ranks(ranks, checks, mpiexec, request):
    if checks == "on_gpus":
        request.getfixturevalue("emulator")
    result = mpiexec("-n", ranks, "python", "-m", "mpi4py", ROOT / "tests" / "on_ranks.py", checks)
    assert result.stdout == "all passed\n", result.stderr


def test_a_failed_rank_does_not_wait_for_ever(mpiexec):
    result = mpiexec("-n", 2, "python", ROOT / "tests" / "on_ranks.py", "stuck")
    assert result.returncode and "absent/log" in result.stderr


def test_the_example(mpiexec, tmp_path):
    np.savez(tmp_path / "rows.npz", x=small_data(99).x.clip(0, 3) / 3, y=small_data(99).y)
    example = "python", ROOT / "examples" / "train_mnist.py", "--mpi", "--device", "cpu", "--out", "run", "--data"
    out = mpiexec("-n", 2, *example, "rows.npz", "--checkpoint").stdout
    assert out.count("epoch 5:") == out.count("test accuracy") == 1 and dl.load(tmp_path / "run" / "model.safetensors")
    failed = mpiexec("-n", 1, *example, "rows.npz", ":", "-n", 1, *example, "absent.npz")
    assert failed.returncode and "absent.npz" in failed.stderr
