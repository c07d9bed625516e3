"""Factors the rows by the cheapest method that is accurate enough for them.

1. Cholesky's method on the Gram matrix, multiplied in the data's own dtype: one pass.
2. The same in the widest float, and in safe units if the squares were out of range.
3. CholeskyQR2, good to a condition of about 1 / √eps.
4. Householder reflections and, unless more rows may follow, a decision on rank.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from xpfit._backends import Array, Backend, Number, compiled
from xpfit._data.prepare import check_room, whole
from xpfit._data.source import Data, Source
from xpfit._errors import Status
from xpfit._factor import cholesky, units
from xpfit._factor.factor import Compressed, Factor, uncentred
from xpfit._factor.graded import Graded, graded_factor
from xpfit._factor.householder import householder
from xpfit._factor.inversion import inverted
from xpfit._factor.moments import Gram, gram, whitened_gram
from xpfit._factor.sums import Whitening
from xpfit._factor.system import System, solve
from xpfit._floats.precision import ROUNDING, eps, is_double


def factorize(
    data: Data,
    ridge: Number,
    intercept: bool,
    accuracy: float,
    loss_accuracy: float | None = None,
    *,
    sharp: bool = False,
) -> System:
    """A system whose relative error is within ``accuracy``, or as small as a QR would leave it.

    ``loss_accuracy`` asks the same of its sum of squared residuals. If the estimate is to be
    ``sharp``, a Gram matrix in float64 also gives the system a ``likely_error``.
    """
    be = data.backend
    if not isinstance(data, Source):
        return _of_factor(be, cast(Compressed, data).factor, ridge, intercept, data.dtype)
    if data.wide:
        (factor, tail), seen = of_wide(data, ridge, intercept)
        system = inverted(be, factor, tail, ridge, seen.units, data.dtype)
        return system._replace(units=seen.units, status=seen.status)
    demand = Demand(accuracy, loss_accuracy, per_condition=16 * ROUNDING * eps(be))
    sharp = sharp and is_double(be, data.dtype) and not data.rows.sparse
    return climb(Job(data, ridge, intercept, demand, sharp), TO_A_SYSTEM)


class Demand(NamedTuple):
    """The relative errors that a factor may have."""

    accuracy: float  # this much is always allowed
    loss_accuracy: float | None  # of the sum of squared residuals, if that matters
    per_condition: float  # so is this times the condition, which is what a QR would leave,
    at_most: float = 0.01  # up to this


class Job(NamedTuple):
    source: Source
    ridge: Number
    intercept: bool
    demand: Demand
    sharp: bool = False

    @property
    def penalty(self) -> Number:
        return units.penalty(self.source.rows.units, self.ridge)

    @property
    def first_dtype(self) -> Any:
        # SciPy adds up each product in one long run, which float32 cannot bear.
        source = self.source
        return source.backend.widest if source.rows.sparse else source.dtype


class Attempt(NamedTuple):
    system: System
    inaccurate: Array


class _Method(NamedTuple):
    improved: Callable[[Job, System], System]
    can_help: Callable[[Job, System, units.Survey], Array | bool]


def climb(job: Job, methods: Sequence[_Method]) -> System:
    """The first rung, and then each method in turn while the system is inaccurate."""
    source, be = job.source, job.source.backend
    with source.own_threads():
        found = gram(source, job.intercept, job.first_dtype, wary=job.sharp)
        first = _first_rung(
            be, found, job.ridge, job.demand, job.first_dtype, source.dtype, job.sharp
        )
        attempt, suspect, unfit = be.blocks.ready(first)

    def climbed(system: System) -> System:
        seen = units.survey(source, suspect, job.ridge)
        safe = job._replace(source=source.in_units(seen.units))
        best = attempt._replace(inaccurate=_with_survey(be, attempt.inaccurate, seen))
        for method in methods:
            needed = best.inaccurate & method.can_help(safe, best.system, seen)
            best = be.branch(needed, functools.partial(_tried, safe, method, seen.status), best)
        return best.system._replace(units=seen.units or system.units, status=seen.status)

    system = attempt.system
    if not be.readable(unfit):  # both sides of a traced branch must hold the same arrays
        system = system._replace(units=system.explicit_units(be))
    return be.branch(unfit, climbed, system)


@compiled
def _first_rung(
    be: Backend, found: Gram, ridge: Number, demand: Demand, dtype: Any, stored: Any, sharp: bool
) -> tuple[Attempt, Array, Array]:
    """With the columns whose squares it could not hold, and whether it fails in either way."""
    system = cholesky.of_gram(be, found, ridge, dtype, stored)
    if sharp:
        system = cholesky.with_likely_error(be, found, system)
    inaccurate = is_inaccurate(be, system, demand)
    suspect = units.out_of_range(be, found.moments, dtype)
    return Attempt(system, inaccurate), suspect, inaccurate | suspect


def _tried(job: Job, method: _Method, status: Array, last: Attempt) -> Attempt:
    system = method.improved(job, last.system)
    return Attempt(system, _can_be_bettered(job.source.backend, system, job.demand, status))


@compiled
def _with_survey(be: Backend, inaccurate: Array, seen: units.Survey) -> Array:
    """New units call for a new factor, and bad input for none."""
    return (inaccurate | seen.rescaled) & (seen.status == Status.OK.value)


@compiled
def _can_be_bettered(be: Backend, system: System, demand: Demand, status: Array) -> Array:
    return is_inaccurate(be, system, demand) & (status == Status.OK.value)


def is_inaccurate(be: Backend, system: System, demand: Demand) -> Array:
    of_a_qr = demand.per_condition * system.condition
    inaccurate = ~(system.error <= be.xp.clip(of_a_qr, min=demand.accuracy, max=demand.at_most))
    if demand.loss_accuracy is None:
        return inaccurate
    estimate = solve(be, system)  # the error of the squares depends on the solution's size
    cancelled = (system.cancellation > 0) & (estimate.doubt > demand.loss_accuracy * estimate.rss)
    return inaccurate | be.xp.any(cancelled, axis=-1, keepdims=True)


# Rungs 2 to 4


def _in_widest_float(job: Job, _: System) -> System:
    source, be = job.source, job.source.backend
    found = gram(source, job.intercept, be.widest)
    return cholesky.of_gram(be, found, job.penalty, be.widest, source.dtype)


def _is_another_gram(job: Job, _: System, seen: units.Survey) -> Array | bool:
    return job.first_dtype != job.source.backend.widest or seen.rescaled


def _by_cholesky_qr2(job: Job, first: System) -> System:
    source, by = job.source, Whitening(first.inverse, first.factor.qy)
    found = whitened_gram(source, job.intercept, first.factor.centre.mean, by)
    return cholesky.of_whitened_gram(source.backend, found, first, job.penalty, source.dtype)


def _has_an_inverse(job: Job, system: System, _: units.Survey) -> Array:
    return job.source.backend.xp.isfinite(system.error)


def _by_reflections(job: Job, system: System) -> System:
    source, factor = job.source, _only_reflected(job, system).factor
    return inverted(source.backend, factor, None, job.ridge, source.rows.units, source.dtype)


def _only_reflected(job: Job, system: System) -> System:
    """Only the factor is new: the system's other fields are not to be used."""
    factor = householder(job.source, job.intercept, system.factor.centre.mean)
    return system._replace(factor=factor, error=system.error + math.inf)


def _always(*_: object) -> bool:
    return True


_BY_GRAMS = (
    _Method(_in_widest_float, can_help=_is_another_gram),
    _Method(_by_cholesky_qr2, can_help=_has_an_inverse),
)
TO_A_SYSTEM = (*_BY_GRAMS, _Method(_by_reflections, can_help=_always))
TO_A_FACTOR = (*_BY_GRAMS, _Method(_only_reflected, can_help=_always))  # with no decision on rank


# Wide rows and kept factors, which climb no ladder


def of_wide(source: Source, ridge: Number, intercept: bool) -> tuple[Graded, units.Survey]:
    found, seen = units.safe_moments(source, ridge, intercept)
    if source.backend.readable(seen.status):  # under jit, this is compiled whether needed or not
        check_room(source, 18 * 8 * math.prod(source.shape), "a factor of these wide rows")
    rows = whole(source.in_units(seen.units), "a wide fit")
    return graded_factor(rows, intercept, found.centre.mean, source.dtype), seen


@compiled
def _of_factor(be: Backend, factor: Factor, ridge: Number, intercept: bool, stored: Any) -> System:
    factor = factor if intercept else uncentred(be, factor)
    safe = units.of_factor(be, factor, ridge)
    system = inverted(be, units.scaled_factor(be, safe, factor), None, ridge, safe, stored)
    status = be.xp.where(factor.centre.weight > 0, system.status, Status.BAD_WEIGHTS.value)
    return system._replace(units=safe, status=status)
