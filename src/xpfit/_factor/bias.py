"""Where a pass's sums round worse than usual, because their errors do not cancel."""

from typing import Any

import numpy as np

from xpfit._backends import Array, Native, tuning
from xpfit._data.rows import Rows
from xpfit._factor.centre import Shift, shifted
from xpfit._floats import twofold
from xpfit._floats.precision import is_double


def of_repeats(sample: Rows, shift: Shift, dtype: Any) -> Array:
    """By what factor the errors grow if a column has few distinct values that are not whole.

    Adding the same inexact product again and again errs the same way each time.
    """
    be, xp = sample.backend, sample.backend.xp
    columns = be.cast(xp.concat(shifted(sample, shift, dtype), axis=-1))
    values = xp.sort(columns, axis=-2, stable=False)
    values = values * twofold.fitting(be, be.peaks(values), 8)
    lag = max(values.shape[-2] // 16, 1)
    earlier, later = values[..., :-lag, :], values[..., lag:, :]
    inexact_repeats = (later == earlier) & (xp.round(later) != later)
    shares = xp.mean(be.cast(inexact_repeats), axis=-2, keepdims=True)
    worst = xp.max(shares, axis=-1, keepdims=True)
    return xp.where(worst > 0.05, 16.0, xp.ones_like(worst))


def repeats_matter(rows: Rows, dtype: Any) -> bool:
    return not is_double(rows.backend, dtype) and rows.X.shape[-2] > 64


def of_long_runs(X: Native, block_rows: int) -> float:
    """The same for SciPy, which adds up all of a block's entries in a column in one run."""
    m = X.shape[0]
    starts = range(0, m, block_rows)
    blocks = (X.indices[X.indptr[i] : X.indptr[min(i + block_rows, m)]] for i in starts)
    longest = max(np.bincount(columns).max(initial=0) for columns in blocks)
    return max(float(longest) / tuning.RUNS_BY_CELLS[0][1], 1.0)
