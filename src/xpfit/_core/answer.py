"""The solution of the normal equation in the caller's units, by the cheapest sound route."""

import math
from typing import Any, NamedTuple

from xpfit._backends import Array, Backend, compiled
from xpfit._core import ladder, refine
from xpfit._core.factor import Compressed, Factor, unscaled
from xpfit._core.precision import targets
from xpfit._core.system import System
from xpfit._core.units import penalty
from xpfit._data.rows import Source, Units
from xpfit._errors import Status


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


def by_columns(source: Source, ridge: Array, intercept: bool) -> Answer:
    """Solve the n×n system. A well-conditioned one takes one pass and one look at a flag."""
    be = source.backend
    if isinstance(source, Compressed) or source.wide:
        return _with_care(source, ridge, intercept, None)
    with source.own_threads():
        start = ladder.first_rung(source, ridge, intercept)
        answer, unsettled = _at_once(be, start, source.dtype, source.small)

    def with_care(_: Answer) -> Answer:
        with source.own_threads(widest=512):  # beyond that, the n³ steps need BLAS's threads
            return _with_care(source, ridge, intercept, start)

    return be.branch(unsettled, with_care, answer)


@compiled
def _at_once(be: Backend, start: ladder.Start, dtype: Any, small: bool) -> tuple[Answer, Array]:
    system, xp = start.system, be.xp
    estimate = refine.solve(be, system)
    settled = estimate.error <= refine.goal(be, system, estimate, targets(be, dtype), small)
    status = be.full(system.rank.shape, Status.OK.value, xp.int32)
    return from_estimate(be, system, estimate, status, None), xp.concat(
        [~settled, start.suspect], axis=-1
    )


def _with_care(source: Source, ridge: Array, intercept: bool, start: ladder.Start | None) -> Answer:
    be = source.backend
    accuracy = targets(be, source.dtype).factor
    source, system, status = ladder.decompose(source, ridge, intercept, accuracy, start)
    if isinstance(source, Compressed):
        estimate = refine.solve(be, system)
    else:
        estimate = refine.refine(source, system, penalty(source.rows.units, ridge), intercept)
    return from_estimate(be, system, estimate, status, source.rows.units)


@compiled
def from_estimate(
    be: Backend, system: System, estimate: refine.Estimate, status: Array, units: Units | None
) -> Answer:
    loss = estimate.squares / (2 * system.factor.centre.weight)
    solution = in_callers_units(units, estimate.coef, estimate.intercept, loss)
    condition = be.xp.where(system.rank < system.root.shape[-2], math.inf, system.condition)
    root = unscaled_root(be, system.root, units)
    return Answer(
        *solution,
        system.rank,
        condition,
        system.dependent,
        status,
        root,
        unscaled(be, system.factor, units),
    )


def in_callers_units(
    units: Units | None, coef: Array, intercept: Array, loss: Array
) -> tuple[Array, Array, Array]:
    if units is None:
        return coef, intercept, loss
    return coef * units.X.mT / units.y, intercept / units.y, loss / units.y / units.y


def unscaled_root(be: Backend, root: Array, units: Units | None) -> Array:
    return root if units is None else root * units.X.mT * be.xp.sqrt(units.weights)
