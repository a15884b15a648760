"""Run the device tests, the GPU benchmark and the MNIST example, from a checkout: no install and no network."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]


def steps(small, folder):
    yield "-c", "import minidl; print('on', minidl.resolve_device('cuda'))"
    yield "-m", "pytest", "-o", "addopts=--import-mode=importlib", "-k", "cuda and test_affine" if small else "cuda"
    yield "benchmarks/speed.py", "gpu_trial" if small else "gpu", "--quick", "--rounds", "1" if small else "5"
    np.savez(folder / "noise.npz", x=np.random.default_rng(0).random((99, 28, 28)), y=np.arange(99) % 10)
    yield "examples/train_mnist.py", "--device", "cuda", *(["--data", folder / "noise.npz"] if small else [])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="only try each step, with PyTorch on the CPU")
    small = parser.parse_args().small
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))}
    with tempfile.TemporaryDirectory() as folder:
        commands = [[sys.executable, *step] for step in steps(small, Path(folder))]
        subprocess.run(commands[0], cwd=ROOT, env=environment, check=True)
        failed = [command[1:] for command in commands[1:] if subprocess.call(command, cwd=ROOT, env=environment)]
    sys.exit(f"failed: {failed}" if failed else 0)


if __name__ == "__main__":
    main()
