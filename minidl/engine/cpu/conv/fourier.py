"""The Fourier transform of tiles, as real numbers that multiply one by one.

With ``ω = exp(2πi/3)``, a complex ``z`` is kept as the three *parts* ``Re(z)``, ``Re(ωz)`` and ``Re(ω²z)``. Then
``Re(abc)`` is 4/3 of the sum of the parts' products. This is a three-multiplication complex product, in place of four.
"""

import math

import numpy as np

from ....backend import Array
from ..kernels import fft
from ..kernels.elementwise import copy
from ..kernels.sweeps import Block, sweep
from ..runtime.llvm import Vector
from .tiles import Tiles


@sweep
def _to_parts(z: Array, scale: Vector, sine: Vector) -> list[Vector]:
    real, imaginary = z[0, 0] * scale, z[1, 0] * sine
    return [real, real * -0.5 - imaginary, real * -0.5 + imaginary]


@sweep
def _from_parts(parts: Array, scale: Vector, sine: Vector) -> list[Vector]:
    first, second, third = parts[:, 0]
    return [(first + (second + third) * -0.5) * scale, (third - second) * sine]


class Fourier:
    """``tiles`` are ``(..., height, width, C)``, and ``spectra`` are ``(points, ..., C)``."""

    def __init__(self, tiles: Tiles):
        self.size, self.spacing = tiles.plan.tile, tiles.spacing
        self.points = 3 * math.prod(self.size) // 2

    def forward(self, role: str, tiles: Array, spectra: Array) -> None:
        work = fft.workspace("work", (*tiles.shape[:-3], *self.size, tiles.shape[-1]))
        fft.forward(tiles, work, self.spacing[role])
        z, parts = self._paired(work, spectra)
        _to_parts(z, *self._factors(role), out=parts)

    def back(self, role: str, spectra: Array, tiles: Array, add: bool = False) -> None:
        work = fft.workspace("work", (*tiles.shape[:-3], *self.size, tiles.shape[-1]))
        z, parts = self._paired(work, spectra)
        _from_parts(parts, *self._factors(role), out=z)
        copy(fft.back(work, tiles.shape[-3:-1], self.spacing[role]), out=tiles, add=add)

    def _paired(self, work: Array, spectra: Array) -> tuple[Block, Block]:
        """Both with the axes ``(part, 1, H, W/2, ..., C)``."""
        z = np.moveaxis(fft.as_complex(work), (-3, -2), (1, 2))
        return Block(z[:, None]), Block(spectra.reshape(3, 1, *z.shape[1:]))

    def _factors(self, role: str) -> tuple[float, float]:
        """The input is conjugated, which makes it a correlation. The kernel takes on all constant factors."""
        scale = 4 / self.points if role == "kernel" else 1.0
        return scale, scale * math.sqrt(0.75) * (-1 if role == "input" else 1)
