"""Directions in which J is flat, or nearly so, which descent's own gradient does not show."""

import math

from xpfit._backends import Array, Backend, compiled
from xpfit._factor.system import probes
from xpfit._floats.precision import targets
from xpfit._solvers.descent import epochs
from xpfit._solvers.descent.epochs import State
from xpfit._solvers.descent.problem import OnFactor, OnRows, Plan, Problem


def explored(be: Backend, problem: Problem, plan: Plan, limit: float) -> tuple[Problem, Array]:
    """The problem with its least curvature and dependent columns, and whether the search ran out.

    The factor knows both already, and on wide rows a ridge bounds the curvature.
    """
    unfinished = be.full(problem.status.shape, False, be.xp.bool)
    if plan.tol is None or isinstance(problem.operator, OnFactor):
        return problem, unfinished
    known = (problem.flattest + 0 * be.cast(unfinished, plan.dtype), problem.dependent, unfinished)
    flattest, dependent, unfinished = be.branch(
        problem.flattest == math.inf, lambda _: _probed(be, problem, plan, limit), known
    )
    return problem._replace(flattest=flattest, dependent=dependent), unfinished


@compiled
def _probed(be: Backend, problem: Problem, plan: Plan, limit: float) -> tuple[Array, Array, Array]:
    """Descend on y = 0 from a start that has a part in every direction.

    The optimum is known to be zero, so no flat direction can hide. What cannot be removed lies in
    the null space.
    """
    xp, operator, gain = be.xp, problem.operator, problem.frame.gain
    assert isinstance(operator, OnRows)
    used = xp.concat([xp.full_like(gain[..., :1, :], float(plan.intercept)), gain], axis=-2) > 0
    start = be.from_numpy(probes(used.shape[-2], 1), plan.dtype) * be.cast(used, plan.dtype)
    probe = problem._replace(residual=operator.forward(be, start))
    resolved = targets(be, plan.dtype).descent
    rounding = (4 * problem.noise) ** 2 * epochs.loss_at(be, probe, probe.residual)

    def far(state: State) -> Array:
        return (be.peaks(start + state.change) > resolved) & (state.loss > rounding)

    state = epochs.run_while(be, probe, far, limit)
    left = (xp.abs(start + state.change) > resolved) & ~state.running
    # Without a ridge, a constant column is dependent by itself.
    constant = gain == 0 if operator.ridge is None else (gain == 0) & (operator.ridge == 0)
    return state.flattest, (left[..., 1:, :] | constant).mT, state.running


def is_blurred(be: Backend, problem: Problem, plan: Plan, state: State) -> Array:
    """Whether rounding error alone may have kept descent from the optimum."""
    if isinstance(problem.operator, OnFactor):
        return problem.blurred
    xp, steepest = be.xp, state.steepest
    condition, residual = xp.sqrt(steepest / state.flattest), xp.sqrt(2 * state.loss / steepest)
    size = epochs.size_at(be, problem, state)
    first = xp.sqrt(be.squares(problem.residual[..., : problem.operator.X.shape[-2], :]) / steepest)
    error = problem.noise * condition * (xp.maximum(size, first) + condition * residual)
    blurred = problem.blurred | (error > targets(be, plan.dtype).descent * (size + residual))
    if problem.limits is None:
        return blurred
    steep = xp.abs(problem.operator.adjoint(be, state.residual)) > problem.limits
    return blurred | (xp.any(steep, axis=-2, keepdims=True) & ~state.running)


@compiled
def least_norm(
    be: Backend,
    problem: Problem,
    plan: Plan,
    state: State,
    coef: Array,
    intercept: Array,
    limit: float,
) -> tuple[Array, Array, Array]:
    """The coefficients of least norm that predict as these do, their intercept, and any failure.

    Descent reaches the least norm in the units that it runs in, and from zero. So on the rows it
    runs once more, with one scale for all columns.
    """
    xp, operator, frame = be.xp, problem.operator, problem.frame
    if isinstance(operator, OnFactor):
        least = operator.optimum + operator.lift @ state.residual[..., 1:, :] / frame.unit
        level = operator.y_mean + state.residual[..., :1, :] / frame.unit
        return least, level - operator.mean @ least, xp.zeros_like(state.running)
    operator = operator._replace(gain=None, mean=None, ridge=None)
    mean = frame.mean
    if plan.intercept and not plan.standardize:
        ones = be.full((operator.X.shape[-2], 1), 1.0, plan.dtype)
        mean = be.cast(operator.adjoint(be, operator.roots * ones))[..., 1:, :].mT
    common = xp.min(xp.where(frame.gain > 0, frame.gain, math.inf), axis=-2, keepdims=True)
    frame = frame._replace(gain=xp.where(frame.gain > 0, common, 0.0), mean=mean)
    operator = operator._replace(
        gain=be.cast(frame.gain, plan.dtype), mean=be.cast(mean, plan.dtype)
    )
    known = be.cast(frame.from_caller(be, coef, -mean @ coef), plan.dtype)
    projection = problem._replace(
        operator=operator,
        residual=-operator.forward(be, known),
        flattest=xp.full_like(problem.flattest, math.inf),
    )
    curvature = xp.where(state.flattest < math.inf, state.flattest, 0.0)
    near = (epochs.size_at(be, problem, state) ** 2 * curvature + state.loss) / 2
    found = epochs.run_while(be, projection, lambda now: now.loss > plan.tol**2 * near, limit)
    gap = epochs.loss_at(be, projection, operator.forward(be, found.change - known))
    allowed, condition = targets(be, plan.dtype).descent, xp.sqrt(found.steepest / found.flattest)
    failed = found.running | (gap > allowed**2 * near) | (problem.noise * condition > allowed)
    least = xp.where(failed, coef, frame.to_caller(be.cast(found.change))[0])
    return least, intercept + float(plan.intercept) * mean @ (coef - least), failed
