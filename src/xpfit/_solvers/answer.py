"""The solution of the normal equation in the caller's units, by the cheapest sound route."""

import math
from typing import Any, NamedTuple

from xpfit._backends import Array, Backend, compiled
from xpfit._data.rows import Source, Units
from xpfit._errors import Status
from xpfit._factor import ladder
from xpfit._factor.factor import Compressed, Factor, cost_of_moving, unscaled
from xpfit._factor.system import System
from xpfit._factor.units import penalty
from xpfit._floats.precision import rounding, targets
from xpfit._solvers import refine


class Answer(NamedTuple):
    coef: Array
    intercept: Array
    loss: Array
    rank: Array
    condition: Array
    dependent: Array
    status: Array
    root: Array  # as in a System; None for wide data, where it would be as large as X
    factor: Factor | None = None  # likewise


def by_columns(source: Source, ridge: Array, intercept: bool, reusable: bool = False) -> Answer:
    """Solve the n×n system. A well-conditioned one takes one pass and one look at a flag.

    The factor of a ``reusable`` answer is accurate enough for more rows to join it.
    """
    be, aims = source.backend, targets(source.backend, source.dtype)
    goal = refine.Goal(aims, source.small)
    if isinstance(source, Compressed) or source.wide:
        return _with_care(source, ridge, intercept, goal, reusable, None)
    with source.own_threads():
        start = ladder.first_rung(source, ridge, intercept)
        answer, unsettled = _at_once(be, start, source.dtype, goal, reusable)

    def with_care(_: Answer) -> Answer:
        with source.own_threads(widest=512):  # beyond that, the n³ steps need BLAS's threads
            return _with_care(source, ridge, intercept, goal, reusable, start)

    return be.branch(unsettled, with_care, answer)


def _factor_accuracy(goal: refine.Goal, reusable: bool) -> float:
    return goal.aims.kept_factor if reusable else goal.aims.factor


@compiled
def _at_once(
    be: Backend, start: ladder.Start, dtype: Any, goal: refine.Goal, reusable: bool
) -> tuple[Answer, Array]:
    system, xp, accuracy = start.system, be.xp, _factor_accuracy(goal, reusable)
    estimate = refine.solve(be, system)
    unsettled = refine.judge(be, system, estimate, goal).unsettled | (system.error > accuracy)
    status = be.full(system.rank.shape, Status.OK.value, xp.int32)
    answer = from_estimate(be, system, estimate, status, None, dtype)
    return answer, xp.concat([unsettled, start.suspect], axis=-1)


def _with_care(
    source: Source,
    ridge: Array,
    intercept: bool,
    goal: refine.Goal,
    reusable: bool,
    start: ladder.Start | None,
) -> Answer:
    accuracy = _factor_accuracy(goal, reusable)
    source, system, status = ladder.decompose(source, ridge, intercept, accuracy, start=start)
    units = source.rows.units
    estimate = refine.refine(source, system, penalty(units, ridge), intercept, goal)
    if reusable:
        system = system._replace(factor=_agreeing(source.backend, system.factor, estimate))
    return from_estimate(source.backend, system, estimate, status, units, source.dtype)


@compiled
def _agreeing(be: Backend, factor: Factor, estimate: refine.Estimate) -> Factor:
    """The factor whose own solution is the refined one. Its error then tells only on changes."""
    return factor._replace(qy=factor.R @ estimate.coef, rest=be.xp.sqrt(estimate.squares))


@compiled
def from_estimate(
    be: Backend,
    system: System,
    estimate: refine.Estimate,
    status: Array,
    units: Units | None,
    dtype: Any,
) -> Answer:
    condition = be.xp.where(system.rank < system.root.shape[-2], math.inf, system.condition)
    return Answer(
        *solution(be, system.factor, estimate, units, dtype),
        system.rank,
        condition,
        system.dependent,
        status,
        unscaled_root(be, system.root, units),
        unscaled(be, system.factor, units),
    )


@compiled
def solution(
    be: Backend, factor: Factor, estimate: refine.Estimate, units: Units | None, dtype: Any
) -> tuple[Array, Array, Array]:
    """Coefficients and intercept in the caller's units, and their J once rounded to ``dtype``."""
    coef, intercept, squares = estimate.coef, estimate.intercept, estimate.squares
    if dtype != be.widest:
        squares = squares + cost_of_moving(
            be, factor, rounding(be, coef, dtype), rounding(be, intercept, dtype)
        )
    loss = squares / (2 * factor.centre.weight)
    if units is None:
        return coef, intercept, loss
    return coef * units.X.mT / units.y, intercept / units.y, loss / units.y / units.y


def unscaled_root(be: Backend, root: Array, units: Units | None) -> Array:
    return root if units is None else root * units.X.mT * be.xp.sqrt(units.weights)
