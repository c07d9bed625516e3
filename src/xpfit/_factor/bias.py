"""Where a pass's sums round worse than usual, because their errors do not cancel."""

import math
from typing import Any

import numpy as np

from xpfit._backends import Array, Backend, Native, tuning
from xpfit._data.rows import Rows
from xpfit._factor.centre import Shift, sampled, shifted
from xpfit._floats import twofold
from xpfit._floats.precision import is_double, tiny

SHORT = 64  # so many rows leave no time for errors to pile up
_WORST, _OF_ECHOES = 16.0, 4.0
_LAGS = (1, tuning.LONG_RUN)  # the next row, and the same row of a later run


def of_values(rows: Rows, shift: Shift, dtype: Any, squares: Array) -> Array:
    """For each column of [X y], with these ``squares``, the factor by which its errors grow.

    Adding the same inexact product again and again errs the same way each time, while different
    values err independently. So the factor goes with √Σ p², where p is each value's share of the
    squares or of the rows. Where a row echoes the one before, terms of one sign pile up, and where
    a run echoes another, so do their errors. And the rows that a sample misses may hold anything,
    so their share of the squares counts too.
    """
    be, xp = rows.backend, rows.backend.xp
    values = _columns(sampled(rows), shift, dtype)
    sampled_squares, peaks = be.squares(values), be.peaks(values)

    ordered = xp.sort(values * twofold.fitting(be, peaks, 8), axis=-2, stable=False)
    of_repeats = _WORST * xp.sqrt(_collisions(be, ordered))
    of_echoes = xp.ones_like(peaks)
    for lag in (lag for lag in _LAGS if 2 * lag <= rows.X.shape[-2]):
        later = _columns(sampled(rows, lag), shift, dtype)
        earlier = values[..., : later.shape[-2], :]
        echoes = be.squares(later - earlier) < be.squares(earlier) / 2
        of_echoes = xp.where(echoes, _OF_ECHOES, of_echoes)
    seen = (sampled_squares - peaks**2) * (rows.X.shape[-2] / values.shape[-2])  # not by one row
    missed = xp.where(seen < squares, 1 - seen / (squares + tiny(be)), 0.0)
    by_chance = 3.4 / math.sqrt(values.shape[-2])  # as a sample of normal values may miss
    of_the_unseen = 2 * _WORST * (missed - by_chance)
    return xp.clip(xp.maximum(xp.maximum(of_repeats, of_echoes), of_the_unseen), max=_WORST)


def to_count(be: Backend, factors: Array, dtype: Any) -> Array:
    """float32 goes by a bound and not by the likely error, and that has room for small factors."""
    return factors if is_double(be, dtype) else be.xp.clip(factors**2 / _WORST, min=1.0)


def _columns(sample: Rows, shift: Shift, dtype: Any) -> Array:
    X, y, _ = shifted(sample, shift, dtype)
    return sample.backend.cast(sample.backend.xp.concat([X, y], axis=-1))


def _collisions(be: Backend, values: Array) -> Array:
    """Σ p² over the sorted values that are not whole, from the pairs of them that are equal."""
    xp, count = be.xp, values.shape[-2]
    shares = values * values / (be.squares(values) + tiny(be))
    shares = xp.clip(shares, min=1 / count)  # a small term rounds a sum as much as a large one
    of_a_pair = xp.where(xp.round(values) == values, 0.0, shares * shares)
    total = xp.zeros_like(values[..., :1, :])
    for lag in (lag for lag in (1, 3, 9, 27, 81) if lag < count):
        equal = values[..., lag:, :] == values[..., :-lag, :]
        found = xp.sum(xp.where(equal, of_a_pair[..., lag:, :], 0.0), axis=-2, keepdims=True)
        total = total + 3 * lag * found  # it stands for the lags up to the next, in both orders
    return total


def of_long_runs(X: Native, block_rows: int) -> float:
    """The same for SciPy, which adds up all of a block's entries in a column in one run."""
    m = X.shape[0]
    starts = range(0, m, block_rows)
    blocks = (X.indices[X.indptr[i] : X.indptr[min(i + block_rows, m)]] for i in starts)
    longest = max(np.bincount(columns).max(initial=0) for columns in blocks)
    return max(float(longest) / tuning.RUNS_BY_CELLS[0][1], 1.0)
