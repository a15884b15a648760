import numpy as np
import pytest
from helpers import both_passes, close, normal

import minidl as dl


def test_residual():
    body, shortcut, x = dl.Affine(3, 3), dl.Affine(3, 3), normal(2, 3)
    close(dl.Residual(body)(x), body(x) + x)
    close(dl.Residual(body, shortcut).forward(x)[0], body(x) + shortcut(x))
    with pytest.raises(ValueError, match=r"\(2, 1\) but the shortcut gives \(2, 3\)"):
        dl.Residual(dl.Affine(3, 1))(x)


def test_wrong_branches():
    with pytest.raises((ValueError, TypeError), match=r"\(1, 1, 4, 4\), \(1, 1, 2, 2\)"):
        dl.Concat(dl.Sequential(), dl.MaxPool(2))(normal(1, 1, 4, 4))


def test_a_product_and_its_gradient(prepare, device):
    gate = dl.Sequential(dl.GlobalAvgPool(), dl.Reshape(1, 1))
    x = np.array([[[1, 2, 6]]], np.float32)  # y = x * mean(x) * x
    y, dx = both_passes(prepare(dl.Product(dl.Sequential(), gate, dl.Sequential())), x, device=device)
    close(y, [[[3, 12, 108]]])
    close(dx, 6 * x + 41 / 3)
    with pytest.raises(ValueError, match=r"as many axes.*\(1, 1, 3\), \(1, 1\)"):
        prepare(dl.Product(dl.Sequential(), dl.GlobalAvgPool()))(x)
