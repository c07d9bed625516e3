"""The fits for many ridges, and the choice among them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xpfit._analysis import left_out
from xpfit._analysis.spectrum import Spectrum, spectra
from xpfit._backends import Array
from xpfit._data.array import to_host
from xpfit._data.prepare import check_memory, concrete, number, single
from xpfit._data.rows import Source
from xpfit._errors import RankWarning, Status, warn
from xpfit._model.fit import Fit, outward, record, worst
from xpfit._model.guards import without_derivative
from xpfit._solvers.inputs import Reduced, source_of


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
    if isinstance(X, Reduced) and ridges is None:
        y, ridges = None, y
    given = source_of(X, y, weights)
    source, values = _checked(given, ridges)
    be = source.backend
    with be.scope():
        found = list(spectra(source, np.sort(values), bool(intercept)))
        solution = _solutions(found, values)
    return _as_fit(given, ridges, intercept, solution, ridge=be.from_numpy(values, source.dtype))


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
    if isinstance(X, Reduced):
        raise TypeError(
            "ridge_cv leaves out single rows, which an Accumulator does not keep; write "
            "ridge_cv(X, y, ridges), or ridge_path(accumulator, ridges) for the fits alone"
        )
    given = source_of(X, y, weights)
    source, values = _checked(given, ridges)
    be, several = source.backend, source.labels.several_targets
    per_target = per_target and several
    with be.scope():
        found = list(spectra(source, np.sort(values), bool(intercept)))
        (errors,) = _in_order(source, [[left_out.errors(each)] for each in found], values)
        units = found[0].source.rows.units
        unit = be.full((1, 1), 1.0) if units is None else units.y
        # The choice is made in one safe unit: in the caller's, the squares may be out of range.
        shares = 1.0 if per_target else (be.xp.min(unit) / unit) ** 2
        scores = be.to_numpy(errors * shares)[:, 0, :]
        if not np.isfinite(scores).any(axis=0).all():
            raise ValueError(
                "at these ridges, some row cannot be predicted from the others; try larger ones"
            )
        best = values[(scores if per_target else scores.sum(axis=1, keepdims=True)).argmin(axis=0)]
        winners = np.unique(best)
        *path, status = _solutions(found, winners)
        errors = be.cast(errors / unit / unit, source.dtype)
    chosen = be.from_numpy(winners[:, None, None] == best)
    solution = [be.xp.sum(be.xp.where(chosen, x, 0.0), axis=0) for x in path]
    return _as_fit(
        given,
        ridges,
        intercept,
        [*solution, status[0, ...]],
        ridge=be.from_numpy(best, source.dtype) if per_target else float(best[0]),
        cv_error=errors[:, 0, :] if several else errors[:, 0, 0],
    )


def _checked(given: Source, ridges: Any) -> tuple[Source, Array]:
    """The rows to work on, and the ridges in NumPy."""
    source = single(concrete(given, "a ridge path"), "a ridge path")
    if ridges is None or (values := to_host(ridges).astype(float)).ndim != 1 or not len(values):
        raise ValueError("ridges must be a sequence of one or more numbers")
    for extreme in (values.min(), values.max()):
        number(extreme, "each of ridges", source)
    check_memory(source)
    return source, values


def _solutions(found: list[Spectrum], ridges: Array) -> list[Array]:
    """Coefficients, intercepts, J and status, stacked by ridge."""
    ordered = np.sort(ridges)
    shares = np.split(ordered, ordered.searchsorted([each.ridges[0] for each in found[1:]]))
    parts = [each.solve(share) for each, share in zip(found, shares, strict=True) if len(share)]
    return _in_order(found[0].source, parts, ridges)


def _in_order(source: Source, parts: Sequence[Sequence[Array]], ridges: Array) -> list[Array]:
    """Each field of parts that follow the sorted ridges, joined in the order of these."""
    xp, places = source.backend.xp, source.backend.from_numpy(ridges.argsort().argsort())
    return [xp.take(xp.concat(pieces), places, axis=0) for pieces in zip(*parts, strict=True)]


def _as_fit(given: Source, ridges: Any, intercept: bool, solution: list[Array], **more: Any) -> Fit:
    fields = outward(given.backend, solution, given.dtype, given.labels.several_targets) | more
    if worst(given, fields["status"]) == Status.RANK_DEFICIENT:
        warn(
            "X has dependent columns, so the fit at the least ridge has the least norm", RankWarning
        )
    names = [name for name in ("coef", "intercept", "loss", "cv_error") if name in fields]
    fields |= without_derivative(given, {name: fields[name] for name in names}, ridges)
    return record(given, bool(intercept), **fields)
