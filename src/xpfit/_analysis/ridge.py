"""Many ridges from one decomposition."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from xpfit._backends import Array, Backend, compiled
from xpfit._core import ladder
from xpfit._core.answer import in_callers_units, unscaled_root
from xpfit._core.moments import Centre, centred
from xpfit._core.precision import eps, targets
from xpfit._core.system import System
from xpfit._data.array import to_host
from xpfit._data.flaws import refuse
from xpfit._data.prepare import check_memory, concrete, number, prepare
from xpfit._data.rows import Rows, Source, Units, add
from xpfit._errors import RankWarning, Status, warn
from xpfit._solvers.fit import Fit, outward, record, worst
from xpfit._solvers.inputs import source_of


class _Spectrum(NamedTuple):
    """Directions in which both the data and the ridge act by scaling alone."""

    centre: Centre
    basis: Array  # (n, q)
    gains: Array  # (ridges, q, 1): what each ridge leaves of each direction
    loads: Array  # (q, k): y in these directions
    rest: Array


def ridge_path(
    X: Any, y: Any = None, ridges: Any = None, *, weights: Any = None, intercept: bool = True
) -> Fit:
    """The fits for several ridges, stacked: ``coef[i]`` is that of ``ridges[i]``.

    >>> xpfit.ridge_path([0, 1, 2], [1, 3, 5], [0, 2, 6]).coef.round(6)
    array([[2. ],
           [1. ],
           [0.5]])
    """
    source = source_of(X, y, weights)
    values, (coef, level, loss, status) = _path(source, ridges, bool(intercept), validate=False)
    ridge = source.backend.from_numpy(values, source.dtype)
    return _as_fit(source, intercept, (coef, level, loss, status), ridge=ridge)


def ridge_cv(
    X: Any,
    y: Any,
    ridges: Any,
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
    source = prepare(X, y, weights)
    be, several = source.backend, source.labels.several_targets
    values, (*path, status, errors) = _path(source, ridges, bool(intercept), validate=True)
    scored = be.to_numpy(errors)[:, 0, :]
    if not np.isfinite(scored).any(axis=0).all():
        raise ValueError(
            "at these ridges, some row cannot be predicted from the others; try larger ones"
        )
    per_target = per_target and several
    best = (scored if per_target else scored.sum(axis=1, keepdims=True)).argmin(axis=0)
    chosen = be.from_numpy(np.arange(len(values))[:, None, None] == best)
    coef, level, loss = (be.xp.sum(be.xp.where(chosen, x, 0.0), axis=0) for x in path)
    status = status[int(best[values[best].argmin()]), ...]
    ridge = be.from_numpy(values[best], source.dtype) if per_target else float(values[best[0]])
    errors = be.cast(errors[:, 0, :] if several else errors[:, 0, 0], source.dtype)
    return _as_fit(source, intercept, (coef, level, loss, status), ridge=ridge, cv_error=errors)


def _as_fit(source: Source, intercept: bool, solution: tuple[Array, ...], **more: Any) -> Fit:
    fields = outward(source.backend, solution, source.dtype, source.labels.several_targets)
    if worst(source, fields["status"]) == Status.RANK_DEFICIENT:
        warn("X has dependent columns, so the fit without a ridge has the least norm", RankWarning)
    return record(source, bool(intercept), **fields, **more)


def _path(
    source: Source, ridges: Any, intercept: bool, *, validate: bool
) -> tuple[Array, list[Array]]:
    """The ridges; then coefficients, intercepts, J, status and any errors, stacked by ridge."""
    be, source = source.backend, concrete(source, "a ridge path")
    if ridges is None or (values := to_host(ridges).astype(float)).ndim != 1 or not len(values):
        raise ValueError("ridges must be a sequence of one or more numbers")
    for extreme in (values.min(), values.max()):
        number(extreme, "each of ridges", source)
    if len(source.shape) > 2:
        raise ValueError("a ridge path takes one problem, not a stack")
    check_memory(source)
    order, parts = values.argsort(), []
    with be.scope():
        for safe, spectrum, status in _spectra(source, values[order], intercept):
            parts.append([*_solutions(be, spectrum, safe.rows.units), status])
            if validate:
                parts[-1].append(_left_out_errors(safe, spectrum, intercept))
        back = be.from_numpy(order.argsort())
        return values, [be.xp.take(be.xp.concat(x), back, axis=0) for x in zip(*parts, strict=True)]


def _spectra(
    source: Source, ridges: Array, intercept: bool
) -> Iterator[tuple[Source, _Spectrum, Array]]:
    """Decompose at the least ridge, and serve as many of the larger ones as that does accurately.

    One round is enough unless the ridges span the squares of badly scaled columns.
    """
    be = source.backend
    while len(ridges):
        safe, system, spectrum = _decomposed(source, float(ridges[0]), ridges, intercept)
        if ridges[0] > 0 and be.any(system.condition > 100):
            # The ridge may be all that holds dependent columns. Without it, rank is judged first.
            plain = _decomposed(source, 0.0, ridges, intercept)
            safe, system, spectrum = plain if plain[2].gains.shape[0] else (safe, system, spectrum)
        served, ridges = np.split(ridges, [spectrum.gains.shape[0]])
        deficient = (served == 0) & (int(system.rank[0, 0]) < source.shape[-1])
        status = np.where(deficient, Status.RANK_DEFICIENT, Status.OK)[:, None, None]
        yield safe, spectrum, be.from_numpy(status, be.xp.int32)


def _decomposed(
    source: Source, base: float, ridges: Array, intercept: bool
) -> tuple[Source, System, _Spectrum]:
    be, accuracy = source.backend, 20 * targets(source.backend, source.dtype).solution
    safe, system, status = ladder.decompose(source, base, intercept, accuracy)
    if be.any(status != Status.OK.value):
        refuse(source)
    values, vectors = _singular(be, system, safe.rows.units)
    steps = np.sqrt(ridges - base)
    steps = steps[steps * float(values[0, 0]) <= eps(be) ** -0.25]
    return safe, system, _spectrum(be, system, values, vectors, be.from_numpy(steps))


@compiled
def _singular(be: Backend, system: System, units: Units | None) -> tuple[Array, Array]:
    _, values, vectors = be.svd(unscaled_root(be, system.root, units))
    return values[:, None], vectors


@compiled
def _spectrum(
    be: Backend, system: System, values: Array, vectors: Array, steps: Array
) -> _Spectrum:
    gains, factor = 1 / (1 + (steps[:, None, None] * values) ** 2), system.factor
    return _Spectrum(
        factor.centre, system.root @ vectors.mT, gains, vectors @ factor.qy, factor.rest
    )


@compiled
def _solutions(be: Backend, spectrum: _Spectrum, units: Units | None) -> tuple[Array, Array, Array]:
    centre, basis, gains, loads, rest = spectrum
    coef, n = basis @ (gains * loads), basis.shape[0]
    squares = rest**2 + be.xp.sum((1 - gains) * loads**2, axis=-2, keepdims=True)
    level = centre.mean[:, n:] - centre.mean[:, :n] @ coef
    return in_callers_units(units, coef, level, squares / (2 * centre.weight))


def _left_out_errors(source: Source, spectrum: _Spectrum, intercept: bool) -> Array:
    be, units = source.backend, source.rows.units
    size = be.block_rows(
        (1, max(source.shape[-1], spectrum.gains.shape[0] * spectrum.loads.shape[1]))
    )
    (squares,) = source.fold(_left_out, add, spectrum, intercept, size=size)
    errors = squares / spectrum.centre.weight
    return errors if units is None else errors / units.y / units.y


def _left_out(block: Rows, spectrum: _Spectrum, intercept: bool) -> tuple[Array]:
    """Leaving a row out divides its residual by one minus its leverage."""
    be, xp, (centre, basis, gains, loads, _) = block.backend, block.backend.xp, spectrum
    (n, q), ridges, k = basis.shape, gains.shape[0], loads.shape[1]
    X, y, ones = centred(block, centre.mean[:, :n], centre.mean[:, n:], be.wide)
    U = (X @ basis).mT
    left = 1 - gains[..., 0] @ (U * U) - float(intercept) * (ones * ones).mT / centre.weight
    fitted = xp.reshape(xp.reshape((gains * loads).mT, (ridges * k, q)) @ U, (ridges, k, -1))
    squares = be.squares(((fitted - y.mT) / left[:, None, :]).mT)
    predictable = xp.min(left, axis=-1)[:, None, None] > 1000 * eps(be)
    return (xp.where(predictable, squares, math.inf),)
