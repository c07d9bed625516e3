"""The factor by reflections, block by block. Slow, but sound whatever the columns."""

import math
from typing import NamedTuple

from xpfit._backends import Array, Backend, compiled
from xpfit._data.prepare import check_room
from xpfit._data.rows import Rows
from xpfit._data.source import Source
from xpfit._factor.centre import Centre, about
from xpfit._factor.factor import Factor, merge_triangles, of_triangle, padded, triangle_of
from xpfit._floats.norms import column_norms
from xpfit._floats.precision import eps, factoring_noise


class _Reflected(NamedTuple):
    triangle: Array  # the R of [1 X y], whose first column is there only for an intercept
    weight: Array


class _Turn(NamedTuple):
    """A change of the columns of X, and its inverse."""

    forth: Array
    back: Array


def householder(source: Source, intercept: bool, mean: Array) -> Factor:
    """One pass about ``mean``, and another if that leaves the rank unclear."""
    be, (*stack, m, n), columns = source.backend, source.shape, mean.shape[-1]
    size = max(be.blocks.size((m, columns)) if be.on_gpu else 2048, 8 * columns)
    if be.readable(mean):  # two threads may each hold six copies of a block
        cells = math.prod(stack) * columns * (6 * min(2 * size, m) + 6 * columns)
        check_room(source, 8 * cells, "factoring nearly dependent columns")

    def one_pass(turn: _Turn | None) -> Factor:
        reflected = source.fold(_of_block, _merge, intercept, mean, turn, size=size)
        return _as_factor(be, reflected, intercept, mean, turn, n)

    factor = one_pass(None)
    # Where values repeat, as in indicators, the sums can err by hundreds of eps, which would pass
    # for independence. Along the singular vectors each column errs in proportion to its own size.
    unclear = _is_unclear(be, factor)
    return be.branch(unclear, lambda first: one_pass(_to_singular_vectors(be, first)), factor)


def _of_block(block: Rows, intercept: bool, mean: Array, turn: _Turn | None) -> _Reflected:
    be, (X, y, ones) = block.backend, about(block, mean)
    X = X if turn is None else X @ turn.forth
    columns = be.xp.concat([ones, X, y] if intercept else [X, y], axis=-1)
    has_a_huge_row = 16 * be.peaks(columns) ** 2 > be.squares(columns)
    if be.surely_none(has_a_huge_row):
        return _Reflected(be.algebra.qr_upper(columns), be.squares(ones))
    return _Reflected(triangle_of(be, [columns], intercept + X.shape[-1]), be.squares(ones))


def _merge(be: Backend, a: _Reflected, b: _Reflected) -> _Reflected:
    return _Reflected(merge_triangles(be, a.triangle, b.triangle), a.weight + b.weight)


@compiled
def _as_factor(
    be: Backend, reflected: _Reflected, intercept: bool, mean: Array, turn: _Turn | None, n: int
) -> Factor:
    xp, triangle = be.xp, reflected.triangle[..., int(intercept) :]
    if turn is not None:
        triangle = xp.concat([triangle[..., :n] @ turn.back, triangle[..., n:]], axis=-1)
    offset = xp.zeros_like(mean)
    if intercept:  # the column of ones came first, so its row holds what is left of the means
        pivot = reflected.triangle[..., :1, :1]
        offset = triangle[..., :1, :] / xp.where(pivot == 0, 1.0, pivot)
        triangle = padded(be, triangle, 2)[..., 1:, :]
    return of_triangle(be, Centre(reflected.weight, mean, offset), triangle, n)


@compiled
def _is_unclear(be: Backend, factor: Factor) -> Array:
    """Whether each singular value of the scaled columns is near the rounding."""
    values = be.algebra.singular_values(factor.R / _sizes(be, factor)[1])
    return (values > factoring_noise(be) / 2) & (values < 4096 * eps(be))


@compiled
def _to_singular_vectors(be: Backend, factor: Factor) -> _Turn:
    sizes, divisors = _sizes(be, factor)
    _, _, vectors = be.algebra.svd(factor.R / divisors)
    back = vectors * sizes  # so that a column of zeros stays zero
    return _Turn((vectors / divisors).mT, back)


def _sizes(be: Backend, factor: Factor) -> tuple[Array, Array]:
    """Each column's, and the same with 1 in place of 0."""
    xp, centre, R = be.xp, factor.centre, factor.R
    # The columns are turned before they are centred, so what the shift has left of a mean counts.
    off_centre = xp.sqrt(centre.weight) * centre.offset[..., : R.shape[-1]]
    sizes = xp.hypot(column_norms(be, R), off_centre)
    return sizes, xp.where(sizes > 0, sizes, 1.0)
