"""What follows a convolution, done to each box while it is in the cache: the bias, a MaxPool and a ReLU.

The bias and the ReLU both keep the order of a channel's values. So they can wait until pooling has left fewer of them.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...backend import Array
from ..geometry import Box, Plan
from .elementwise import SHORT_SUM, add_exactly, copy, floor_for, gate, sum_at_least
from .pooling import give_to_winners, take_maxima
from .programs import SHARES, scratch, unless_seen


def box_unit(plan: Plan, tile_outputs: tuple[int, ...] = (1, 1)) -> list[int]:
    """No box may cut a tile or a pooling window in two."""
    return list(map(math.lcm, tile_outputs, plan.pool.kernel if plan.pool else (1, 1)))


def _pooled(plan: Plan, box: Box) -> Box:
    sizes = plan.pool.kernel if plan.pool else (1, 1)
    return Box(box.samples, *(slice(run.start // size, run.stop // size) for run, size in zip(box[1:], sizes)))


class Output:
    """The way from a box's *maps*, which are the convolution's bare sums, to ``y``."""

    def __init__(self, plan: Plan, y: Array, winners: Array | None, bias: Array | None):
        self.plan, self.y, self.winners, self.bias = plan, y, winners, bias

    def room(self, box: Box, shape: tuple[int, ...], filters: slice = slice(None)) -> Array:
        """Where to put the maps, which may have more rows, columns and filters than the box."""
        if not self.plan.pool and self.y[box][..., filters].shape == shape:
            return self.y[box][..., filters]
        return scratch("maps", shape)

    def unless_seen(self, box: Box, x: Array, *others: Array, filters: slice = slice(None)) -> Iterator[None]:
        """For the work on a box, which may be grown to whole tiles. It uses its patch of ``x``, and the ``others``."""
        (pixels, inside), index = self.plan.shape.grid.locate(box), (*_pooled(self.plan, box), filters)
        outputs = (None if array is None else array[index] for array in (self.y, self.winners))
        key = box.shape, inside.rows.start, inside.cols.start
        return unless_seen(key, x[pixels], *outputs, None if self.bias is None else self.bias[filters], *others)

    def ending(self, filters: slice) -> tuple[Any, float]:
        """The bias, and the floor for a ReLU."""
        return 0.0 if self.bias is None else self.bias[filters], floor_for(self.plan.relu)

    def finish(self, maps: Array, box: Box, filters: slice = slice(None)) -> None:
        index = (*_pooled(self.plan, box), filters)
        y = self.y[index]
        in_place = np.may_share_memory(maps, y)
        maps = maps[: len(y), : box.shape[1], : box.shape[2], : y.shape[3]]
        if self.plan.pool:
            take_maxima(maps, self.plan.pool, y, None if self.winners is None else self.winners[index])
            maps, in_place = y, True
        if self.bias is not None or self.plan.relu or not in_place:
            sum_at_least(maps, *self.ending(filters), out=y)


class Gradient:
    """The way back, from ``dy`` to the gradient of a box's maps. It also adds up the bias's gradient."""

    def __init__(self, plan: Plan, dy: Array, y: Array | None, winners: Array | None, dbias: Array | None):
        self.plan, self.dy, self.y, self.winners, self.dbias = plan, dy, y, winners, dbias
        self.sums = scratch("dbias", (SHARES, 2, dy.shape[3]), shared=True, spaced_from=1)  # each with its error
        if dbias is not None:
            copy(0.0, out=self.sums)

    def read(self, box: Box, shape: tuple[int, ...], share: int | None = None, filters: slice = slice(None)) -> Array:
        """Zeros fill any rows and columns of ``shape`` beyond the box. The bias is counted only with a ``share``."""
        plan, index = self.plan, (*_pooled(self.plan, box), filters)
        dy = self.dy[index]
        dmaps = dy if dy.shape == shape and not (plan.pool or plan.relu) else scratch("maps", shape)
        inside = dmaps[: len(dy), : box.shape[1], : box.shape[2], : dy.shape[3]]
        if shape[:3] != box.shape:
            copy(0.0, out=dmaps)
        if self.y is not None:
            gated = scratch("gated", dy.shape) if plan.pool else inside
            gate(dy, self.y[index], out=gated)
            dy = gated
        elif not plan.pool and dmaps is not dy:
            copy(dy, out=inside)
        if self.winners is not None and plan.pool:
            give_to_winners(dy, self.winners[index], plan.pool, inside)
        if self.dbias is not None and share is not None:
            terms = dy
            if 1 < len(dy) * dy.shape[1] <= SHORT_SUM:  # down the columns first, which is quicker
                terms = scratch("columns", dy.shape[2:])
                copy(0.0, out=terms)
                copy(dy, out=terms, add=True)
            add_exactly(terms, *self.sums[share, :, filters])
        return dmaps

    def finish(self) -> None:
        if self.dbias is not None:
            copy(self.sums[:, 0], out=self.dbias, add=True)
