import numpy as np
import pytest
from helpers import close, normal

import minidl as dl


@pytest.mark.parametrize("size", [(6, 8), (5, 7)])
def test_spectral_conv_is_circular_correlation(size, device):
    x, kernels = normal(2, 3, *size), normal(4, 3, *size, seed=1)
    expected = np.zeros((2, 4, *size))
    for i, j in np.ndindex(size):  # the middle of a kernel lies on the output pixel
        moved = np.roll(x, (size[0] // 2 - i, size[1] // 2 - j), axis=(2, 3))
        expected += np.einsum("nchw,fc->nfhw", moved, kernels[:, :, i, j])
    layer = dl.SpectralConv(3, 4, (size[0], size[1] // 2 + 1), bias=False)
    layer.load_state_dict({"weight": dl.ToSpectrum()(kernels) * np.sqrt(np.prod(size))})
    close(dl.Sequential(dl.ToSpectrum(), layer).to(device)(dl.to_device(x, device)), dl.ToSpectrum()(expected))


def test_spectrum_layout(device):
    x = normal(2, 1, 8, 10)
    low = np.fft.fft2(np.fft.ifftshift(x, axes=(2, 3)), norm="ortho")[:, :, [-2, -1, 0, 1, 2], :3]
    net = dl.Sequential(dl.ToSpectrum(), dl.SpectralPool((5, 3)))
    close(net(dl.to_device(x, device)), np.concatenate([low.real, low.imag], axis=1))
    with pytest.raises(ValueError, match="cannot keep 9x9 of 8x10"):
        dl.SpectralPool(9)(x)


@pytest.mark.parametrize("size", [(8, 6), (7, 9)])
def test_from_spectrum_undoes_to_spectrum_and_smooths(size):
    x = normal(2, 3, *size, dtype=float)
    close(dl.Sequential(dl.ToSpectrum(), dl.FromSpectrum(size))(x), x, 1e-12)
    low = (abs(np.fft.fftfreq(size[0]) * size[0])[:, None] < 1.5) & (np.arange(size[1] // 2 + 1) < 2)
    smooth = dl.Sequential(dl.ToSpectrum(), dl.SpectralPool((3, 2)), dl.FromSpectrum(size))
    close(smooth(x), np.fft.irfft2(np.fft.rfft2(x) * low, size), 1e-12)


def test_wrong_rank():
    with pytest.raises((ValueError, TypeError), match="image of one row"):
        dl.ToSpectrum()(normal(1, 1, 9))
