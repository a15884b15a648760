"""How a Fourier convolution is cut up, so that its time grows in line with the pixels and its memory is bounded.

Large images go in overlapping *tiles* (overlap-save): the outputs whose windows would wrap round a tile's edge are never
computed, and the next tile supplies them. A tile's spectrum goes in *bands* of a few rows, which fit in the cache.
"""

import functools
import itertools
from typing import NamedTuple

from .geometry import ConvShape, Region
from .pieces import runs
from .transforms import Points, Transform


class Plan(NamedTuple):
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
    """The rows, columns and samples that a tile takes from ``x`` and gives to ``y``, and where its transform has them."""

    source: Region
    target: Region
    input_points: tuple[Points, ...]
    output_points: tuple[Points, ...]


@functools.lru_cache(maxsize=64)
def tiles(shape: ConvShape, plan: Plan) -> list[Tile]:
    cuts = []
    for axis, size in zip(shape.grid, plan.size):
        step = axis.fit(size)
        cuts.append([])
        for start in range(0, axis.outputs, step):
            target = slice(start, min(start + step, axis.outputs))
            _, source, in_tile = axis.locate(target)
            inputs = Points(size, source.stop - source.start, start=in_tile.start)
            cuts[-1].append((source, target, inputs, Points(size, target.stop - start, spacing=axis.stride)))
    found = []
    for rows, cols, samples in itertools.product(*cuts, runs(shape.samples, plan.samples)):
        source, target, input_points, output_points = zip(rows, cols)
        found.append(Tile((*source, samples), (*target, samples), input_points, output_points))
    return found


def bands(shape: ConvShape, plan: Plan, reals: int) -> list[slice]:
    """Runs of rows of a spectrum, such that input, kernel and output come to about so many real numbers."""
    spectra = shape.groups * (shape.filters * shape.channels + (shape.filters + shape.channels) * plan.samples)
    return runs(plan.half_height, plan.half_height * reals // (spectra * plan.spectrum_reals))
