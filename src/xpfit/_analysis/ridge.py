"""The fits for many ridges, and the choice among them."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpfit._analysis import left_out
from xpfit._analysis.spectrum import Spectrum, spectra
from xpfit._backends import Array, Backend, Native
from xpfit._data.array import to_host
from xpfit._data.prepare import check_memory, concrete, number, single
from xpfit._data.source import Data
from xpfit._errors import RankWarning, Status, warn
from xpfit._model.fit import Fit
from xpfit._model.guards import without_derivative
from xpfit._solvers.inputs import data_of, is_accumulator
from xpfit._solvers.solution import Solution, finish, joined, worst


def ridge_path(
    X: Any, y: Any = None, ridges: Any = None, *, weights: Any = None, intercept: bool = True
) -> Fit:
    """The fits for several ridges, stacked: ``coef[i]`` is that of ``ridges[i]``.

    >>> xpfit.ridge_path([0, 1, 2], [1, 3, 5], [0, 2, 6]).coef.round(6)
    array([[2. ],
           [1. ],
           [0.5]])

    An `Accumulator` stands for X and y: ``ridge_path(accumulator, ridges)``.
    """
    if is_accumulator(X) and ridges is None:
        y, ridges = None, y
    given = data_of(X, y, weights)
    data, values = _checked(given, ridges)
    be = data.backend
    with be.scope():
        found = list(spectra(data, np.sort(values), bool(intercept)))
        solution = _solutions(found, values)
    return _as_fit(given, solution, ridges, be.from_numpy(values, data.dtype), intercept)


def ridge_cv(
    X: Any,
    y: Any = None,
    ridges: Any = None,
    *,
    weights: Any = None,
    intercept: bool = True,
    per_target: bool = False,
) -> Fit:
    """The fit whose ridge has the least squared error when each row in turn is left out.

    >>> xpfit.ridge_cv([0, 1, 2, 3], [1, 2, 5, 6], [0.01, 100]).ridge
    0.01

    The errors are exact, and are in ``cv_error``. Several targets share one ridge, unless
    ``per_target`` gives each its own.
    """
    if is_accumulator(X):
        raise TypeError(
            "ridge_cv leaves out single rows, which an Accumulator does not keep; write "
            "ridge_cv(X, y, ridges), or ridge_path(accumulator, ridges) for the fits alone"
        )
    given = data_of(X, y, weights)
    data, values = _checked(given, ridges)
    be, several = data.backend, data.labels.several_targets
    per_target = per_target and several
    with be.scope():
        found = list(spectra(data, np.sort(values), bool(intercept)))
        errors = _in_order(be, _places(be, values), [left_out.errors(each) for each in found])
        unit = found[0].system.explicit_units(be).y
        # The choice is made in one safe unit: in the caller's, the squares may be out of range.
        shares = 1.0 if per_target else (be.xp.min(unit) / unit) ** 2
        scores = be.to_numpy(errors * shares)[:, 0, :]
        if not np.isfinite(scores).any(axis=0).all():
            raise ValueError(
                "at these ridges, some row cannot be predicted from the others; try larger ones"
            )
        best = values[(scores if per_target else scores.sum(axis=1, keepdims=True)).argmin(axis=0)]
        winners = np.unique(best)
        path = _solutions(found, winners)
        errors = be.cast(errors / unit / unit, data.dtype)
    chosen = be.from_numpy(winners[:, None, None] == best)

    def of_own_ridge(stacked: Array) -> Array:
        return be.xp.sum(be.xp.where(chosen, stacked, 0.0), axis=0)

    coef, constant, loss = map(of_own_ridge, (path.coef, path.intercept, path.loss))
    solution = Solution(coef, constant, loss, path.status[0, ...])
    ridge = be.from_numpy(best, data.dtype) if per_target else float(best[0])
    (errors,) = without_derivative(given, [errors[:, 0, :] if several else errors[:, 0, 0]], ridges)
    return _as_fit(given, solution, ridges, ridge, intercept, cv_error=errors)


def _checked(given: Data, ridges: Any) -> tuple[Data, Native]:
    """The data to work on, and the ridges in NumPy."""
    data = single(concrete(given, "a ridge path"), "a ridge path")
    if ridges is None or (values := to_host(ridges).astype(float)).ndim != 1 or not len(values):
        raise ValueError("ridges must be a sequence of one or more numbers")
    for extreme in (values.min(), values.max()):
        number(extreme, "each of ridges", data)
    check_memory(data)
    return data, values


def _solutions(found: list[Spectrum], ridges: Native) -> Solution:
    """Stacked by ridge, each from the spectrum that serves it."""
    ordered = np.sort(ridges)
    shares = np.split(ordered, ordered.searchsorted([each.ridges[0] for each in found[1:]]))
    parts = [each.solve(share) for each, share in zip(found, shares, strict=True) if len(share)]
    if len(parts) == 1 and np.array_equal(ordered, ridges):
        return parts[0]
    be = found[0].data.backend
    return joined(functools.partial(_in_order, be, _places(be, ridges)), parts)


def _places(be: Backend, ridges: Native) -> Array:
    return be.from_numpy(ridges.argsort().argsort())


def _in_order(be: Backend, places: Array, parts: Sequence[Array]) -> Array:
    """Parts that follow the sorted ridges, joined in the caller's order."""
    return be.xp.take(be.xp.concat(parts), places, axis=0)


def _as_fit(
    given: Data, solution: Solution, tried: Any, ridge: Any, intercept: bool, **more: Any
) -> Fit:
    fit = finish(given, solution.without_derivative(given, tried), ridge, bool(intercept), **more)
    if worst(given.backend, fit.status) == Status.RANK_DEFICIENT:
        message = "X has dependent columns, so the fit at the least ridge has the least norm"
        warn(message, RankWarning)
    return fit
