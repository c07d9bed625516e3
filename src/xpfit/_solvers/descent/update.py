"""One epoch. With r the residual and g = Aᵀr the gradient of J,

    the textbook's:         p = -g,                         d ← d + rate p
    conjugate gradients':   p = -g + (‖g‖² / ‖g₋‖²) p₋,     d ← d + (-gᵀp / ‖Ap‖²) p

where ₋ marks the epoch before. Either way the residual moves along with d, by a multiple of Ap.
"""

from typing import NamedTuple

from xpfit._backends import Array, Backend, Number
from xpfit._errors import Status
from xpfit._floats.precision import eps, tiny
from xpfit._solvers.descent.problem import OnRows, Problem


class State(NamedTuple):
    change: Array  # d
    residual: Array
    loss: Array
    direction: Array  # p
    slope: Array  # ‖g‖²
    flattest: Array  # on the rows, the least curvature of J met so far
    steepest: Array  # and the greatest
    running: Array  # for each target
    unstable: Array
    epochs: Array


def at_start(be: Backend, problem: Problem) -> State:
    xp, loss = be.xp, problem.loss(be, problem.residual)
    *stack, _, k = loss.shape
    zero = be.full((*stack, problem.coordinates.gain.shape[-2] + 1, k), 0.0, loss.dtype)
    one = xp.ones_like(loss)
    return State(
        change=zero,
        residual=problem.residual,
        loss=loss,
        direction=zero,
        slope=one,
        flattest=one * problem.A.flattest if isinstance(problem.A, OnRows) else one,
        steepest=xp.zeros_like(loss),
        running=xp.isfinite(loss) & (problem.status == Status.OK.value),
        unstable=be.full(loss.shape, False, xp.bool),
        epochs=xp.zeros_like(problem.status),
    )


def update(be: Backend, problem: Problem, rate: Number | None, old: State) -> tuple[State, Array]:
    """The next state, and ‖Ap‖². A target that has stopped stays where it is."""
    xp, unstable, small = be.xp, old.unstable, negligible(be, old.loss)
    gradient = problem.A.transpose_times(be, old.residual)
    slope = be.squares(gradient)
    direction = -gradient
    if rate is None:
        direction = direction + slope / (old.slope + small) * old.direction
    image = problem.A.times(be, direction)
    curve = be.squares(image)
    if rate is None:  # to the bottom of J along the direction
        rate = -xp.sum(gradient * direction, axis=-2, keepdims=True) / (curve + small)
    else:  # exactly the steps that raise J
        unstable = unstable | (old.running & (rate * curve > 2.000001 * slope + small))
    length = rate * be.cast(old.running, slope.dtype)
    residual = old.residual + length * image
    new = old._replace(
        change=old.change + length * direction,
        residual=residual,
        loss=problem.loss(be, residual),
        direction=direction,
        slope=slope,
        unstable=unstable,
    )
    return new, curve


def with_curvature(be: Backend, state: State, curve: Array) -> State:
    """Having noted that of J along the last direction, ‖Ap‖² / ‖p‖²."""
    xp, small = be.xp, negligible(be, curve)
    curvature = curve / (be.squares(state.direction) + small)
    counts = state.running & (curve > small)
    return state._replace(
        flattest=xp.where(counts, xp.minimum(state.flattest, curvature), state.flattest),
        steepest=xp.where(counts, xp.maximum(state.steepest, curvature), state.steepest),
    )


def negligible(be: Backend, like: Array) -> float:
    """Keeps a quotient finite once the gradient has vanished."""
    return tiny(be, like.dtype) / eps(be, like.dtype)
