"""Stands in for cuBLAS, cuFFT and Thrust, with NumPy on raw pointers."""

import ctypes
import functools

import numpy as np

from .common import counts, missing, nothing, view
from .runtime import Runtime, handles, require_here

CUDA_TYPES = {0: "f", 1: "d", 2: "e", 3: "b", 4: "F", 5: "D", 10: "i"}


def gemm(op_a, op_b, m, n, k, alpha, a, b, beta, c, batch):
    """Each operand is (pointer, type, leading dimension, batch stride). No stride means an array of pointers."""
    counts["cublas"] += 1
    require_here(a[0], b[0], c[0])

    def stacks_of(pointer, dtype, leading, stride, rows, cols, op):
        if leading < max(1, cols if op else rows):
            raise Cublas.CUBLASError("CUBLAS_STATUS_INVALID_VALUE")
        starts = view(pointer, np.uintp, [batch]).tolist() if stride is None else [pointer]
        shape, strides = (batch // len(starts), rows, cols), (stride or 0, *((leading, 1) if op else (1, leading)))
        return [x.conj() if op == 2 else x for x in (view(start, dtype, shape, strides) for start in starts)]

    wide = np.dtype("f" if c[1] == "e" else c[1])
    alpha, beta = view(alpha, wide, ()), view(beta, wide, ())
    with np.errstate(all="ignore"):
        for x, y, out in zip(stacks_of(*a, m, k, op_a), stacks_of(*b, k, n, op_b), stacks_of(*c, m, n, 0)):
            out[...] = alpha * np.matmul(x, y, dtype=wide) + (beta * out if beta else 0)


class Cublas:
    CUBLASError = type("CUBLASError", (RuntimeError,), {})
    CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C, CUBLAS_GEMM_DEFAULT, CUBLAS_GEMM_DEFAULT_TENSOR_OP = 0, 1, 2, -1, 99
    CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_PEDANTIC, CUBLAS_COMPUTE_32F_FAST_TF32 = 68, 69, 77
    CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_64F_PEDANTIC, CUBLAS_COMPUTE_32I = 70, 71, 72
    create, destroy, getVersion = Runtime.streamCreate, nothing, lambda handle: 120900

    def gemmEx(handle, op_a, op_b, m, n, k, alpha, a, ta, lda, b, tb, ldb, beta, c, tc, ldc, compute, algorithm):
        a, b, c = (a, CUDA_TYPES[ta], lda, 0), (b, CUDA_TYPES[tb], ldb, 0), (c, CUDA_TYPES[tc], ldc, 0)
        gemm(op_a, op_b, m, n, k, alpha, a, b, beta, c, 1)

    def gemmStridedBatchedEx(
        _, op_a, op_b, m, n, k, alpha, a, ta, lda, sa, b, tb, ldb, sb, beta, c, tc, ldc, sc, *rest
    ):
        a, b, c = (a, CUDA_TYPES[ta], lda, sa), (b, CUDA_TYPES[tb], ldb, sb), (c, CUDA_TYPES[tc], ldc, sc)
        gemm(op_a, op_b, m, n, k, alpha, a, b, beta, c, rest[0])

    def cgemmStridedBatched(handle, op_a, op_b, m, n, k, alpha, a, lda, sa, b, ldb, sb, beta, c, ldc, sc, batch):
        a, b, c = (a, "F", lda, sa), (b, "F", ldb, sb), (c, "F", ldc, sc)
        gemm(op_a, op_b, m, n, k, alpha, a, b, beta, c, batch)

    def batched(dtype, handle, op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, batch):
        a, b, c = (a, dtype, lda, None), (b, dtype, ldb, None), (c, dtype, ldc, None)
        gemm(op_a, op_b, m, n, k, alpha, a, b, beta, c, batch)

    sgemmBatched, dgemmBatched, cgemmBatched, zgemmBatched = map(functools.partial, [batched] * 4, "fdFD")


plans = {}


def execute(given, made, plan, start, to, direction=None):
    """Run a cuFFT plan from one element type to another. A complex-to-real one destroys its input, as cuFFT may."""
    shape, batch, layouts, device = plans[plan]
    counts["cufft"] += 1
    require_here(start, to)
    if device != Runtime.getDevice() or (start | to) % np.dtype(given.upper()).itemsize:
        return 4  # CUFFT_INVALID_VALUE: even real data must be aligned like complex

    def array(pointer, dtype, embed, stride, distance):
        size = (*shape[:-1], shape[-1] // 2 + 1) if given != made and dtype.isupper() else shape
        if embed is None:
            return view(pointer, dtype, (batch, *size))
        strides = [stride * int(np.prod(embed[i + 1 :])) for i in range(len(size))]
        return view(pointer, dtype, (batch, *size), (distance, *strides))

    x, y, axes = array(start, given, *layouts[0]), array(to, made, *layouts[1]), range(1, len(shape) + 1)
    with np.errstate(all="ignore"):
        if given.islower():
            y[...] = np.fft.rfftn(x, shape, axes)
        elif made.islower():
            result = np.fft.irfftn(x, shape, axes, "forward")
            if abs(np.fft.rfftn(result, shape, axes, "forward") - x).max() > 1e-3 * abs(x).max():
                counts["cufft_non_hermitian_inputs"] += 1  # cuFFT's result is then undefined
            x[...], y[...] = np.nan, result
        else:
            y[...] = np.fft.fftn(x, shape, axes) if direction == -1 else np.fft.ifftn(x, shape, axes, "forward")


class Cufft:
    def create(handle):
        view(handle, "i", ())[...] = next(handles)

    def plan(handle, rank, n, embed_in, stride_in, step_in, embed_out, stride_out, step_out, kind, batch, work):
        shape, embed_in, embed_out = (
            tuple(view(p, "i", [rank]).tolist()) if p else None for p in (n, embed_in, embed_out)
        )
        layouts = (embed_in, stride_in, step_in), (embed_out, stride_out, step_out)
        counts["cufft_plans"] += 1
        plans[handle] = shape, batch, layouts, Runtime.getDevice()
        view(work, np.uintp, ())[...] = 4 * batch * np.prod(shape)
        return 8 * (min(*shape, batch) < 1)  # CUFFT_INVALID_SIZE

    def plan_1d(handle, n, kind, batch, work):
        return Cufft.plan(handle, 1, ctypes.addressof(n := ctypes.c_int(n)), 0, 1, 0, 0, 1, 0, kind, batch, work)


CUFFT_ENTRIES = {  # libcufft's C functions, with a letter for each argument: i for an int and p for a pointer
    "Create": ("p", Cufft.create), "MakePlan1d": ("iiiip", Cufft.plan_1d), "MakePlanMany": ("iippiipiiiip", Cufft.plan),
    "Destroy": ("i", nothing), "GetVersion": ("p", lambda p: view(p, "i", ()).fill(11400)),
    "SetAutoAllocation": ("ii", nothing), "SetWorkArea": ("ip", nothing), "SetStream": ("ip", nothing),
    **{f"Exec{name}": ("ipp" + "i" * (a == b), functools.partial(execute, a, b))
       for name, a, b in zip(["R2C", "C2R", "C2C", "D2Z", "Z2D", "Z2Z"], "fFFdDD", "FfFDdD")},
    **{f"Xt{name}": ("", missing)
       for name in ("Exec", "ExecDescriptorC2C", "ExecDescriptorZ2Z", "MakePlanMany", "Memcpy", "SetGPUs",
                    "SetWorkArea")},
}  # fmt: skip


class Thrust:
    lexsort = missing

    def sort(dtype, data, keys, shape, descending=False):
        assert not descending, "not emulated"
        counts["thrust"] += 1
        view(data, dtype, shape).sort()

    def argsort(dtype, indices, data, keys, shape, descending=False):
        assert not descending, "not emulated"
        counts["thrust"] += 1
        view(indices, np.int64, shape)[...] = view(data, dtype, shape).argsort(kind="stable")
