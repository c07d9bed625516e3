"""Holding rows out."""

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from xpfit._backends import SPARSE, Array, Backend, compiled
from xpfit._core import factor as factors
from xpfit._core import scores
from xpfit._core.answer import by_columns
from xpfit._core.factor import Compressed, Factor
from xpfit._core.ladder import compress
from xpfit._core.moments import Centre
from xpfit._data import frame
from xpfit._data.array import as_array, backend_for
from xpfit._data.flaws import check_values
from xpfit._data.prepare import check_memory, concrete, number, prepare
from xpfit._data.rows import Rows, Source
from xpfit._solvers.fit import Fit, per_target
from xpfit._solvers.normal_equation import as_fit


class CrossValidation(NamedTuple):
    """For each fold: its ``r2`` and mean squared error ``mse``, by the ``fit`` of the others."""

    r2: Array
    mse: Array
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
    """Score each fold by the fit of the others, reading the rows once.

    >>> xpfit.cross_validate(range(6), [0, 1, 2, 3, 4, 6], folds=3).mse.round(3)
    array([0.445, 0.068, 0.5  ])

    Folds are runs of consecutive rows, as in scikit-learn, unless a ``seed`` shuffles them.
    The R² of a fold of one row is NaN.
    """
    source = concrete(prepare(X, y, weights), "cross_validate")
    be, ridge, several = (
        source.backend,
        float(number(ridge, "ridge", source)),
        source.labels.several_targets,
    )
    if len(source.shape) > 2:
        raise ValueError("cross_validate takes one problem, not a stack")
    if type(source) is not Source:
        raise TypeError("cross_validate needs the rows in memory")
    if not 2 <= operator.index(folds) <= source.shape[0]:
        raise ValueError(f"folds must be from 2 to the {source.shape[0]} rows, but it is {folds}")
    check_memory(source, square=True, copies=folds)
    with be.scope():
        held = _fold_factors(source, folds, seed)
        others = _all_but_each(be, held, folds)
        training = Compressed(Rows(be, others.R, others.qy), source.dtype, source.labels, others)
        answer = by_columns(training, ridge, bool(intercept))
        r2, mse = scores.of_factor(be, held, answer.coef, answer.intercept)
        lone = be.from_numpy(_lengths(source.shape[0], folds)[:, None, None] < 2)
        r2, mse = (
            per_target(be, x, source.dtype, several) for x in (be.xp.where(lone, np.nan, r2), mse)
        )
        return CrossValidation(r2, mse, as_fit(training, answer, ridge, bool(intercept)))


def _fold_factors(source: Source, folds: int, seed: int | None) -> Factor:
    """Each fold's factor, stacked."""
    be, found = source.backend, []
    for arrays in _folds(source, folds, seed):
        factor, status = compress(Source(Rows(be, *arrays), source.dtype, source.labels))
        if be.any(status != 0):
            check_values(source)
            raise ValueError("weights are all zero in one of the folds")
        found.append(factors.square(be, factor))
    return found[0] if len(found) == 1 else _mapped(lambda *each: be.xp.stack(each), *found)


def _folds(source: Source, folds: int, seed: int | None) -> Iterator[list[Array]]:
    """X, y and weights of each fold or, if the rows are few, of all as one stack."""
    be, m, arrays = source.backend, source.shape[0], source.rows[1:4]
    lengths = _lengths(m, folds)
    starts = lengths.cumsum() - lengths
    order = np.arange(m) if seed is None else np.random.default_rng(seed).permutation(m)
    if be is not SPARSE and m <= be.block_rows(source.shape):
        steps = np.arange(lengths[0])
        X, y, weights = (
            _taken(x, order[np.minimum(starts[:, None] + steps, m - 1)]) for x in arrays
        )
        present = be.from_numpy((steps < lengths[:, None])[..., None], be.wide)  # pads short folds
        yield [X, y, present if weights is None else present * be.cast(weights)]
        return
    for start, stop in zip(starts.tolist(), lengths.cumsum().tolist(), strict=True):
        if seed is None:
            yield be.rows(arrays, start, stop)
        else:
            yield [_taken(x, np.sort(order[start:stop])) for x in arrays]


def _lengths(m: int, folds: int) -> Array:
    return m // folds + (np.arange(folds) < m % folds)


def _mapped(function: Any, *given: Factor) -> Factor:
    arrays = [function(*same) for same in zip(*((*f.centre, *f[1:]) for f in given), strict=True)]
    return Factor(Centre(*arrays[:3]), *arrays[3:])


@compiled
def _all_but_each(be: Backend, held: Factor, folds: int) -> Factor:
    """For each fold, the factor of the ``folds - 1`` after it in a circle, in log(folds) merges."""

    def later(window: Factor, by: int) -> Factor:
        return _mapped(lambda x: be.xp.concat([x[by:, ...], x[:by, ...]]), window)

    window, length = held, 1
    for bit in bin(folds - 1)[3:]:
        window, length = factors.merge(be, window, later(window, length)), 2 * length
        if bit == "1":
            window, length = factors.merge(be, window, later(held, length)), length + 1
    return later(window, 1)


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
    return tuple(_taken(x, rows) for x in arrays.values() for rows in (kept, held))


def _taken(x: Any, rows: Array) -> Any:
    if x is None:
        return None
    if frame.is_frame(x):
        return frame.wrap(x, "X")[rows].to_native()
    be = backend_for(x)
    if be.library == "numpy":
        return x[..., rows, :] if isinstance(x, frame.Columns) else x[rows]
    return be.xp.reshape(
        be.xp.take(x, be.from_numpy(rows.ravel()), axis=0), (*rows.shape, *x.shape[1:])
    )
