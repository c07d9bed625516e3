"""Where a pass's sums round worse than usual, because their errors do not cancel."""

import math
from typing import Any

import numpy as np

from xpfit._backends import Array, Backend, Native, Number, tuning
from xpfit._data.rows import Rows
from xpfit._factor.centre import Shift, sampled, shifted
from xpfit._floats import twofold
from xpfit._floats.precision import is_double, tiny

SHORT = 64  # so many rows leave no time for errors to pile up
_WORST, _OF_ECHOES = 16.0, 4.0
_LAGS = (1, tuning.LONG_RUN)  # the next row, and the same row of a later run


def of_values(rows: Rows, shift: Shift, dtype: Any, squares: Array) -> Array:
    """For each column of [X y], with these ``squares``, the factor by which its errors grow."""
    be, xp, m = rows.backend, rows.backend.xp, rows.X.shape[-2]
    sample = _columns(sampled(rows), shift, dtype)
    factors = _of_repeats(be, sample)
    if m > tuning.LONG_RUN:  # with fewer, the sample misses no long stretch
        factors = xp.maximum(factors, _of_the_unseen(be, sample, squares / m))
    factors = xp.clip(factors, min=1.0, max=_WORST)
    if not is_double(be, dtype):  # float32 goes by a bound, which has room for small factors
        return xp.clip(factors**2 / _WORST, min=1.0)
    for lag in (lag for lag in _LAGS if 2 * lag <= m):
        later = _columns(sampled(rows, lag), shift, dtype)
        factors = xp.maximum(factors, _of_echoes(be, sample, later))
    return factors


def _columns(sample: Rows, shift: Shift, dtype: Any) -> Array:
    X, y, _ = shifted(sample, shift, dtype)
    return sample.backend.cast(sample.backend.xp.concat([X, y], axis=-1))


def _of_repeats(be: Backend, sample: Array) -> Array:
    """Adding the same inexact product again and again errs the same way each time.

    Different values err independently. So the factor goes with √Σ p², where p is each value's
    share of the squares or of the rows, and Σ p² is a sum over the pairs of equal values.
    """
    xp, count = be.xp, sample.shape[-2]
    values = xp.sort(sample, axis=-2, stable=False)
    if be.surely_none(values[..., 1:, :] == values[..., :-1, :]):
        return xp.zeros_like(values[..., :1, :])
    values = values * twofold.fitting(be, be.peaks(values), 8)
    shares = xp.clip(values * values / (be.squares(values) + tiny(be)), min=1 / count)
    of_a_pair = xp.where(xp.round(values) == values, 0.0, shares * shares)
    total: Number = 0.0
    for lag in (lag for lag in (1, 3, 9, 27, 81) if lag < count):
        equal = values[..., lag:, :] == values[..., :-lag, :]
        found = xp.sum(xp.where(equal, of_a_pair[..., lag:, :], 0.0), axis=-2, keepdims=True)
        total = total + 3 * lag * found  # it stands for the lags up to the next, in both orders
    return _WORST * xp.sqrt(total)


def _of_the_unseen(be: Backend, sample: Array, mean_squares: Array) -> Array:
    """The rows that the sample misses may hold anything, so their share of the squares counts."""
    count = sample.shape[-2]
    seen = (be.squares(sample) - be.peaks(sample) ** 2) / count  # one row may stand for a stretch
    missed = be.xp.where(seen < mean_squares, 1 - seen / (mean_squares + tiny(be)), 0.0)
    by_chance = 3.4 / math.sqrt(count)  # as a sample of normal values may miss
    return 2 * _WORST * (missed - by_chance)


def _of_echoes(be: Backend, sample: Array, later: Array) -> Array:
    """Where rows are like the next, terms of one sign pile up. Runs that are alike err alike."""
    earlier = sample[..., : later.shape[-2], :]
    return _OF_ECHOES * be.cast(be.squares(later - earlier) < be.squares(earlier) / 2)


def of_long_runs(X: Native, block_rows: int) -> float:
    """The same for SciPy, which adds up all of a block's entries in a column in one run."""
    m = X.shape[0]
    starts = range(0, m, block_rows)
    blocks = (X.indices[X.indptr[i] : X.indptr[min(i + block_rows, m)]] for i in starts)
    longest = max(np.bincount(columns).max(initial=0) for columns in blocks)
    return max(float(longest) / tuning.RUNS_BY_CELLS[0][1], 1.0)
