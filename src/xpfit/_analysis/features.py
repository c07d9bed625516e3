"""New columns from old."""

import collections
import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from xpfit._backends import SPARSE, Array, Backend
from xpfit._core import ladder, rank
from xpfit._data import frame
from xpfit._data.array import as_array, backend_for, moved
from xpfit._data.flaws import refuse
from xpfit._data.prepare import detached, prepare


@dataclass(frozen=True, eq=False)
class ZScore:
    """The ``mean`` and ``scale`` of each column. Call it on new rows to standardise them alike."""

    mean: Array
    scale: Array
    columns: tuple[str, ...] | None = None

    def __call__(self, X: Any) -> Any:
        X = frame.select(X, self.columns) if self.columns else X
        be, values = _dense_floats(X)
        n = self.mean.shape[0]
        if values.shape[-1:] != (n,) and (n > 1 or values.ndim > 1):
            raise ValueError(f"X must have {n} columns, but its shape is {tuple(values.shape)}")
        mean, scale = (moved(x, values, be.wide) for x in (self.mean, self.scale))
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
    be, values = _dense_floats(X)
    source = detached(prepare(values, values if values.ndim == 1 else values[:, 0], weights))
    source.labels, n = source.labels._replace(columns=frame.names(X)), source.shape[-1]
    with be.scope():
        safe, status, found = ladder.in_safe_units(source, 0.0, True)
        if be.readable(status) and be.any(status != 0):
            refuse(source)
        unit, squares = 1.0 if safe.rows.units is None else safe.rows.units.X, found.squares[:, :n]
        varies = rank.varies(be, found.centre, squares, source.dtype)
        scale = be.xp.where(varies, be.xp.sqrt(squares / found.centre.weight) / unit, 1.0)
        zscore = ZScore((found.centre.mean[:, :n] / unit)[0, :], scale[0, :], frame.names(X))
    return zscore(X), zscore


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
    count, rows = (
        math.comb(n + degree, n) - 1,
        1 if math.isnan(values.shape[0]) else values.shape[0],
    )
    if count > 100_000 or 16 * rows * count > be.free_memory():
        raise ValueError(
            f"degree {degree} makes {count:,} columns of {n}, which is too many to hold"
        )
    power = functools.cache(lambda j, p: values[:, j] ** p)
    terms = list(monomials(n, degree))
    products = [functools.reduce(operator.mul, itertools.starmap(power, term)) for term in terms]
    names = frame.names(X)
    return frame.like(X, be.xp.stack(products).T, names and [term_name(names, t) for t in terms])


def monomials(n: int, degree: int) -> Iterator[list[tuple[int, int]]]:
    """Each term, as pairs of a column and its power."""
    for size in range(1, degree + 1):
        for columns in itertools.combinations_with_replacement(range(n), size):
            yield list(collections.Counter(columns).items())


def term_name(names: Sequence[str], term: list[tuple[int, int]]) -> str:
    return "*".join(names[j] if power == 1 else f"{names[j]}^{power}" for j, power in term)


def _dense_floats(X: Any) -> tuple[Backend, Array]:
    values = as_array(X, "X")
    be = backend_for(values)
    if be is SPARSE:
        raise TypeError("X is sparse, and the result would not be; pass X.toarray()")
    if values.ndim not in (1, 2) or 0 in values.shape[1:]:
        raise ValueError(f"X must have shape (m, n) or (m,), not {tuple(values.shape)}")
    return be, be.cast(values, be.floating(values.dtype))
