"""What runs the kernels: LLVM, recorded programs, threads and memory."""

import numba

NUMBAS = (0, 61), (0, 68)  # the oldest and the newest that are tested. The kernels use its insides.

if not NUMBAS[0] <= tuple(map(int, numba.__version__.split(".")[:2])) <= NUMBAS[1]:
    raise ImportError("it needs Numba {}.{} to {}.{}, not {}".format(*NUMBAS[0], *NUMBAS[1], numba.__version__))
if numba.config.DISABLE_JIT:
    raise ImportError("NUMBA_DISABLE_JIT is set")
