"""The emulated GPU itself, against NumPy."""

import numpy as np
import pytest
from helpers import normal

INPUTS = {
    "a": normal(6, 35, 40),
    "b": normal(6, 40, 7, dtype=float),
    "i": np.random.default_rng(0).integers(6, size=3000),
}
EXPRESSIONS = [
    "a * 2 + xp.exp(a[:, :1]) - xp.sqrt(abs(a))", "a.T[::-2].copy()", "xp.maximum(a, xp.nan)", "(i - 3) % 4 // 2",
    "a.sum(axis=(0, 2))", "a.argmax(axis=2)", "b.cumsum(axis=1)", "a[a > 1]", "a[i[:9], :, i[9:18]]", "xp.sort(a)",
    "a[0, :, ::2].T @ a[1]", "a @ b", "(a * 1j) @ a.swapaxes(1, 2)", "xp.einsum('ijk,ikl->jl', a, b)",
    "fft.rfft2(a, (36, 45))", "fft.irfft2(fft.rfft2(b), (40, 7))", "fft.ifft(a * 1j, axis=0)",
]  # fmt: skip


@pytest.mark.parametrize("code", EXPRESSIONS)
def test_like_numpy(code, emulator):
    import cupy
    import cupyx.scipy.fft

    expected = eval(code, {"xp": np, "fft": np.fft, **INPUTS})
    on_device = {name: cupy.asarray(x) for name, x in INPUTS.items()}
    found = eval(code, {"xp": cupy, "fft": cupyx.scipy.fft, **on_device}).get()
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4 if found.dtype.char in "fF" else 1e-9)


def test_memory_and_counts(emulator):
    import cupy

    cupy.get_default_memory_pool().free_all_blocks()
    assert cupy.isnan(cupy.empty(1 << 20)).all()
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(1 << 40)
    emulator.counts.clear()
    (cupy.asarray(np.ones(3)) + 1).get()
    assert [emulator.counts[kind] for kind in ("to_device", "launches", "to_host", "synchronisations")] == [1] * 4
