"""How a descent ended: its solution in the caller's units, its J and its status."""

from typing import NamedTuple

from xpfit._backends import Array, Backend, compiled
from xpfit._errors import Status
from xpfit._floats.precision import as_stored, eps
from xpfit._solvers.descent import flatness
from xpfit._solvers.descent.epochs import State, loss_at
from xpfit._solvers.descent.problem import OnFactor, Plan, Problem


class Outcome(NamedTuple):
    coef: Array
    intercept: Array
    unfinished: Array  # more epochs would have helped
    blurred: Array  # no more would have


def conclude(
    be: Backend, problem: Problem, plan: Plan, state: State, unfinished: Array, limit: float
) -> Outcome:
    """The last iterate or, on dependent columns, the one of least norm that predicts as it does."""
    last = _last_iterate(be, problem, plan, state, unfinished)
    if plan.tol is None:
        return last

    def of_least_norm(last: Outcome) -> Outcome:
        coef, intercept, failed = flatness.least_norm(
            be, problem, plan, state, last.coef, last.intercept, limit
        )
        least = Outcome(coef, intercept, last.unfinished | failed, last.blurred)
        return be.select(wanted, least, last)

    wanted = _is_one_of_many(be, problem, plan, state)
    return be.branch(wanted, of_least_norm, last)


@compiled
def _last_iterate(
    be: Backend, problem: Problem, plan: Plan, state: State, unfinished: Array
) -> Outcome:
    coef, intercept = problem.frame.to_caller(be.cast(state.change))
    if plan.start is not None:
        coef, intercept = coef + plan.start[0], intercept + plan.start[1]
    if plan.tol is None:
        return Outcome(coef, intercept, unfinished, unfinished)
    blurred = flatness.is_blurred(be, problem, plan, state)
    return Outcome(coef, intercept, state.running | unfinished, blurred)


@compiled
def _is_one_of_many(be: Backend, problem: Problem, plan: Plan, state: State) -> Array:
    dependent = be.xp.any(problem.dependent, axis=-1, keepdims=True)
    if plan.rate is None and isinstance(problem.operator, OnFactor):
        return dependent  # even at an early end: only a given rate promises its iterates
    return dependent & ~state.running & ~state.unstable


@compiled
def loss_and_status(
    be: Backend, problem: Problem, plan: Plan, state: State, outcome: Outcome
) -> tuple[Array, Array]:
    xp, status, dtype = be.xp, problem.status, state.loss.dtype
    endings = [
        (Status.DIVERGED, state.unstable),
        (Status.NOT_FINITE, ~xp.isfinite(state.loss)),
        (Status.NOT_CONVERGED, outcome.unfinished | outcome.blurred),
        (Status.RANK_DEFICIENT, problem.frame.faint),
    ]
    if plan.tol is not None:
        endings.append((Status.RANK_DEFICIENT, problem.dependent))
    for ending, flags in endings:
        reached = xp.any(flags, axis=-1, keepdims=True) & (status == Status.OK.value)
        status = xp.where(reached, ending.value, status)

    def measured(_: Array) -> Array:
        """The residual that descent updates drifts from that of the rounded solution."""
        coef, intercept = (as_stored(be, x, plan.dtype) for x in outcome[:2])
        change = be.cast(problem.frame.from_caller(be, coef, intercept), dtype)
        loss = loss_at(be, problem, problem.origin + problem.operator.forward(be, change))
        if problem.damping is None:
            return loss
        return xp.abs(loss - be.squares(problem.damping * change[..., 1:, :]) / 2)

    drift = eps(be, plan.dtype) ** 0.5 + (1000 * problem.noise) ** 2
    fallen = state.loss < drift * loss_at(be, problem, problem.residual)
    loss = be.branch(fallen | (plan.tol is not None), measured, state.loss)
    return be.cast(loss) / problem.frame.unit / problem.frame.unit, status
