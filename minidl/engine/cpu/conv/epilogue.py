"""A convolution's *epilogue*, done to each box while it is in the cache: the bias, a MaxPool and an activation.

The pool comes first, so that the others have fewer values to work on.
"""

import math
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from ....backend import Array
from ...formula import IDENTITY, Formula
from ...geometry import Box, ConvPlan
from ...tracing import PASS_THROUGH
from ..kernels.boxes import parts, reusing_box
from ..kernels.elementwise import SHORT_SUM, add_exactly, copy, product
from ..kernels.formulas import activate, apply, as_block
from ..kernels.pooling import give_to_winners, take_maxima, take_winners
from ..kernels.statistics import INVERSE, MEAN, TERMS, find_terms, normalise
from ..runtime.programs import SHARES, in_parallel, scratch


class Options(NamedTuple):
    plan: ConvPlan
    formula: Formula = IDENTITY  # the activation's, for this pass
    ranks_outputs: bool = False  # whether the pool compares the activation's outputs
    eps: float = 0  # a BatchNorm's


def box_unit(plan: ConvPlan, tile_outputs: tuple[int, ...] = (1, 1)) -> list[int]:
    """No box may cut a tile or a pooling window in two."""
    return list(map(math.lcm, tile_outputs, plan.pool.kernel if plan.pool else (1, 1)))


def _pooled(plan: ConvPlan, box: Box) -> Box:
    sizes = plan.pool.kernel if plan.pool else (1, 1)
    return Box(box.samples, *(slice(run.start // size, run.stop // size) for run, size in zip(box[1:], sizes)))


class Output:
    """The way from a box's *maps*, which are the convolution's bare sums, to ``y``. ``z`` keeps what is activated."""

    terms: Array = None
    other: Array = None

    def __init__(self, options: Options, y: Array, z: Array, winners: Array, bias: Array, numbers: Array):
        self.plan, self.formula, self.ranks_outputs, _ = options
        self.y, self.z, self.winners, self.bias, self.numbers = y, z, winners, bias, numbers

    def normalise(self, eps: float, statistics: list[Array], other: Array | None) -> None:
        """First apply a BatchNorm in eval mode, and then add the ``other`` term of a residual sum."""
        terms = scratch("terms", (TERMS, self.y.shape[3]), shared=True)
        for _ in in_parallel([terms]):
            find_terms(eps, terms, *statistics)
            if self.bias is not None:
                product(self.bias, -1.0, out=terms[MEAN], add=True)
        self.terms, self.other, self.bias = terms[:INVERSE], other, None

    def buffer(self, box: Box, shape: tuple[int, ...], filters: slice = slice(None)) -> Array:
        """Where to put the maps, which may have more rows, columns and filters than the box."""
        if not self.plan.pool and self.y[box][..., filters].shape == shape:
            return self.y[box][..., filters]
        return scratch("maps", shape)

    def reusing(self, box: Box, x: Array, *others: Array, filters: slice = slice(None)) -> AbstractContextManager[bool]:
        """For the work on a box, which may be grown to whole tiles. It uses its patch of ``x``, and the ``others``."""
        outputs = parts((*_pooled(self.plan, box), filters), self.y, self.z, self.winners, self.other)
        return reusing_box(
            self.plan.shape.grid, box, [x], *outputs, *parts((..., filters), self.bias, self.terms), *others
        )

    def bias_of(self, filters: slice) -> Array | None:
        return None if self.bias is None else self.bias[filters]

    def finish(self, maps: Array, box: Box, filters: slice = slice(None), *, has_bias: bool = False) -> None:
        y, z, winners, other = parts((*_pooled(self.plan, box), filters), self.y, self.z, self.winners, self.other)
        maps = maps[: len(y), : box.shape[1], : box.shape[2], : y.shape[3]]
        bias, pool = None if has_bias else self.bias_of(filters), self.plan.pool
        if self.terms is not None:
            given = as_block(self.numbers), maps, *self.terms[:, filters], *([] if other is None else [other])
            if not pool:
                return normalise(*given, out=y, formula=self.formula)
            normalise(*given, out=maps, formula=IDENTITY)
        if pool and self.ranks_outputs:
            outputs = scratch("outputs", maps.shape)
            activate(self.formula, self.numbers, maps, bias, outputs, None)
            take_maxima(outputs, pool, y, winners)
            if z is None:
                return
            take_winners(maps, pool, winners, z)
            return activate(IDENTITY, None, z, bias, z, None)
        if pool:
            take_maxima(maps, pool, y, winners)
        activate(self.formula, self.numbers, y if pool else maps, bias, y, z)


class Gradient:
    """The way back, from ``dy`` to the gradient of a box's maps. It also adds up the bias's gradient."""

    def __init__(self, options: Options, z: Array, y: Array, dy: Array, winners: Array, dbias: Array, numbers: Array):
        self.plan, self.formula, self.activated = options.plan, options.formula, options.formula is not PASS_THROUGH
        self.z, self.y, self.dy, self.winners, self.dbias, self.numbers = z, y, dy, winners, dbias, numbers
        self.sums = scratch("dbias", (SHARES, 2, dy.shape[3]), shared=True, spaced_from=1)  # each with its error
        if dbias is not None:
            copy(0.0, out=self.sums)

    def reusing(self, box: Box, share: int, x: Array, dx: Array, sums: Array, key: Any) -> AbstractContextManager[bool]:
        """For the work on all of a box's filters, which adds to its patch of ``dx`` and to its share's ``sums``."""
        outputs = parts(_pooled(self.plan, box), self.z, self.y, self.dy, self.winners)
        return reusing_box(self.plan.shape.grid, box, [x, dx], *outputs, self.sums[share], sums, key=key)

    def read(self, box: Box, shape: tuple[int, ...], share: int | None = None, filters: slice = slice(None)) -> Array:
        """Zeros fill any rows and columns of ``shape`` beyond the box. The bias is counted only with a ``share``."""
        plan, index = self.plan, (*_pooled(self.plan, box), filters)
        dy = self.dy[index]
        dmaps = dy if dy.shape == shape and not (plan.pool or self.activated) else scratch("maps", shape)
        inside = dmaps[: len(dy), : box.shape[1], : box.shape[2], : dy.shape[3]]
        if shape[:3] != box.shape:
            copy(0.0, out=dmaps)
        if self.activated or not (plan.pool or dmaps is dy):
            dy = scratch("dz", dy.shape) if plan.pool else inside
            apply(self.formula, self.numbers, parts(index, self.z, self.y, self.dy), out=[dy])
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
