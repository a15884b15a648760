"""Run the device tests and then the GPU benchmark, straight from a checkout: no install step and no network."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
STEPS = [
    ["-c", "import minidl; print('on', minidl.resolve_device('cuda'))"],
    ["-m", "pytest", "-o", "addopts=", "-k", "cuda"],
    ["benchmarks/speed.py", "gpu", "--rounds", "5"],
    ["examples/train_mnist.py", "--device", "cuda"],
]

if __name__ == "__main__":
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    for step in STEPS:
        if status := subprocess.call([sys.executable, *step], cwd=ROOT, env=os.environ | {"PYTHONPATH": path}):
            sys.exit(status)
