"""Normalising ``(sets, rows, C)`` arrays, by statistics over each set's rows and over groups of its channels.

Each *piece* of the rows is added up in float32, and the pieces' sums in float64.
"""

import functools
import itertools
from typing import Any, NamedTuple

from ....backend import Array
from ...formula import IDENTITY, Formula
from ...tracing import PASS_THROUGH
from ..runtime.llvm import LANES, Doubles, Floats, Vector, helper, kernel, vector
from ..runtime.programs import constant, cut, in_parallel, program, record, reused, scratch
from .elementwise import copy, product
from .formulas import as_block, evaluate
from .sweeps import sweep

PIECE = 1 << 15  # numbers
MEAN, GAIN, BIAS, INVERSE, VARIANCE, TERMS = range(6)  # the numbers for each set and channel


class Options(NamedTuple):
    groups: int  # 0 if the mean and the variance are given
    eps: float
    formula: Formula = IDENTITY  # the activation's


def _pieces(x: Array) -> tuple[list[slice], list[tuple[slice, tuple[int, slice]]]]:
    """The runs of rows; and the tasks, each with some sets and a numbered run."""
    sets, rows, channels = x.shape
    runs = cut(rows, -(-rows * min(max(channels, 8), PIECE // 64) // PIECE), 16)
    return runs, list(itertools.product(cut(sets, x.size // PIECE), enumerate(runs)))


def _folded(piece: Array) -> Array:
    """Several rows as one, so that each of the sums has time to finish before its next term."""
    sets, rows, channels = piece.shape
    together = next(n for n in (16, 8, 4, 2, 1) if rows % n == 0 and (n == 1 or n * channels <= 16 * LANES))
    return piece.reshape(sets, -1, together, channels)


def _add_up(function: Any, sums: Array, x: Array, *others: Any, **options: Any) -> None:
    """``sums`` gets the totals over the rows of the function's two results. ``x`` is folded."""
    partial = scratch("partial", (2, len(x), 1, *x.shape[2:]))
    copy(0.0, out=partial)
    function(x, *others, out=list(partial), add=True, **options)
    copy(0.0, out=sums)
    copy(partial[:, :, 0], out=sums[:, :, None], add=True)


@sweep
def _moments(x: Vector, centre: Vector) -> tuple[Vector, Vector]:
    return x - centre, (x - centre) * (x - centre)


@sweep
def _terms(weight: Vector, bias: Vector, mean: Vector, variance: Vector, eps: Vector) -> tuple[Vector, ...]:
    inverse = vector(1) / (variance + eps).sqrt()
    return mean, weight * inverse, bias, inverse


def _normalised(x: Vector, mean: Vector, gain: Vector, bias: Vector, *others: Vector) -> Vector:
    return sum(others, (x - mean) * gain + bias)


@sweep
def normalise(numbers: Array, *given: Vector, formula: Formula) -> Vector:
    """Given ``x``, the first three terms, and anything to add before the activation."""
    return evaluate(formula, numbers, [_normalised(*given)])[0]


def _dz(numbers: Array, dy: Vector, *given: Vector, formulas: tuple[Formula, Formula]) -> Vector:
    """The gradient before the activation. Making its input and output again is quicker than fetching them."""
    z = _normalised(*given)
    return evaluate(formulas[1], numbers, [z, evaluate(formulas[0], numbers, [z])[0], dy])[0]


_keep_dz = sweep(_dz)


@sweep
def _gradient_moments(x: Vector, numbers: Array, dy: Vector, *terms: Vector, formulas: Any) -> tuple[Vector, Vector]:
    dz = _dz(numbers, dy, x, *terms, formulas=formulas)
    return dz, dz * (x - terms[0])


@sweep
def _input_gradient(x: Vector, numbers: Array, dy: Vector, *terms: Vector, formulas: Any) -> Vector:
    mean, gain, bias, *unheeded = terms
    dx = _dz(numbers, dy, x, mean, gain, bias, formulas=formulas) * gain
    return dx - unheeded[0] - (x - mean) * unheeded[1] if unheeded else dx


@helper
def _share(totals: Doubles, start: int, channels: int, group: int, count: int) -> None:
    """Replace each channel's total with its group's mean."""
    for first in range(start, start + channels, group):
        total = 0.0
        for c in range(first, first + group):
            total += totals[c]
        for c in range(first, first + group):
            totals[c] = total / (count * group)


def _combine(arguments: Any) -> None:
    """Each piece has been measured from a centre of its own, so that nothing cancels."""
    sets, pieces, channels, group, rows, counts, centres, sums, squares, means, variances, work = arguments[0]
    for s in range(sets):
        for c in range(2 * channels):
            work[c] = 0
        for p in range(pieces):
            at, count = (s * pieces + p) * channels, 1.0 * counts[p]
            for c in range(channels):
                work[c] += centres[at + c] * count + sums[at + c]
        _share(work, 0, channels, group, rows)
        for p in range(pieces):
            at, count = (s * pieces + p) * channels, 1.0 * counts[p]
            for c in range(channels):
                apart = centres[at + c] - work[c]
                work[channels + c] += squares[at + c] + apart * (2 * sums[at + c] + apart * count)
        _share(work, channels, channels, group, rows)
        for c in range(channels):
            means[s * channels + c], variances[s * channels + c] = work[c], work[channels + c]


def _combine_gradients(arguments: Any) -> None:
    """``levels`` and ``slopes`` are the parts of ``dx`` that would only move the mean and the variance."""
    sets, pieces, channels, group, rows, sums, moments, gains, inverses, levels, slopes, grads, work = arguments[0]
    for c in range(4 * channels):
        work[c] = 0
    for s in range(sets):
        for p in range(pieces):
            at = (s * pieces + p) * channels
            for c in range(channels):
                work[c] += sums[at + c]
                work[channels + c] += moments[at + c]
        for c in range(channels):
            gain, inverse = gains[s * channels + c], inverses[s * channels + c]
            work[2 * channels + c] += work[channels + c] * inverse
            work[3 * channels + c] += work[c]
            work[c], work[channels + c] = work[c] * gain, work[channels + c] * gain * inverse * inverse
        _share(work, 0, 2 * channels, group, rows)
        for c in range(channels):
            levels[s * channels + c], slopes[s * channels + c] = work[c], work[channels + c]
            work[c] = work[channels + c] = 0
    for c in range(2 * channels):
        grads[c] = work[2 * channels + c]


@functools.cache
def _kernel(function: Any, arrays: int) -> Any:
    return kernel(function, [[(*[int] * 5, *[Floats] * arrays, Doubles)]])


def _measure(x: Array, groups: int, mean: Array, variance: Array) -> None:
    (sets, rows, channels), (runs, tasks) = x.shape, _pieces(x)
    sums = scratch("sums", (3, sets, len(runs), channels), shared=True)

    def add_up(x: Array, sums: Array) -> None:
        first, centres = x[:, :16], sums[0, :, None]
        copy(0.0, out=centres)
        product(first, 1 / first.shape[1], out=centres, add=True)
        _add_up(_moments, sums[1:], _folded(x), centres[:, None])

    for some, (i, run) in in_parallel(tasks):
        reused(add_up, x[some, run], sums[:, some, i])
    counts, sizes = (
        constant([run.stop - run.start for run in runs]),
        (sets, len(runs), channels, channels // groups, rows),
    )
    record(_kernel(_combine, 6), *sizes, counts, *sums, mean, variance, scratch("work", (4 * channels,)))


def find_terms(eps: float, terms: Array, weight: Array, bias: Array, mean: Array, variance: Array) -> None:
    _terms(weight, bias, mean, variance, eps, out=list(terms[:VARIANCE]))


@program
def forward(options: Options, y: Array, terms: Array, x: Array, other: Array, numbers: Array, *tensors: Array) -> None:
    """``tensors`` are the weight and the bias; and the mean and the variance, if those are given."""
    if options.groups:
        _measure(x, options.groups, terms[MEAN], terms[VARIANCE])
    find_terms(options.eps, terms, *[*tensors, terms[MEAN], terms[VARIANCE]][:4])

    def apply(terms: Array, y: Array, x: Array, *others: Array) -> None:
        normalise(as_block(numbers), x, *terms[:INVERSE, :, None], *others, out=y, formula=options.formula)

    for some, (_, run) in in_parallel(_pieces(x)[1]):
        reused(apply, terms[:, some], *(array[some, run] for array in (y, x, other) if array is not None))


@program
def backward(both: tuple[Options, Formula], dx: Array, dweight: Array, dbias: Array, dz: Array, *kept: Array) -> None:
    """Unless there is a ``dz`` to keep it in, the gradient before the activation is made twice."""
    ((groups, _, formula), gradient), (x, other, terms, numbers, dy) = both, kept
    (sets, rows, channels), (runs, tasks), block = x.shape, _pieces(x), as_block(numbers)
    formulas, source = ((formula, gradient), dy) if dz is None else ((IDENTITY, PASS_THROUGH), dz)
    sums = scratch("sums", (2, sets, len(runs), channels), shared=True)
    unheeded, grads = scratch("unheeded", (2, sets, channels), shared=True), scratch("grads", (2, channels))

    def add_up(sums: Array, terms: Array, x: Array, dy: Array, source: Array, *others: Array) -> None:
        if dz is not None:
            _keep_dz(block, dy, x, *terms[:INVERSE, :, None], *others, out=source, formulas=(formula, gradient))
        given = _folded(x), block, _folded(source), *terms[:INVERSE, :, None, None]
        _add_up(_gradient_moments, sums, *given, formulas=formulas)

    def finish(terms: Array, unheeded: Array, x: Array, source: Array, dx: Array) -> None:
        by_channel = *terms[:INVERSE, :, None], *unheeded[: 2 * bool(groups), :, None]
        _input_gradient(x, block, source, *by_channel, out=dx, formulas=formulas)

    for some, (i, run) in in_parallel(tasks):
        parts = (array[some, run] for array in (x, dy, source, other) if array is not None)
        reused(add_up, sums[:, some, i], terms[:, some], *parts)
    for _ in in_parallel([sums]):
        sizes = sets, len(runs), channels, channels // (groups or channels), rows
        work = scratch("work", (8 * channels,))
        record(_kernel(_combine_gradients, 7), *sizes, *sums, terms[GAIN], terms[INVERSE], *unheeded, grads, work)
        for grad, total in zip((dweight, dbias), grads):
            if grad is not None:
                copy(total, out=grad, add=True)
    for some, (_, run) in () if dx is None else in_parallel(tasks):
        reused(finish, terms[:, some], unheeded[:, some], *(array[some, run] for array in (x, source, dx)))
