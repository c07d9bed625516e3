"""Descent's update rule, and when it stops."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from xpfit._backends import Array, Backend, compiled
from xpfit._errors import Status
from xpfit._floats.precision import eps, tiny
from xpfit._solvers.descent.problem import OnFactor, OnRows, Plan, Problem

_BLOW_UP = 1e4  # an unstable run goes on until J has grown this much, so that its history shows it


class State(NamedTuple):
    change: Array  # from the start
    residual: Array
    loss: Array
    direction: Array
    slope: Array  # the squared norm of the last gradient
    flattest: Array  # on the rows, the least curvature met so far
    steepest: Array  # and the greatest
    running: Array  # for each target
    unstable: Array
    epochs: Array
    history: Array = None


class _Limits(NamedTuple):
    ceiling: Array  # of J
    reach: Array  # the squared distance from the optimum at which to stop


@compiled
def begin(be: Backend, problem: Problem, plan: Plan) -> State:
    state = _at_start(be, problem)
    if plan.tol is None or not isinstance(problem.operator, OnFactor):
        return state
    distance = problem.operator.squared_distance(be, state.residual)
    return state._replace(running=state.running & (distance > _limits(be, problem, plan).reach))


def _at_start(be: Backend, problem: Problem) -> State:
    xp, loss, terms = (
        be.xp,
        loss_at(be, problem, problem.residual),
        problem.frame.gain.shape[-2] + 1,
    )
    zero, one = be.full((*loss.shape[:-2], terms, loss.shape[-1]), 0.0, loss.dtype), 1 + 0 * loss
    return State(
        change=zero,
        residual=problem.residual,
        loss=loss,
        direction=zero,
        slope=one,
        flattest=one * problem.flattest,
        steepest=0 * one,
        running=xp.isfinite(loss) & (problem.status == Status.OK.value),
        unstable=be.full(loss.shape, False, xp.bool),
        epochs=xp.zeros_like(problem.status),
    )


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


def run_while(be: Backend, problem: Problem, far: Callable[[State], Array], limit: float) -> State:
    """Conjugate gradients on the rows, while they are ``far`` and the gradient is not noise."""

    def epoch(_: Any, old: State) -> State:
        new = _with_curvature(be, *_update(be, problem, None, old))
        return new._replace(running=new.running & far(new) & _has_slope(be, problem, new))

    return be.loop(epoch, _at_start(be, problem), lambda state: state.running, limit, cheap=True)


def _update(be: Backend, problem: Problem, rate: Any, old: State) -> tuple[State, Array]:
    """One update, and J's second derivative along it. The textbook's has no momentum."""
    xp, unstable, small = be.xp, old.unstable, _small(be, old.loss)
    gradient = problem.operator.adjoint(be, old.residual)
    slope, direction = be.squares(gradient), -gradient
    if rate is None:
        direction = direction + slope / (old.slope + small) * old.direction
    image = problem.operator.forward(be, direction)
    curve = be.squares(image)
    if rate is None:  # to the bottom of J along the direction
        rate = -xp.sum(gradient * direction, axis=-2, keepdims=True) / (curve + small)
    else:  # exactly the steps that raise J
        unstable = unstable | (old.running & (rate * curve > 2.000001 * slope + small))
    step = rate * be.cast(old.running, slope.dtype)
    residual = old.residual + step * image
    new = old._replace(
        change=old.change + step * direction,
        residual=residual,
        loss=loss_at(be, problem, residual),
        direction=direction,
        slope=slope,
        unstable=unstable,
    )
    return new, curve


def _epoch(
    be: Backend, problem: Problem, plan: Plan, limits: _Limits, index: Any, old: State
) -> State:
    xp, (new, curve) = be.xp, _update(be, problem, plan.rate, old)
    running, active = (
        old.running & (new.loss <= limits.ceiling),
        xp.any(old.running, axis=-1, keepdims=True),
    )
    if plan.tol is not None and isinstance(problem.operator, OnFactor):
        running &= problem.operator.squared_distance(be, new.residual) > limits.reach
    elif plan.tol is not None:  # the optimum lies within the gradient over the least curvature
        new = _with_curvature(be, new, curve)
        far = new.slope > (plan.tol * size_at(be, problem, new) * new.flattest) ** 2
        running &= far & _has_slope(be, problem, new)
    return new._replace(
        running=running,
        epochs=old.epochs + be.cast(active, xp.int32),
        history=be.put(old.history, index, xp.where(active, old.loss, xp.nan)[..., 0, :]),
    )


def _with_curvature(be: Backend, state: State, curve: Array) -> State:
    xp, small = be.xp, _small(be, curve)
    curvature = curve / (be.squares(state.direction) + small)
    counts = state.running & (curve > small)
    return state._replace(
        flattest=xp.where(counts, xp.minimum(state.flattest, curvature), state.flattest),
        steepest=xp.where(counts, xp.maximum(state.steepest, curvature), state.steepest),
    )


def _has_slope(be: Backend, problem: Problem, state: State) -> Array:
    """Whether the gradient is more than its own rounding error."""
    noise = 8 * problem.noise**2 * state.loss * state.steepest
    return state.slope > noise + _small(be, state.loss)


def size_at(be: Backend, problem: Problem, state: State) -> Array:
    """On the rows, the size of the standardised coefficients, less any start's null part."""
    assert isinstance(problem.operator, OnRows)
    size = be.squares(problem.size + state.change[..., 1:, :])
    y = be.squares(problem.origin[..., : problem.operator.X.shape[-2], :])
    return be.xp.sqrt(be.xp.minimum(size, y / state.flattest))


def loss_at(be: Backend, problem: Problem, residual: Array) -> Array:
    return (be.squares(residual) + problem.rest) * 0.5


def _small(be: Backend, like: Array) -> float:
    """Keeps a quotient finite once the gradient has vanished."""
    return tiny(be, like.dtype) / eps(be, like.dtype)


def _limits(be: Backend, problem: Problem, plan: Plan) -> _Limits:
    first = loss_at(be, problem, problem.residual)
    if plan.tol is None or not isinstance(problem.operator, OnFactor):
        return _Limits(_BLOW_UP * first, None)
    # A mean of y, however large, is no reason to stop before the coefficients are right.
    centred = loss_at(be, problem, problem.residual[..., 1:, :])
    rounding = eps(be) ** 2 * (centred + eps(be) * first)
    return _Limits(_BLOW_UP * first, (plan.tol * problem.size) ** 2 + rounding)
