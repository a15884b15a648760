"""Winograd's F(4, 3): a 6x6 tile gives 4x4 outputs of a 3x3 kernel by 36 products, where the direct way takes 144.

Convolving is multiplying polynomials. So evaluate both at six points, multiply there, and interpolate.
"""

import numpy as np

from ....backend import Array
from ..kernels.sweeps import Block, sweep

POINTS = np.array([0, 0.625, -0.625, 1.5, -1.5])  # and infinity. These round less than the usual 1 and 2.


def _evaluation(terms: int) -> Array:
    return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])


_interpolation = np.linalg.inv(_evaluation(6)).T
_scales = np.array([row[abs(row) > 1e-9][-1] for row in _interpolation])[:, None]  # moved to the kernel's matrix
MATRICES = {"input": (_interpolation / _scales).round(9), "kernel": _evaluation(3) * _scales, "output": _evaluation(4)}


@sweep
def _sandwich(tile: Array, *, role: str, back: bool) -> Array:
    matrix = MATRICES[role].T if back else MATRICES[role]
    return _apply(matrix, _apply(matrix, tile).T).T


def _apply(matrix: Array, vectors: Array) -> Array:
    """``matrix @ vectors``. Starting from a term whose factor is 1 leaves only fused multiply-adds."""
    rows = [sorted(enumerate(row), key=lambda term: term[1] != 1) for row in matrix.tolist()]
    return np.array([sum(vectors[i] * factor for i, factor in row) for row in rows])


class Winograd:
    """``tiles`` are ``(..., height, width, C)``, and ``spectra`` are ``(36, ..., C)``."""

    points = 36

    def forward(self, role: str, tiles: Array, spectra: Array) -> None:
        _sandwich(_pixels_first(tiles), out=Block(spectra.reshape(6, 6, *spectra.shape[1:])), role=role, back=False)

    def back(self, role: str, spectra: Array, tiles: Array, add: bool = False) -> None:
        spectra = spectra.reshape(6, 6, *spectra.shape[1:])
        _sandwich(Block(spectra), out=_pixels_first(tiles), add=add, role=role, back=True)


def _pixels_first(tiles: Array) -> Block:
    return Block(np.moveaxis(tiles, (-3, -2), (0, 1)))
