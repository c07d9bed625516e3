"""The least and the greatest curvature of J, which descent's own gradient does not show."""

import math
from typing import NamedTuple

import numpy as np

from xpfit._backends import Array, Backend, compiled
from xpfit._floats.norms import probes
from xpfit._floats.precision import aims, eps
from xpfit._solvers.descent import epochs
from xpfit._solvers.descent.problem import OnFactor, OnRows, Plan, Problem
from xpfit._solvers.descent.update import State


class _Flatness(NamedTuple):
    flattest: Array
    dependent: Array
    unfinished: Array


def explored(be: Backend, problem: Problem, plan: Plan, limit: float) -> tuple[Problem, Array]:
    """The problem with its least curvature and dependent columns, and whether the search ran out.

    The factor knows both already, and on wide rows a ridge bounds the curvature.
    """
    A, never = problem.A, be.full(problem.status.shape, False, be.xp.bool)
    if plan.tol is None or isinstance(A, OnFactor):
        return problem, never
    known = _Flatness(A.flattest + be.cast(never, plan.dtype), problem.dependent, never)
    found = be.branch(A.flattest == math.inf, lambda _: _probed(be, problem, plan, limit), known)
    problem = problem._replace(A=A._replace(flattest=found.flattest), dependent=found.dependent)
    return problem, found.unfinished


@compiled
def _probed(be: Backend, problem: Problem, plan: Plan, limit: float) -> _Flatness:
    """Descend on y = 0 from a start that has a part in every direction.

    The optimum is known to be zero, so no flat direction can hide. What cannot be removed lies in
    the null space.
    """
    xp, A, gain = be.xp, problem.A, problem.coordinates.gain
    assert isinstance(A, OnRows)
    used = xp.concat([xp.full_like(gain[..., :1, :], float(plan.intercept)), gain], axis=-2) > 0
    start = be.from_numpy(probes(used.shape[-2], 1), plan.dtype) * be.cast(used, plan.dtype)
    probe = problem._replace(residual=A.times(be, start))
    resolved = aims(be, plan.dtype).descent
    rounding = (4 * A.noise) ** 2 * probe.loss(be, probe.residual)

    def far(state: State) -> Array:
        return (be.peaks(start + state.change) > resolved) & (state.loss > rounding)

    state = epochs.run_while(be, probe, far, limit)
    left = (xp.abs(start + state.change) > resolved) & ~state.running
    # Without a ridge, a constant column is dependent by itself.
    constant = gain == 0 if A.root_ridge is None else (gain == 0) & (A.root_ridge == 0)
    return _Flatness(state.flattest, (left[..., 1:, :] | constant).mT, state.running)


def largest_stable_rate(be: Backend, problem: Problem) -> float:
    """2 / λ, for the largest eigenvalue λ of AᵀA over a whole stack, by Lanczos's method."""
    xp, A, n = be.xp, problem.A, problem.coordinates.gain.shape[-2]
    v = be.from_numpy(probes(n + 1, 1), problem.residual.dtype)
    v = v / xp.sqrt(be.squares(v))
    behind: Array | float = 0.0  # β times the vector before v
    alphas, betas = [], []
    for _ in range(min(2 * n + 2, 60)):
        w = A.transpose_times(be, A.times(be, v)) - behind
        alpha = xp.sum(w * v, axis=-2, keepdims=True)
        w = w - alpha * v
        beta = xp.sqrt(be.squares(w))
        beta = xp.where(beta > eps(be, w.dtype) ** 0.5 * alpha, beta, 0.0)  # nothing new is left
        behind, v = beta * v, w / xp.where(beta > 0, beta, math.inf)
        alphas.append(be.to_numpy(alpha))
        betas.append(be.to_numpy(beta))
    diagonal, below = (np.concatenate(x, axis=-1, dtype=float) for x in (alphas, betas))
    tridiagonal = diagonal * np.eye(len(alphas)) + below * np.eye(len(alphas), k=-1)
    if not np.isfinite(tridiagonal).all():
        return 0.0
    return 2 / float(np.linalg.eigvalsh(tridiagonal).max())
