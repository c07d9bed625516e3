"""Factors the rows by the cheapest method that is accurate enough for them.

1. The Gram matrix, multiplied in the data's own dtype: one pass.
2. The same in the widest float, and in safe units if the squares were out of range.
3. CholeskyQR2, good to a condition of about 1 / sqrt(eps).
4. Householder reflections, and a decision on rank.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from xpfit._backends import SPARSE, Array, Backend, compiled
from xpfit._data.prepare import check_room, whole
from xpfit._data.rows import Source, Units
from xpfit._errors import Status
from xpfit._factor import system as systems
from xpfit._factor.factor import Compressed, Factor, householder, scaled, uncentred, unscaled
from xpfit._factor.graded import graded_factor
from xpfit._factor.moments import Moments, Whitening, moments, whitened_moments
from xpfit._factor.system import System
from xpfit._factor.units import out_of_range, penalty, rescue, safe_units
from xpfit._floats.precision import ROUNDING, eps, targets
from xpfit._solvers import refine


class Start(NamedTuple):
    """The first rung, and the columns whose squares it could not hold."""

    system: System
    suspect: Array


class _Demand(NamedTuple):
    """A factor must meet one of two limits on its error, and any limit on that of its rest."""

    accuracy: float
    per_condition: float
    loss: float | None
    at_most: float = 0.01  # whatever the condition


class Decomposition(NamedTuple):
    source: Source  # in the units of the system
    system: System
    status: Array


def first_rung(source: Source, ridge: Array, intercept: bool) -> Start:
    be, dtype = source.backend, _first_dtype(source)
    with source.own_threads():
        return be.ready(_start(be, moments(source, intercept, dtype), ridge, dtype, source.dtype))


def _first_dtype(source: Source) -> Any:
    # SciPy adds up each product in one long run, which float32 cannot bear.
    return source.backend.widest if source.backend is SPARSE else source.dtype


@compiled
def _start(be: Backend, found: Moments, ridge: Array, dtype: Any, stored: Any) -> Start:
    system = systems.from_moments(be, found, ridge, dtype, stored)
    return Start(system, out_of_range(be, found, dtype))


def decompose(
    source: Source,
    ridge: Array,
    intercept: bool,
    accuracy: float,
    loss: float | None = None,
    start: Start | None = None,
) -> Decomposition:
    """A system whose relative error is within ``accuracy``, or as small as a QR would leave it.

    ``loss`` asks the same of its sum of squared residuals.
    """
    be = source.backend
    if isinstance(source, Compressed):
        return _of_compressed(source, ridge, intercept)
    if source.wide:
        source, factor, tail, status = _of_wide(source, ridge, intercept)
        return Decomposition(source, _invert(source, factor, ridge, tail), status)
    start = first_rung(source, ridge, intercept) if start is None else start
    demand = _Demand(accuracy, 16 * ROUNDING * eps(be), loss)
    (source, system, status), lacking = _by_cholesky(source, ridge, intercept, demand, start)

    def by_reflections(system: System) -> System:
        return _invert(source, householder(source, intercept, system.factor.centre.mean), ridge)

    return Decomposition(source, be.branch(lacking, by_reflections, system), status)


def compress(source: Source) -> tuple[Factor, Array]:
    """The centred rows' factor in their own units, as good as a QR of them, and their status."""
    be = source.backend
    if source.wide:
        source, factor, _, status = _of_wide(source, 0.0, True)
    else:
        aims = targets(be, source.dtype)
        demand = _Demand(0.0, 3 * ROUNDING * eps(be, source.dtype), aims.loss)
        if (
            source.dtype != be.widest
        ):  # a fit from this factor will take it to be in the widest float
            demand = demand._replace(at_most=aims.kept_factor)
        start = first_rung(source, 0.0, True)
        (source, system, status), lacking = _by_cholesky(source, 0.0, True, demand, start)
        factor = be.branch(
            lacking, lambda factor: householder(source, True, factor.centre.mean), system.factor
        )
    return unscaled(be, factor, source.rows.units), status


def in_safe_units(source: Source, ridge: Array, intercept: bool) -> tuple[Source, Array, Moments]:
    """The source in units that can be squared, its status, and its columns' moments."""
    be = source.backend
    found = moments(source, intercept, be.widest, products=False)
    source, status, changed = rescue(source, out_of_range(be, found, be.widest), ridge)
    found = be.branch(
        changed, lambda _: moments(source, intercept, be.widest, products=False), found
    )
    return source, status, found


def _of_wide(source: Source, ridge: Array, intercept: bool) -> tuple[Source, Factor, Array, Array]:
    source, status, found = in_safe_units(source, ridge, intercept)
    if source.backend.readable(status):  # under jit, this rung is compiled whether needed or not
        check_room(source, 18 * 8 * math.prod(source.shape), "a factor of these wide rows")
    rows = whole(source, "a wide fit")
    return source, *graded_factor(rows, intercept, found.centre.mean, source.dtype), status


def _by_cholesky(
    source: Source, ridge: Array, intercept: bool, demand: _Demand, start: Start
) -> tuple[Decomposition, Array]:
    """The best that Cholesky's method can do, and whether it still falls short of the demand."""
    be = source.backend
    source, status, again = rescue(source, start.suspect, ridge)
    ridges = penalty(source.rows.units, ridge)
    if _first_dtype(source) != be.widest:
        again = again | _lacking(be, start.system, status, demand)

    def in_widest(_: System) -> System:
        found = moments(source, intercept, be.widest)
        return systems.from_moments(be, found, ridges, be.widest, source.dtype)

    def twice(state: tuple[System, Array]) -> tuple[System, Array]:
        first, _ = state
        by = Whitening(first.root, first.factor.qy)
        found = whitened_moments(source, intercept, first.factor.centre.mean, by)
        second = systems.from_whitened(be, found, first, ridges, source.dtype)
        return second, _lacking(be, second, status, demand)

    system = be.branch(again, in_widest, start.system)
    lacking = _lacking(be, system, status, demand)
    system, lacking = be.branch(lacking & be.xp.isfinite(system.error), twice, (system, lacking))
    return Decomposition(source, system, status), lacking


@compiled
def _lacking(be: Backend, system: System, status: Array, demand: _Demand) -> Array:
    error = system.error
    like_a_qr = (error <= demand.per_condition * system.condition) & (error < demand.at_most)
    lacking = ~((error <= demand.accuracy) | like_a_qr)
    if demand.loss is not None:
        estimate = refine.solve(be, system)
        cancelled = (system.cancellation > 0) & (estimate.doubt > demand.loss * estimate.squares)
        lacking = lacking | be.xp.any(cancelled, axis=-1, keepdims=True)
    return lacking & (status == Status.OK.value)


def _invert(source: Source, factor: Factor, ridge: Array, tail: Array = None) -> System:
    units = source.rows.units
    scale = None if units is None else units.X
    ridges = penalty(units, ridge)
    return systems.from_factor(source.backend, factor, tail, ridges, scale, source.dtype)


def _of_compressed(source: Compressed, ridge: Array, intercept: bool) -> Decomposition:
    be = source.backend
    factor, units, status = _rescaled(be, source.factor, ridge, intercept)
    source = replace(source, rows=source.rows._replace(units=units))
    return Decomposition(source, _invert(source, factor, ridge), status)


@compiled
def _rescaled(
    be: Backend, factor: Factor, ridge: Array, intercept: bool
) -> tuple[Factor, Units, Array]:
    xp, factor = be.xp, factor if intercept else uncentred(be, factor)
    weight, n = factor.centre.weight, factor.R.shape[-1]
    spread = xp.concat([be.peaks(factor.R), be.peaks(factor.qy) + factor.rest], axis=-1)
    peaks, heaviest = spread / xp.sqrt(weight) + xp.abs(factor.centre.mean), weight
    if weight.ndim > 2:  # these are folds of the same rows, and share their units
        peaks, heaviest = xp.max(peaks, axis=0), xp.max(weight, axis=0)
    units = safe_units(be, peaks, heaviest, n, ridge)
    status = be.full(weight.shape, Status.OK.value, xp.int32)
    return scaled(be, factor, units), units, xp.where(weight > 0, status, Status.BAD_WEIGHTS.value)
