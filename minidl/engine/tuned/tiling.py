"""How a Fourier convolution is cut up, so that its time grows in line with the pixels and its memory is bounded.

Large images go in overlapping *tiles* (overlap-save): the outputs whose windows would wrap round a tile's edge are
dropped, and the next tile supplies them. A tile's spectrum goes in *bands* of a few rows, which fit the cache.
"""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from .geometry import Axis, ConvShape, Region
from .pieces import runs
from .transforms import Points, Transform


@dataclass(frozen=True)
class Plan:
    """Which transform, and a tile's height, width and most samples."""

    kind: type[Transform]
    size: tuple[int, int]
    samples: int

    @property
    def half_height(self) -> int:
        return self.kind.half_height(self.size[0])

    @property
    def spectrum_reals(self) -> int:
        """The real numbers in the spectrum of one channel of one sample."""
        return self.half_height * self.size[1] * self.kind.reals


class Tile(NamedTuple):
    """The region that a tile takes from ``x``, the one that it gives to ``y``, and where they lie in its transform."""

    source: Region
    target: Region
    input_points: tuple[Points, Points]
    output_points: tuple[Points, Points]


@functools.lru_cache(maxsize=64)
def tiles(shape: ConvShape, plan: Plan) -> list[Tile]:
    found = []
    for rows, cols in itertools.product(*map(_cuts, shape.grid, plan.size)):
        source, target, inputs, outputs = zip(rows, cols)
        found += [Tile((*source, run), (*target, run), inputs, outputs) for run in runs(shape.samples, plan.samples)]
    return found


def _cuts(axis: Axis, size: int) -> Iterator[tuple[Any, ...]]:
    """The four parts of a ``Tile``, for each tile along one axis."""
    for start in range(0, axis.outputs, axis.fit(size)):
        target = slice(start, min(start + axis.fit(size), axis.outputs))
        _, source, in_tile = axis.locate(target)
        inputs = Points(size, source.stop - source.start, start=in_tile.start)
        yield source, target, inputs, Points(size, target.stop - start, spacing=axis.stride)


def bands(shape: ConvShape, plan: Plan, reals: int) -> list[slice]:
    """Runs of rows of a spectrum, such that input, kernel and output come to about so many real numbers."""
    spectra = shape.groups * (shape.filters * shape.channels + (shape.filters + shape.channels) * plan.samples)
    return runs(plan.half_height, plan.half_height * reals // (spectra * plan.spectrum_reals))
