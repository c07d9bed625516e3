"""Descent's update rule, and when it stops."""

import functools
import math
from typing import Any, NamedTuple

from xpfit._backends import Array, Backend, compiled
from xpfit._core.descent import OnFactor, Plan, Problem
from xpfit._core.precision import eps, tiny
from xpfit._errors import Status

_BLOW_UP = 1e4  # an unstable run goes on until J has grown this much, so that its history shows it


class State(NamedTuple):
    change: Array  # from the start
    residual: Array
    loss: Array
    direction: Array
    slope: Array  # the squared norm of the last gradient
    flattest: Array  # the least curvature met so far
    running: Array  # for each target
    unstable: Array
    epochs: Array
    history: Array = None


class _Limits(NamedTuple):
    ceiling: Array  # of J
    reach: Array  # the squared distance from the optimum at which to stop
    small: float  # keeps a quotient finite once the gradient has vanished


@compiled
def begin(be: Backend, problem: Problem, plan: Plan) -> State:
    xp, residual = be.xp, problem.residual
    loss, terms = _loss(be, problem, residual), problem.frame.gain.shape[-2] + 1
    zero, one = be.full((*loss.shape[:-2], terms, loss.shape[-1]), 0.0, loss.dtype), 1 + 0 * loss
    running = xp.isfinite(loss) & (problem.status == Status.OK.value)
    if plan.tol is not None and isinstance(problem.operator, OnFactor):
        running &= (
            problem.operator.squared_distance(be, residual) > _limits(be, problem, plan).reach
        )
    stable, count = be.full(loss.shape, False, xp.bool), xp.zeros_like(problem.status)
    return State(zero, residual, loss, zero, one, one * problem.flattest, running, stable, count)


@compiled
def run(
    be: Backend, problem: Problem, plan: Plan, state: State, limit: float, length: int
) -> tuple[State, Array]:
    """Up to ``limit`` epochs, and their history, padded with NaN to ``length``."""
    (*stack, _, k), dtype, unit = state.loss.shape, state.loss.dtype, problem.frame.unit
    if not isinstance(plan.rate, float | None):
        plan = plan._replace(rate=be.cast(plan.rate, dtype))
    epoch = functools.partial(_epoch, be, problem, plan, _limits(be, problem, plan))
    state = state._replace(history=be.full((*stack, length, k), math.nan, dtype))
    if length:
        state = be.loop(epoch, state, lambda state: state.running, limit, cheap=True)
    history = be.cast(be.cast(state.history) / unit / unit, plan.dtype)
    return state._replace(history=None), history if plan.several_targets else history[..., 0]


def _epoch(
    be: Backend, problem: Problem, plan: Plan, limits: _Limits, index: Any, old: State
) -> State:
    """One update. The textbook's is the one with no momentum and a fixed step."""
    xp, rate, unstable = be.xp, plan.rate, old.unstable
    gradient = problem.operator.adjoint(be, old.residual)
    slope, direction = be.squares(gradient), -gradient
    if rate is None:
        direction = direction + slope / (old.slope + limits.small) * old.direction
    image = problem.operator.forward(be, direction)
    curve = be.squares(image)
    if rate is None:  # to the bottom of J along the direction
        rate = -xp.sum(gradient * direction, axis=-2, keepdims=True) / (curve + limits.small)
    else:  # exactly the steps that raise J
        unstable = unstable | (old.running & (rate * curve > 2.000001 * slope + limits.small))
    step = rate * be.cast(old.running, slope.dtype)
    change, residual = old.change + step * direction, old.residual + step * image
    loss, active = _loss(be, problem, residual), xp.any(old.running, axis=-1, keepdims=True)
    running, epochs = old.running & (loss <= limits.ceiling), old.epochs + be.cast(active, xp.int32)
    history = be.put(old.history, index, xp.where(active, old.loss, xp.nan)[..., 0, :])
    new = State(
        change, residual, loss, direction, slope, old.flattest, running, unstable, epochs, history
    )
    return new if plan.tol is None else _stopped_if_near(be, problem, plan.tol, limits, new, curve)


def _stopped_if_near(
    be: Backend, problem: Problem, tol: Any, limits: _Limits, state: State, curve: Array
) -> State:
    if isinstance(problem.operator, OnFactor):
        far = problem.operator.squared_distance(be, state.residual) > limits.reach
        return state._replace(running=state.running & far)
    # The optimum lies within the gradient over the least curvature, unless the gradient is noise.
    curvature = curve / (be.squares(state.direction) + limits.small)
    flattest = be.xp.minimum(state.flattest, curvature)
    size = problem.size + be.xp.sqrt(be.squares(state.change[..., 1:, :]))
    noise = eps(be, curve.dtype) ** 2 * state.loss * curvature + limits.small
    far = (state.slope > (tol * size * flattest) ** 2) & (state.slope > noise)
    return state._replace(running=state.running & far, flattest=flattest)


def _loss(be: Backend, problem: Problem, residual: Array) -> Array:
    return (be.squares(residual) + problem.rest) * 0.5


def _limits(be: Backend, problem: Problem, plan: Plan) -> _Limits:
    first = _loss(be, problem, problem.residual)
    reach = None if plan.tol is None else (plan.tol * problem.size) ** 2 + eps(be) ** 2 * first
    return _Limits(_BLOW_UP * first, reach, tiny(be, first.dtype) / eps(be, first.dtype))


def outcome(be: Backend, problem: Problem, plan: Plan, state: State) -> tuple[Array, ...]:
    """The coefficients, intercept and J in the caller's units, and the status."""
    xp, (gain, mean, unit, faint), change = be.xp, problem.frame, be.cast(state.change)
    coef = gain * change[..., 1:, :] / unit
    intercept, status = change[..., :1, :] / unit - mean @ coef, problem.status
    if plan.start is not None:
        coef, intercept = coef + plan.start[0], intercept + plan.start[1]
    endings = [(Status.DIVERGED, state.unstable), (Status.NOT_FINITE, ~xp.isfinite(state.loss))]
    if plan.tol is not None:
        endings.append((Status.NOT_CONVERGED, state.running | problem.blurred))
    endings.append((Status.RANK_DEFICIENT, faint))
    for ending, flags in endings:
        reached = xp.any(flags, axis=-1, keepdims=True) & (status == Status.OK.value)
        status = xp.where(reached, ending.value, status)
    return coef, intercept, be.cast(state.loss) / unit / unit, status
