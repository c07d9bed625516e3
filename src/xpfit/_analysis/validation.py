"""Holding rows out."""

import operator
from typing import Any, NamedTuple

import numpy as np

from xpfit._analysis.folds import Division, factor_of, fit_all_but_each, fold_factors
from xpfit._backends import Array, Native
from xpfit._data import frame
from xpfit._data.array import as_array
from xpfit._data.prepare import (
    concrete,
    has_room,
    memory_needed,
    number,
    prepare,
    single,
    undivided,
)
from xpfit._data.source import Source
from xpfit._data.subsets import taken, without
from xpfit._floats.precision import as_stored
from xpfit._model import scores
from xpfit._model.fit import Fit, per_target
from xpfit._model.guards import without_derivative
from xpfit._solvers.normal_equation import as_fit, solve
from xpfit._solvers.solution import Solution, joined


class CrossValidation(NamedTuple):
    """For each fold: its ``r2`` and mean squared error ``mse``, by the ``fit`` of the others."""

    r2: Native
    mse: Native
    fit: Fit


def cross_validate(
    X: Any,
    y: Any,
    folds: int = 5,
    *,
    weights: Any = None,
    ridge: Any = 0.0,
    intercept: bool = True,
    seed: int | None = None,
) -> CrossValidation:
    """Score each fold by the fit of the others. Well-conditioned, tall rows are read once.

    >>> xpfit.cross_validate(range(6), [0, 1, 2, 3, 4, 6], folds=3).mse.round(3)
    array([0.445, 0.068, 0.5  ])

    Folds are runs of consecutive rows, as in scikit-learn, unless a ``seed`` shuffles them.
    The R² of a fold of one row is NaN.
    """
    given = prepare(X, y, weights)
    source = single(concrete(given, "cross_validate"), "cross_validate")
    be, (m, _), intercept = source.backend, source.shape, bool(intercept)
    penalty = float(be.detach(number(ridge, "ridge", source)))
    undivided(source, "cross_validate")
    if not 2 <= operator.index(folds) <= m:
        raise ValueError(f"folds must be from 2 to the {m} rows, but it is {folds}")
    division = Division(m // folds + (np.arange(folds) < m % folds), seed)
    with be.scope():
        found = _by_merging(source, division, penalty, intercept)
        solution, r2, mse = found or _by_refitting(source, division, penalty, intercept)
        r2 = be.xp.where(be.from_numpy(division.lengths[:, None, None] < 2), np.nan, r2)
        r2, mse = (
            per_target(be, x, source.dtype, source.labels.several_targets) for x in (r2, mse)
        )
        r2, mse = without_derivative(given, [r2, mse], ridge)
        fit = as_fit(source, solution.without_derivative(given, ridge), penalty, intercept)
    return CrossValidation(r2, mse, fit)


class _Scored(NamedTuple):
    solution: Solution
    r2: Array
    mse: Array


def _by_merging(
    source: Source, division: Division, ridge: float, intercept: bool
) -> _Scored | None:
    """From each fold's factor. None if those are too large, or cannot serve."""
    be, (m, n), folds = source.backend, source.shape, len(division.lengths)
    needed = folds * memory_needed(source, merging=True)
    out_of_proportion = needed > max(1 << 28, 64 * 8 * m * n)
    if m - division.lengths[0] < n or out_of_proportion or not has_room(be, needed):
        return None
    held = fold_factors(source, division)
    if (solution := fit_all_but_each(source, division, held, ridge, intercept)) is None:
        return None
    return _Scored(solution, *scores.of_factor(be, held, *_as_returned(source, solution)))


def _by_refitting(source: Source, division: Division, ridge: float, intercept: bool) -> _Scored:
    be, found = source.backend, list[_Scored]()
    for fold in division.folds():
        solution = solve(without(source, fold), ridge, intercept).bare()
        test = factor_of(source, division.rows_of(source.rows, fold))
        found.append(
            _Scored(solution, *scores.of_factor(be, test, *_as_returned(source, solution)))
        )
    solutions, r2, mse = zip(*found, strict=True)
    return _Scored(joined(be.xp.stack, solutions), be.xp.stack(r2), be.xp.stack(mse))


def _as_returned(source: Source, solution: Solution) -> tuple[Array, ...]:
    be = source.backend
    return tuple(as_stored(be, x, source.dtype) for x in (solution.coef, solution.intercept))


def split(
    X: Any, y: Any, test: float = 0.3, seed: int | None = 0, *, weights: Any = None
) -> tuple[Any, ...]:
    """Shuffle the rows and hold a share out: ``X_train, X_test, y_train, y_test``.

    >>> [len(part) for part in xpfit.split(range(10), range(10))]
    [7, 3, 7, 3]

    Weights, if given, follow as two more parts. Each part is of the kind that was passed, and a
    seed picks the same rows on every backend.
    """
    frame.check_indexes(X, y, "y")
    frame.check_indexes(X, weights, "weights")
    given = {"X": X, "y": y} | ({} if weights is None else {"weights": weights})
    arrays = {name: x if frame.is_frame(x) else as_array(x, name) for name, x in given.items()}
    lengths = {name: x.shape[0] if hasattr(x, "shape") else len(x) for name, x in arrays.items()}
    m = lengths["X"]
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the numbers of rows differ: {lengths}")
    if not (0 < test < 1 and 0 < round(test * m) < m):
        raise ValueError(f"test must be a share that leaves rows on both sides, not {test} of {m}")
    held, kept = np.split(np.random.default_rng(seed).permutation(m), [round(test * m)])
    return tuple(taken(x, rows) for x in arrays.values() for rows in (kept, held))
