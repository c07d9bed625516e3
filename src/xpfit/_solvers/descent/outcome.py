"""How a descent ended: its solution in the caller's units, its J and its status."""

import math
from typing import NamedTuple

from xpfit._backends import Array, Backend, compiled
from xpfit._errors import Status
from xpfit._floats.precision import aims, as_stored, eps
from xpfit._solvers.descent import epochs
from xpfit._solvers.descent.problem import OnFactor, OnRows, Plan, Problem
from xpfit._solvers.descent.update import State
from xpfit._solvers.solution import Solution


class _End(NamedTuple):
    coef: Array
    intercept: Array
    unfinished: Array  # more epochs would have helped
    blurred: Array  # no more would have


def conclude(
    be: Backend, problem: Problem, plan: Plan, state: State, unfinished: Array, limit: float
) -> tuple[Solution, Array]:
    """The solution, and whether rounding error alone has kept it from the optimum.

    It is the last iterate or, on dependent columns, the one of least norm that predicts as it does.
    """
    end, one_of_many = _last_iterate(be, problem, plan, state, unfinished)

    def of_least_norm(last: _End) -> _End:
        return be.select(one_of_many, _least_norm(be, problem, plan, state, last, limit), last)

    if plan.tol is not None:
        end = be.branch(one_of_many, of_least_norm, end)
    return _solution(be, problem, plan, state, end), end.blurred


@compiled
def _last_iterate(
    be: Backend, problem: Problem, plan: Plan, state: State, unfinished: Array
) -> tuple[_End, Array]:
    """With whether another that predicts alike should take its place."""
    coef, intercept = problem.coordinates.to_caller(be.cast(state.change))
    if plan.start is not None:
        coef, intercept = coef + plan.start.coef, intercept + plan.start.intercept
    one_of_many = be.xp.any(problem.dependent, axis=-1, keepdims=True)
    if plan.tol is None:
        return _End(coef, intercept, unfinished, be.xp.zeros_like(unfinished)), one_of_many
    # At an early end a given rate has promised its iterate, and on the rows no better is known.
    if plan.rate is not None or isinstance(problem.A, OnRows):
        one_of_many = one_of_many & ~state.running & ~state.unstable
    blurred = _is_blurred(be, problem, plan, state)
    return _End(coef, intercept, state.running | unfinished, blurred), one_of_many


def _is_blurred(be: Backend, problem: Problem, plan: Plan, state: State) -> Array:
    """On the rows, by the bound of least squares: noise κ (‖d‖ + κ ‖r‖), at a curvature of 1."""
    xp, A = be.xp, problem.A
    if isinstance(A, OnFactor):
        return problem.blurred
    condition = xp.sqrt(state.steepest / state.flattest)
    residual = xp.sqrt(2 * state.loss / state.steepest)
    first_residual = xp.sqrt(be.squares(A.data_rows(problem.residual)) / state.steepest)
    size = epochs.size_at(be, problem, state)
    error = A.noise * condition * (xp.maximum(size, first_residual) + condition * residual)
    blurred = problem.blurred | (error > aims(be, plan.dtype).descent * (size + residual))
    if A.gradient_limits is None:
        return blurred
    steep = xp.abs(A.transpose_times(be, state.residual)) > A.gradient_limits
    return blurred | (xp.any(steep, axis=-2, keepdims=True) & ~state.running)


@compiled
def _least_norm(
    be: Backend, problem: Problem, plan: Plan, state: State, last: _End, limit: float
) -> _End:
    """Descent reaches the least norm in the units that it runs in, and from zero.

    So on the rows it runs once more, towards the last predictions, with one scale for all columns.
    """
    xp, A, unit, tol = be.xp, problem.A, problem.coordinates.unit, plan.tol
    assert tol is not None
    if isinstance(A, OnFactor):
        coef = A.optimum + A.to_least_norm @ state.residual[..., 1:, :] / unit
        level = A.y_mean + state.residual[..., :1, :] / unit
        return last._replace(coef=coef, intercept=level - A.x_mean @ coef)

    even = _with_one_scale(be, problem, plan)
    mean = even.coordinates.mean
    known = be.cast(even.coordinates.from_caller(be, last.coef, -mean @ last.coef), plan.dtype)
    even = even._replace(residual=-even.A.times(be, known))
    curvature = xp.where(state.flattest < math.inf, state.flattest, 0.0)
    scale = (epochs.size_at(be, problem, state) ** 2 * curvature + state.loss) / 2  # of J
    found = epochs.run_while(be, even, lambda now: now.loss > tol**2 * scale, limit)

    gap = even.loss(be, even.A.times(be, found.change - known))
    allowed, condition = aims(be, plan.dtype).descent, xp.sqrt(found.steepest / found.flattest)
    blurred = ~found.running & ((gap > allowed**2 * scale) | (A.noise * condition > allowed))
    least, _ = even.coordinates.to_caller(be.cast(found.change))
    coef = xp.where(found.running | blurred, last.coef, least)
    intercept = last.intercept + float(plan.intercept) * mean @ (last.coef - coef)
    return _End(coef, intercept, last.unfinished | found.running, last.blurred | blurred)


def _with_one_scale(be: Backend, problem: Problem, plan: Plan) -> Problem:
    """On centred columns that share a gain, and with no ridge."""
    xp, gain, mean = be.xp, problem.coordinates.gain, problem.coordinates.mean
    assert isinstance(problem.A, OnRows)
    raw = problem.A._replace(gain=None, mean=None, root_ridge=None)
    if plan.intercept and not plan.standardize:
        ones = be.full((raw.X.shape[-2], 1), 1.0, plan.dtype)
        mean = be.cast(raw.transpose_times(be, raw.root_shares * ones))[..., 1:, :].mT
    least = xp.min(xp.where(gain > 0, gain, math.inf), axis=-2, keepdims=True)
    gain = xp.where(gain > 0, least, 0.0)
    A = raw._replace(
        gain=be.cast(gain, plan.dtype),
        mean=be.cast(mean, plan.dtype),
        flattest=xp.full_like(raw.flattest, math.inf),
    )
    return problem._replace(A=A, coordinates=problem.coordinates._replace(gain=gain, mean=mean))


@compiled
def _solution(be: Backend, problem: Problem, plan: Plan, state: State, end: _End) -> Solution:
    unit = problem.coordinates.unit
    return Solution(
        coef=end.coef,
        intercept=end.intercept,
        loss=be.cast(_loss(be, problem, plan, state, end)) / unit / unit,
        status=_status(be, problem, plan, state, end),
        epochs=state.epochs,
    )


def _loss(be: Backend, problem: Problem, plan: Plan, state: State, end: _End) -> Array:
    """The residual that descent updates drifts from that of the rounded solution."""
    A = problem.A

    def measured(_: Array) -> Array:
        coef, intercept = (as_stored(be, x, plan.dtype) for x in (end.coef, end.intercept))
        change = be.cast(problem.coordinates.from_caller(be, coef, intercept), state.loss.dtype)
        loss = problem.loss(be, problem.origin + A.times(be, change))
        if isinstance(A, OnRows):
            return loss
        return be.xp.abs(loss - be.squares(A.damping * change[..., 1:, :]) / 2)

    noise = A.noise if isinstance(A, OnRows) else eps(be)
    drift = eps(be, plan.dtype) ** 0.5 + (1000 * noise) ** 2
    fallen = state.loss < drift * problem.loss(be, problem.residual)
    return be.branch(fallen | (plan.tol is not None), measured, state.loss)


def _status(be: Backend, problem: Problem, plan: Plan, state: State, end: _End) -> Array:
    """The first ending that applies to any target."""
    xp, status = be.xp, problem.status
    endings = [
        (Status.DIVERGED, state.unstable),
        (Status.NOT_FINITE, ~xp.isfinite(state.loss)),
        (Status.NOT_CONVERGED, end.unfinished | end.blurred),
        (Status.RANK_DEFICIENT, problem.coordinates.faint),
    ]
    if plan.tol is not None:
        endings.append((Status.RANK_DEFICIENT, problem.dependent))
    for ending, flags in endings:
        reached = xp.any(flags, axis=-1, keepdims=True) & (status == Status.OK.value)
        status = xp.where(reached, ending.value, status)
    return status
