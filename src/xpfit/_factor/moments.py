"""The pass over the rows: weight, means and centred cross-products, which merge exactly."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from xpfit._backends import SPARSE, Array, Backend, compiled
from xpfit._data.rows import Rows, Source, add
from xpfit._floats.precision import is_double, tiny
from xpfit._floats.twofold import fitting, total


class Centre(NamedTuple):
    """The total weight, and the means of [X y] as ``shift + offset``, which keeps extra digits."""

    weight: Array
    shift: Array
    offset: Array

    @property
    def mean(self) -> Array:
        return self.shift + self.offset


class Moments(NamedTuple):
    centre: Centre
    squares: Array  # of each centred column of [X y]
    gross: Array  # the same before centring, about the shift: what rounding errors scale with
    xx: Array
    xy: Array


class Whitening(NamedTuple):
    """A first factor's inverse and y along its columns, which leave all nearly orthogonal."""

    root: Array
    loads: Array


def moments(source: Source, intercept: bool, dtype: Any, *, products: bool = True) -> Moments:
    """One pass, multiplying in ``dtype``. Without an intercept nothing is centred."""
    result: Moments = source.reduce(_of_part, merge, intercept, dtype, products, None, None)
    return result


def whitened_moments(source: Source, intercept: bool, mean: Array, by: Whitening) -> Moments:
    """The moments of ``W = X @ root`` and ``y - W @ loads``, about ``mean``."""
    wide = source.backend.widest
    result: Moments = source.reduce(_of_part, merge, intercept, wide, True, mean, by)
    return result


@compiled
def _of_part(
    rows: Rows, intercept: bool, dtype: Any, products: bool, shift: Array, by: Whitening | None
) -> Moments:
    be, xp, n = rows.backend, rows.backend.xp, rows.X.shape[-1]
    sample, shift_x, shift_y = _sample(rows), None, None
    if intercept:
        shift = _pilot(sample) if shift is None else shift
        shift_x = be.cast(shift[..., :n], dtype)
        shift_y = be.cast(shift[..., n:], dtype if rows.y.dtype == dtype else be.widest)
    sparse = be is SPARSE and by is None
    shift_x = None if sparse else shift_x
    kernel: Any = functools.partial(_products, by=by) if products else _squares
    if products and by is None and rows.y.shape[-1] <= 8 and be.joins(rows.X.shape[-2], n):
        kernel = _joint_products
    size = rows.block_rows(dtype, sparse=sparse)
    side, side_x, *panels = rows.fold(
        kernel, add, shift_x, shift_y, dtype, size=size, sparse=sparse
    )
    xx = be.symmetric(panels)
    weight, xy = side[..., :1, -1:], side_x[..., :-1, :].mT if products else None
    x_squares = be.diagonal_of(xx) if products else xx
    gross = xp.concat([x_squares, side[..., 1:, :-1]], axis=-1)
    xx = xx if products else None
    if intercept:
        sums = xp.concat([side_x[..., -1:, :], side[..., :1, :-1]], axis=-1)
        found = _about_mean(be, weight, shift, sums, gross, xx, xy)
    else:
        found = Moments(
            Centre(weight, xp.zeros_like(gross), xp.zeros_like(gross)), gross, gross, xx, xy
        )
    if sparse:  # X had no shift, and later passes need one that is near the mean
        found = found._replace(centre=Centre(weight, *total(*found.centre[1:])))
    if sparse and products:
        return found._replace(gross=gross * _long_runs(rows, size))
    if is_double(be, dtype) or rows.X.shape[-2] <= 64:
        return found
    bias = _bias(be, xp.concat(centred(sample, shift_x, shift_y, dtype), axis=-1))
    return found._replace(gross=gross * bias)


def _about_mean(
    be: Backend, weight: Array, shift: Array, sums: Array, gross: Array, xx: Array, xy: Array
) -> Moments:
    offset = sums / (weight + tiny(be))
    if xx is not None:
        n = xx.shape[-1]
        column = sums[..., :n].mT
        xx, xy = xx - column * offset[..., :n], xy - column * offset[..., n:]
    return Moments(Centre(weight, shift, offset), be.xp.abs(gross - sums * offset), gross, xx, xy)


def _sample(rows: Rows) -> Rows:
    """Up to some two hundred rows, evenly spread. An odd step misses the commonest period."""
    be, m = rows.backend, rows.X.shape[-2]
    every = m // min(127, max(15, m // 16)) | 1
    X, y, weights = (None if x is None else x[..., ::every, :] for x in rows[1:4])
    if be is SPARSE:  # as zeros, since a shift would fill it in
        X = be.full((len(range(0, m, every)), rows.X.shape[-1]), 0.0)
    return rows.block(X, y, weights)


def _pilot(sample: Rows) -> Array:
    """The medians of [X y], to shift by before multiplying.

    A median lies within a standard deviation of the mean, ignores outliers, and is a stored
    value, so whole numbers stay whole and a constant column becomes exactly zero.
    """
    be, X, y, weights, _ = sample
    xp, values = be.xp, be.xp.concat([be.cast(X), be.cast(y)], axis=-1)
    if weights is None:
        middle = values.shape[-2] // 2
        return xp.sort(values, axis=-2, stable=False)[..., middle : middle + 1, :]
    ordered = xp.sort(xp.where(weights > 0, values, math.inf), axis=-2, stable=False)
    middle = xp.count_nonzero(weights > 0, axis=-2, keepdims=True) // 2
    middle = xp.broadcast_to(middle, ordered[..., :1, :].shape)
    median = xp.take_along_axis(ordered, middle, axis=-2)
    return xp.where(xp.isfinite(median), median, 0.0)


def _bias(be: Backend, columns: Array) -> Array:
    """How much worse than usual the columns' sums will round.

    Rounding errors mostly cancel. But adding the same inexact product again and again errs the
    same way each time, as happens in a column with few distinct values that are not whole numbers.
    """
    xp, lag = be.xp, max(columns.shape[-2] // 16, 1)
    values = xp.sort(be.cast(columns), axis=-2, stable=False)
    values = values * fitting(be, be.peaks(values), 8)
    repeats = (values[..., lag:, :] == values[..., :-lag, :]) & (xp.round(values) != values)[
        ..., lag:, :
    ]
    share = xp.max(xp.mean(be.cast(repeats), axis=-2, keepdims=True), axis=-1, keepdims=True)
    return xp.where(share > 0.05, 16.0, xp.ones_like(share))


def _long_runs(rows: Rows, size: int) -> float:
    """The same for SciPy, which adds up all of a block's entries in a column in one run."""
    X, m = rows.X, rows.X.shape[0]
    blocks = (X.indices[X.indptr[i] : X.indptr[min(i + size, m)]] for i in range(0, m, size))
    longest = max(np.bincount(columns).max(initial=0) for columns in blocks)
    return max(float(longest) / rows.backend.run_length(1, 1), 1.0)


def centred(block: Rows, shift_x: Array, shift_y: Array, dtype: Any) -> tuple[Array, Array, Array]:
    """A block's X, y and column of ones, shifted and scaled by the roots of the weights."""
    be, ones = block.backend, _ones(block, dtype)
    roots = None if block.weights is None else ones
    return (
        be.shifted(block.X, shift_x, roots, dtype),
        be.shifted(block.y, shift_y, roots, dtype),
        ones,
    )


def _ones(block: Rows, dtype: Any) -> Array:
    be, _, y, weights, _ = block
    return (
        be.full((*y.shape[:-1], 1), 1.0, dtype)
        if weights is None
        else be.cast(be.xp.sqrt(weights), dtype)
    )


def _products(
    block: Rows, shift_x: Array, shift_y: Array, dtype: Any, by: Whitening | None
) -> tuple[Array, ...]:
    X, y, ones = centred(block, shift_x, shift_y, dtype)
    if by is not None:
        X = X @ by.root
        y = y - X @ by.loads  # by the rounded columns, so that y takes no error of its own
    return block.backend.products(X, y, ones)


def _joint_products(block: Rows, shift_x: Array, shift_y: Array, dtype: Any) -> tuple[Array, ...]:
    """The same, cut from a single product."""
    be, n, columns = block.backend, block.X.shape[-1], [(block.X, shift_x), (block.y, shift_y)]
    gram = be.joint_gram(columns, _ones(block, dtype), block.weights is not None)
    side = gram[..., n:, n:]
    part = be.xp.concat([side[..., -1:, :], be.diagonal_of(side)], axis=-2)
    return part, gram[..., n:, :n], gram[..., :n, :n]


def _squares(block: Rows, shift_x: Array, shift_y: Array, dtype: Any) -> tuple[Array, ...]:
    """The same for the columns' sums and squares alone."""
    be, (X, y, ones) = block.backend, centred(block, shift_x, shift_y, dtype)
    side = be.xp.concat([y, ones], axis=-1)
    part = be.xp.concat([be.cross(ones, side), be.squares(side)], axis=-2)
    return part, be.cross(ones, X), be.squares(X)


def merge_centres(be: Backend, a: Centre, b: Centre) -> tuple[Centre, Array]:
    """The joint centre, and the one extra row that the gap between the two means amounts to."""
    xp, weight = be.xp, a.weight + b.weight
    share_a, share_b = a.weight / (weight + tiny(be)), b.weight / (weight + tiny(be))
    gap = (b.shift - a.shift) + (b.offset - a.offset)
    b_heavier = b.weight > a.weight
    shift = xp.where(b_heavier, b.shift, a.shift)
    offset = xp.where(b_heavier, b.offset - gap * share_a, a.offset + gap * share_b)
    return Centre(weight, shift, offset), gap * xp.sqrt(a.weight * share_b)


@compiled
def merge(be: Backend, a: Moments, b: Moments) -> Moments:
    centre, row = merge_centres(be, a.centre, b.centre)
    squares, gross = a.squares + b.squares + row * row, a.gross + b.gross + row * row
    if a.xx is None:
        return Moments(centre, squares, gross, None, None)
    n = a.xx.shape[-1]
    column = row[..., :n].mT
    xx, xy = a.xx + b.xx + column * row[..., :n], a.xy + b.xy + column * row[..., n:]
    return Moments(centre, squares, gross, xx, xy)
