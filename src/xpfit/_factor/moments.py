"""The pass over the rows: their means and centred cross-products, which merge exactly.

Each part of a source is shifted by a value s near its mean, multiplied, and then centred by

    Σ w (x - x̄)ᵀ(x - x̄) = Σ w (x - s)ᵀ(x - s) - (Σ w (x - s))ᵀ (x̄ - s).

Without an intercept nothing is shifted or centred.
"""

from typing import Any, NamedTuple

import numpy as np

from xpfit._backends import Array, Backend, Native, compiled
from xpfit._data.rows import Rows, add
from xpfit._data.source import Source
from xpfit._factor import sums
from xpfit._factor.centre import Centre, Shift, medians, merge_centres, sampled, shifted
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


def gram(source: Source, intercept: bool, dtype: Any) -> Gram:
    """One pass, multiplying in ``dtype``."""
    return source.reduce(_gram_of_part, _merge_grams, intercept, dtype)


def whitened_gram(source: Source, intercept: bool, mean: Array, by: Whitening) -> Gram:
    """One pass, for W = X R⁻¹ and y - W qy about ``mean``."""
    return source.reduce(_whitened_gram_of_part, _merge_grams, mean if intercept else None, by)


@compiled
def _moments_of_part(rows: Rows, intercept: bool) -> Moments:
    be, sample = rows.backend, sampled(rows)
    point = medians(sample) if intercept else None
    shift = _shift(rows, point, be.widest, sparse=be.sparse)
    size = rows.block_rows(be.widest, sparse=be.sparse)
    found = rows.fold(sums.squares, add, shift, be.widest, size=size, sparse=True)
    centred = _centred_moments(be, found.totals, found.xx, point)
    if be.sparse:
        return _shifted_to_mean(centred)
    return _with_bias(rows, sample, shift, be.widest, centred)


@compiled
def _gram_of_part(rows: Rows, intercept: bool, dtype: Any) -> Gram:
    be, sample, (*_, m, n) = rows.backend, sampled(rows), rows.X.shape
    point = medians(sample) if intercept else None
    shift = _shift(rows, point, dtype, sparse=be.sparse)
    joins = rows.y.shape[-1] <= sums.FEW_TARGETS and be.joins(m, n)
    kernel = sums.joint_products if joins else sums.products
    size = rows.block_rows(dtype, sparse=be.sparse)
    products = rows.fold(kernel, add, shift, dtype, size=size, sparse=True)
    found, xx, xy = _centred_gram(be, products, point)
    if be.sparse:
        found = _shifted_to_mean(found)
        return Gram(found._replace(gross=found.gross * _long_runs(rows, size)), xx, xy)
    return Gram(_with_bias(rows, sample, shift, dtype, found), xx, xy)


@compiled
def _whitened_gram_of_part(rows: Rows, mean: Array | None, by: Whitening) -> Gram:
    be = rows.backend
    shift = _shift(rows, mean, be.widest, sparse=False)
    products = rows.fold(sums.whitened_products, add, shift, be.widest, by)
    return _centred_gram(be, products, mean)


def _shift(rows: Rows, point: Array | None, dtype: Any, *, sparse: bool) -> Shift:
    """A point in [X y], as it is taken from blocks that are multiplied in ``dtype``."""
    if point is None:
        return Shift()
    be, n = rows.backend, rows.X.shape[-1]
    y = be.cast(point[..., n:], dtype if rows.y.dtype == dtype else be.widest)
    return Shift(None if sparse else be.cast(point[..., :n], dtype), y)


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
    xx, xy = be.symmetric(products.xx), products.xy
    found = _centred_moments(be, products.totals, be.diagonal_of(xx), shift)
    if shift is None:
        return Gram(found, xx, xy)
    n, x_total, offset = xx.shape[-1], products.totals.x.mT, found.centre.offset
    return Gram(found, xx - x_total * offset[..., :n], xy - x_total * offset[..., n:])


def _shifted_to_mean(found: Moments) -> Moments:
    """A sparse X has had no shift, and later passes need one that is near the mean."""
    weight, shift, offset = found.centre
    return found._replace(centre=Centre(weight, *twofold.total(shift, offset)))


def _with_bias(rows: Rows, sample: Rows, shift: Shift, dtype: Any, found: Moments) -> Moments:
    """With ``gross`` raised where float32's sums will round worse than usual.

    Rounding errors mostly cancel. But adding the same inexact product again and again errs the
    same way each time, as happens in a column with few distinct values that are not whole numbers.
    """
    be, xp = rows.backend, rows.backend.xp
    if is_double(be, dtype) or rows.X.shape[-2] <= 64:
        return found
    columns = be.cast(xp.concat(shifted(sample, shift, dtype), axis=-1))
    values = xp.sort(columns, axis=-2, stable=False)
    values = values * twofold.fitting(be, be.peaks(values), 8)
    lag = max(values.shape[-2] // 16, 1)
    earlier, later = values[..., :-lag, :], values[..., lag:, :]
    inexact_repeats = (later == earlier) & (xp.round(later) != later)
    shares = xp.mean(be.cast(inexact_repeats), axis=-2, keepdims=True)
    worst = xp.max(shares, axis=-1, keepdims=True)
    return found._replace(gross=xp.where(worst > 0.05, 16 * found.gross, found.gross))


def _long_runs(rows: Rows, size: int) -> float:
    """The same for SciPy, which adds up all of a block's entries in a column in one run."""
    X: Native = rows.X
    m = X.shape[0]
    blocks = (X.indices[X.indptr[i] : X.indptr[min(i + size, m)]] for i in range(0, m, size))
    longest = max(np.bincount(columns).max(initial=0) for columns in blocks)
    return max(float(longest) / rows.backend.run_length(1, 1), 1.0)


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
