"""The pass over the rows: their means and centred cross-products, which merge exactly.

Each part of a source is shifted by a value s near its mean, multiplied, and then centred by

    Σ w (x - x̄)ᵀ(x - x̄) = Σ w (x - s)ᵀ(x - s) - (Σ w (x - s))ᵀ (x̄ - s).

Without an intercept nothing is shifted or centred.
"""

from typing import Any, NamedTuple

from xpfit._backends import Array, Backend, compiled
from xpfit._data.rows import Rows, add
from xpfit._data.source import Source
from xpfit._factor import bias, sums
from xpfit._factor.centre import Centre, Shift, medians, merge_centres, sampled
from xpfit._factor.sums import Totals, Whitening
from xpfit._floats import twofold
from xpfit._floats.precision import is_double, tiny


class Moments(NamedTuple):
    centre: Centre
    squares: Array  # of each centred column of [X y]
    gross: Array  # the same before centring, about the shift: what rounding errors scale with


class Gram(NamedTuple):
    """The two sides of the normal equation, XᵀX θ = Xᵀy, for centred and weighted rows."""

    moments: Moments
    xx: Array
    xy: Array


def moments(source: Source, intercept: bool) -> Moments:
    """One pass, for each column by itself."""
    return source.reduce(_moments_of_part, _merge_moments, intercept)


def gram(source: Source, intercept: bool, dtype: Any, wary: bool = False) -> Gram:
    """One pass, multiplying in ``dtype``.

    If it is ``wary``, as it always is in float32, ``gross`` allows for errors that do not cancel.
    """
    wary = wary or not is_double(source.backend, dtype)
    return source.reduce(_gram_of_part, _merge_grams, intercept, dtype, wary)


def whitened_gram(source: Source, intercept: bool, mean: Array, by: Whitening) -> Gram:
    """One pass, for W = X R⁻¹ and y - W qy about ``mean``."""
    return source.reduce(_whitened_gram_of_part, _merge_grams, mean if intercept else None, by)


@compiled
def _moments_of_part(rows: Rows, intercept: bool) -> Moments:
    be, pilot = rows.backend, _pilot(rows, intercept, rows.backend.widest)
    found = rows.fold(sums.squares, add, pilot.shift, be.widest, dense=False)
    return _near_the_mean(rows, _centred_moments(be, found.totals, found.xx, pilot.point))


@compiled
def _gram_of_part(rows: Rows, intercept: bool, dtype: Any, wary: bool) -> Gram:
    be, pilot, (*_, m, n) = rows.backend, _pilot(rows, intercept, dtype), rows.X.shape
    joins = rows.y.shape[-1] <= sums.FEW_TARGETS and be.algebra.joins(m, n)
    kernel = sums.joint_products if joins else sums.products
    size = rows.block_rows(dtype, dense=False)
    products = rows.fold(kernel, add, pilot.shift, dtype, size=size, dense=False)
    found, xx, xy = _centred_gram(be, products, pilot.point)
    if rows.sparse:
        found = found._replace(gross=found.gross * bias.of_long_runs(rows.X, size))
    elif wary and m > bias.SHORT:
        factors = bias.of_values(rows, pilot.shift, dtype, found.gross)
        found = found._replace(gross=found.gross * factors)
    return Gram(_near_the_mean(rows, found), xx, xy)


@compiled
def _whitened_gram_of_part(rows: Rows, mean: Array | None, by: Whitening) -> Gram:
    be = rows.backend
    products = rows.fold(sums.whitened_products, add, _shift(rows, mean, be.widest), be.widest, by)
    return _centred_gram(be, products, mean)


class _Pilot(NamedTuple):
    """What a sample of the rows suggests that they be shifted by."""

    point: Array | None  # s, for each column of [X y]
    shift: Shift


def _pilot(rows: Rows, intercept: bool, dtype: Any) -> _Pilot:
    point = medians(sampled(rows)) if intercept else None
    shift = _shift(rows, point, dtype)
    return _Pilot(point, shift._replace(X=None) if rows.sparse else shift)


def _shift(rows: Rows, point: Array | None, dtype: Any) -> Shift:
    """A point in [X y], as it is taken from blocks that are multiplied in ``dtype``."""
    if point is None:
        return Shift()
    be, n = rows.backend, rows.X.shape[-1]
    y = be.cast(point[..., n:], dtype if rows.y.dtype == dtype else be.widest)
    return Shift(be.cast(point[..., :n], dtype), y)


def _centred_moments(be: Backend, totals: Totals, x_squares: Array, shift: Array | None) -> Moments:
    xp = be.xp
    gross = xp.concat([x_squares, totals.yy], axis=-1)
    if shift is None:
        zeros = xp.zeros_like(gross)
        return Moments(Centre(totals.weight, zeros, zeros), gross, gross)
    total = xp.concat([totals.x, totals.y], axis=-1)
    offset = total / (totals.weight + tiny(be))
    return Moments(Centre(totals.weight, shift, offset), xp.abs(gross - total * offset), gross)


def _centred_gram(be: Backend, products: sums.Products, shift: Array | None) -> Gram:
    xx, xy = be.algebra.symmetric(products.xx), products.xy
    found = _centred_moments(be, products.totals, be.diagonal_of(xx), shift)
    if shift is None:
        return Gram(found, xx, xy)
    n, x_total, offset = xx.shape[-1], products.totals.x.mT, found.centre.offset
    return Gram(found, xx - x_total * offset[..., :n], xy - x_total * offset[..., n:])


def _near_the_mean(rows: Rows, found: Moments) -> Moments:
    """A sparse X has had no shift, and later passes need one that is near the mean."""
    if not rows.sparse:
        return found
    weight, shift, offset = found.centre
    return found._replace(centre=Centre(weight, *twofold.total(shift, offset)))


def _merged(be: Backend, a: Moments, b: Moments) -> tuple[Moments, Array]:
    centre, row = merge_centres(be, a.centre, b.centre)
    squares = a.squares + b.squares + row * row
    gross = a.gross + b.gross + row * row
    return Moments(centre, squares, gross), row


@compiled
def _merge_moments(be: Backend, a: Moments, b: Moments) -> Moments:
    return _merged(be, a, b)[0]


@compiled
def _merge_grams(be: Backend, a: Gram, b: Gram) -> Gram:
    both, row = _merged(be, a.moments, b.moments)
    n = a.xx.shape[-1]
    x, y = row[..., :n], row[..., n:]
    return Gram(both, a.xx + b.xx + x.mT * x, a.xy + b.xy + x.mT * y)
