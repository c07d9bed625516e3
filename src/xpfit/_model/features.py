"""New columns from old."""

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpfit._backends import Backend, Native
from xpfit._data import frame
from xpfit._data.array import as_array, backend_for, moved
from xpfit._data.flaws import refuse
from xpfit._data.prepare import has_room, prepare_columns
from xpfit._errors import Status
from xpfit._factor import rank
from xpfit._factor.units import safe_moments, unscaled_columns
from xpfit._model import scores

type Term = list[tuple[int, int]]  # pairs of a column and its power
_MOST_TERMS = 100_000


@dataclass(frozen=True, eq=False)
class ZScore:
    """The ``mean`` and ``scale`` of each column. Call it on new rows to standardise them alike."""

    mean: Native
    scale: Native
    columns: tuple[str, ...] | None = None

    def __call__(self, X: Any) -> Any:
        X = frame.select_rows(X, self.columns)
        be, values = _dense_floats(X)
        n = self.mean.shape[0]
        if values.shape[-1:] != (n,) and (n > 1 or values.ndim > 1):
            raise ValueError(f"X must have {n} columns, but its shape is {tuple(values.shape)}")
        mean, scale = (moved(x, values, be.widest) for x in (self.mean, self.scale))
        rounded = be.cast(mean, values.dtype)  # in two steps, or float32 would leave a mean behind
        centred = (values - rounded) - be.cast(mean - be.cast(rounded), values.dtype)
        return frame.like(X, centred / be.cast(scale, values.dtype), frame.names(X))


def standardize(X: Any, *, weights: Any = None) -> tuple[Any, ZScore]:
    """The columns with mean 0 and standard deviation 1, and the `ZScore` that made them so.

    >>> Z, zscore = xpfit.standardize([1, 3])
    >>> print(Z, zscore([5]))
    [-1.  1.] [3.]

    A constant column is only centred. The solvers need none of this: they scale for themselves.
    """
    frame.check_indexes(X, weights, "weights")
    be, values = _dense_floats(X)
    given = prepare_columns(values, weights, frame.names(X))
    source = given.detached()
    with be.scope():
        found, seen = safe_moments(source, 0.0, True)
        if be.readable(seen.status) and be.any(seen.status != Status.OK.value):
            refuse(source)
        varies = rank.varies(be, found.centre, found.squares, source.dtype)
        deviation = be.xp.sqrt(found.squares / found.centre.weight)
        mean, scale = (unscaled_columns(be, seen.units, x) for x in (found.centre.mean, deviation))
        known = (mean, be.xp.where(varies, scale, 1.0))
        model, inputs = functools.partial(_model, be), (given.rows.X, given.rows.weights)
        mean, scale = be.derivatives.as_if(known, model, (*known, varies), inputs)
    zscore = ZScore(mean[0, :], scale[0, :], frame.names(X))
    return zscore(X), zscore


def _model(
    be: Backend, known: tuple[Native, ...], X: Native, weights: Native
) -> tuple[Native, Native]:
    """The means and scales as smooth functions of the rows, from z-scores that cannot overflow."""
    mean, scale, varies = known
    Z = (be.cast(X) - mean) / scale
    shift = scores.mean(be, Z, weights)
    variance = be.xp.where(varies, scores.mean(be, (Z - shift) ** 2, weights), 1.0)
    return mean + scale * shift, scale * be.xp.sqrt(variance)


def polynomial(X: Any, degree: int) -> Any:
    """Every product of up to ``degree`` columns, lowest degree first, with no column of ones.

    >>> xpfit.polynomial([[2, 3]], 2)
    array([[2., 3., 4., 6., 9.]])

    A data frame gives one with names such as ``a^2`` and ``a*b``.
    """
    be, values = _dense_floats(X)
    values = values[:, None] if values.ndim == 1 else values
    n = values.shape[1]
    if operator.index(degree) < 1:
        raise ValueError(f"degree must be at least 1, but it is {degree}")
    rows = 1 if math.isnan(values.shape[0]) else values.shape[0]
    # There are at least n·degree terms, and counting far more would itself take long.
    count = math.comb(n + degree, n) - 1 if n * degree <= _MOST_TERMS else math.inf
    if count > _MOST_TERMS or not has_room(be, 3 * 8 * rows * int(count)):
        many = f"{count:,}" if count < math.inf else f"over {_MOST_TERMS:,}"
        raise ValueError(f"degree {degree} makes {many} columns of {n}, which is too many to hold")
    terms, names = list(monomials(n, degree)), frame.names(X)
    products = _products(be, values.T, terms, degree).T
    return frame.like(X, products, names and [term_name(names, term) for term in terms])


def _products(be: Backend, columns: Native, terms: list[Term], degree: int) -> Native:
    """A row for each term, from a table of the columns' powers, lowest first."""
    xp, n = be.xp, columns.shape[0]
    powers = [columns, columns * columns][:degree]
    if degree > 2:
        exponents, places = np.divmod(np.arange(2 * n, degree * n), n)
        bases = xp.take(columns, be.from_numpy(places), axis=0)
        powers.append(bases ** be.from_numpy(exponents[:, None] + 1, columns.dtype))
    if n == 1:
        return xp.concat(powers)
    table = [block[j, :] for block in powers for j in range(block.shape[0])]
    factors = ([table[(power - 1) * n + j] for j, power in term] for term in terms)
    return xp.stack([functools.reduce(operator.mul, rows) for rows in factors])


def monomials(n: int, degree: int) -> Iterator[Term]:
    """Degree by degree: each term of the degree below, times each column from its last on."""
    terms: list[Term] = [[(j, 1)] for j in range(n)]
    for _ in range(degree - 1):
        yield from terms
        terms = [_times(term, j) for term in terms for j in range(term[-1][0], n)]
    yield from terms


def _times(term: Term, column: int) -> Term:
    *others, (last, power) = term
    return [*others, (last, power + 1)] if column == last else [*term, (column, 1)]


def term_name(names: Sequence[str], term: Term) -> str:
    return "*".join(names[j] if power == 1 else f"{names[j]}^{power}" for j, power in term)


def _dense_floats(X: Any) -> tuple[Backend, Native]:
    values = as_array(X, "X")
    be = backend_for(values)
    if be.sparse:
        raise TypeError("X is sparse, and the result would not be; pass X.toarray()")
    if values.ndim not in (1, 2) or 0 in values.shape[1:]:
        raise ValueError(f"X must have shape (m, n) or (m,), not {tuple(values.shape)}")
    return be, be.cast(values, be.floating(values.dtype))
