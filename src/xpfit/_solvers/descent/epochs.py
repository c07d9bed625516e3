"""Runs of epochs, and when they stop: within ``tol`` of the optimum, or once J has blown up."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from xpfit._backends import Array, Backend, Number, compiled
from xpfit._floats.precision import eps
from xpfit._solvers.descent.problem import OnFactor, OnRows, Plan, Problem
from xpfit._solvers.descent.update import State, at_start, negligible, update, with_curvature

_BLOW_UP = 1e4  # an unstable run goes on until J has grown this much, so that its history shows it


class Run(NamedTuple):
    state: State
    history: Array  # J before each update


@compiled
def begin(be: Backend, problem: Problem, plan: Plan) -> State:
    state = at_start(be, problem)
    if plan.tol is None or not isinstance(problem.A, OnFactor):
        return state
    far = problem.A.squared_distance(be, state.residual) > _reach(be, problem, plan.tol)
    return state._replace(running=state.running & far)


@compiled
def run(be: Backend, problem: Problem, plan: Plan, state: State, limit: float, length: int) -> Run:
    """Up to ``limit`` epochs. Their history is in the caller's units, with NaN up to ``length``."""
    xp, A, tol, (*stack, _, k) = be.xp, problem.A, plan.tol, state.loss.shape
    dtype = state.loss.dtype
    rate = plan.rate if isinstance(plan.rate, float | None) else be.cast(plan.rate, dtype)
    ceiling = _BLOW_UP * problem.loss(be, problem.residual)
    reach = _reach(be, problem, tol) if tol is not None and isinstance(A, OnFactor) else 0.0

    def epoch(index: Any, so_far: Run) -> Run:
        old = so_far.state
        new, curve = update(be, problem, rate, old)
        running = old.running & (new.loss <= ceiling)
        if tol is not None and isinstance(A, OnFactor):
            running &= A.squared_distance(be, new.residual) > reach
        elif tol is not None:  # the optimum lies within the gradient over the least curvature
            new = with_curvature(be, new, curve)
            near = new.slope <= (tol * size_at(be, problem, new) * new.flattest) ** 2
            running &= ~near & _has_slope(be, problem, new)
        active = xp.any(old.running, axis=-1, keepdims=True)
        history = be.put(so_far.history, index, xp.where(active, old.loss, xp.nan)[..., 0, :])
        epochs = old.epochs + be.cast(active, xp.int32)
        return Run(new._replace(running=running, epochs=epochs), history)

    made = Run(state, be.full((*stack, length, k), math.nan, dtype))
    if length:
        made = be.loop(epoch, made, lambda made: made.state.running, limit, cheap=True)
    unit = problem.coordinates.unit
    history = be.cast(be.cast(made.history) / unit / unit, plan.dtype)
    return Run(made.state, history if plan.several_targets else history[..., 0])


def run_while(be: Backend, problem: Problem, far: Callable[[State], Array], limit: float) -> State:
    """Conjugate gradients on the rows, while they are ``far`` and the gradient is not noise."""

    def epoch(_: Any, old: State) -> State:
        new = with_curvature(be, *update(be, problem, None, old))
        return new._replace(running=new.running & far(new) & _has_slope(be, problem, new))

    return be.loop(epoch, at_start(be, problem), lambda state: state.running, limit, cheap=True)


def size_at(be: Backend, problem: Problem, state: State) -> Array:
    """On the rows, the size of the standardised coefficients, less any start's null part."""
    assert isinstance(problem.A, OnRows)
    squares = be.squares(problem.A.start + state.change[..., 1:, :])
    at_most = be.squares(problem.A.data_rows(problem.origin)) / state.flattest
    return be.xp.sqrt(be.xp.minimum(squares, at_most))


def _has_slope(be: Backend, problem: Problem, state: State) -> Array:
    """On the rows, whether the gradient is more than its own rounding error."""
    assert isinstance(problem.A, OnRows)
    noise = 8 * problem.A.noise**2 * state.loss * state.steepest
    return state.slope > noise + negligible(be, state.loss)


def _reach(be: Backend, problem: Problem, tol: Number) -> Array:
    """On the factor, the squared distance from the optimum at which to stop."""
    assert isinstance(problem.A, OnFactor)
    # A mean of y, however large, is no reason to stop before the coefficients are right.
    centred = problem.loss(be, problem.residual[..., 1:, :])
    rounding = eps(be) ** 2 * (centred + eps(be) * problem.loss(be, problem.residual))
    return (tol * problem.A.optimum_size) ** 2 + rounding
