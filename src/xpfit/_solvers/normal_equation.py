"""The direct solver. For centred rows, the gradient of J is zero where

    (XᵀX + ridge I) θ = Xᵀy,    and the intercept is ȳ - x̄ θ.

`_primal` solves that. Where X has fewer rows than columns, `_dual` solves the smaller equation

    (XXᵀ + ridge I) a = y,      and θ = Xᵀa.
"""

import math
from dataclasses import replace
from typing import Any

from xpfit._backends import Number
from xpfit._data.prepare import check_memory, check_room, gathered_if_wide, memory_needed, number
from xpfit._data.source import Data, Source
from xpfit._errors import RankWarning, Status, warn
from xpfit._factor.factor import Factor
from xpfit._factor.ladder import factorize
from xpfit._floats.precision import aims
from xpfit._model.fit import Fit
from xpfit._solvers import dual
from xpfit._solvers.dependence import rank_deficiency
from xpfit._solvers.derivative import differentiable
from xpfit._solvers.goal import Goal
from xpfit._solvers.inputs import data_of
from xpfit._solvers.refine import refine
from xpfit._solvers.solution import Solution, finish, joined, worst


def normal_equation(
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    ridge: Any = 0.0,
    intercept: bool = True,
    device: Any = None,
) -> Fit:
    """The exact least-squares fit.

    >>> fit = xpfit.normal_equation([123, 150, 87, 102], [250, 320, 160, 220])
    >>> print(fit.intercept.round(4), fit.coef.round(4))
    -40.0402 [2.4029]

    It minimises J = (Σ wᵢ rᵢ² + ridge ‖coef‖²) / (2 Σ wᵢ). Well-conditioned data is read once, and
    harder data as often as it needs. Dependent columns give the solution of least norm and a
    `RankWarning`. It works under ``jax.jit``, ``vmap`` and ``grad`` and PyTorch's ``backward()``.

    Parameters
    ----------
    X : array of shape (m, n), (m,) or (b, m, n)
        Of any supported library; or a list, data frame, SciPy sparse matrix or Dask array; or an
        `Accumulator`, in place of X, y and weights.
    y : array of shape (m,) or (m, k), after any stacked axis
    weights : array of shape (m,), optional
        Not negative. A weight of 2 counts like a repeated row.
    ridge : float
        As scikit-learn's ``alpha``. The intercept is never penalised.
    intercept : bool
    device : PyTorch or JAX device, optional
        Send NumPy rows there a part at a time, and leave the result there.
    """
    fit, _ = fit_and_factor(data_of(X, y, weights, device), ridge, bool(intercept))
    return fit


def fit_and_factor(
    data: Data, ridge: Any, intercept: bool, reusable: bool = False
) -> tuple[Fit, Factor | None]:
    """The fit and, if it is to be ``reusable``, a factor with its ridge that more rows can join."""
    be, ridge = data.backend, number(ridge, "ridge", data)
    with be.scope():
        solution = solve(data.detached(), be.detach(ridge), intercept, reusable)
        solution = differentiable(data, solution, ridge, intercept)
        return as_fit(data, solution, ridge, intercept), solution.factor


def solve(data: Data, ridge: Number, intercept: bool, reusable: bool = False) -> Solution:
    if isinstance(data, Source) and len(data.shape) > 2:
        if data.stack_size() < data.shape[0]:
            return _a_few_at_a_time(data, ridge, intercept)
        data = gathered_if_wide(data)
    check_memory(data)
    if isinstance(data, Source) and data.wide:
        return _dual(data, ridge, intercept)
    return _primal(data, ridge, intercept, reusable)


def _primal(data: Data, ridge: Number, intercept: bool, reusable: bool = False) -> Solution:
    """Factor XᵀX + ridge I = RᵀR, solve by R, and correct θ against the rows if it needs that."""
    goal = Goal(aims(data.backend, data.dtype), each=data.small, reusable=reusable)
    with data.own_threads(most_columns=512):  # beyond that, the n³ steps need BLAS's threads
        system = factorize(data, ridge, intercept, goal.factor_accuracy, sharp=data.large)
        return refine(data, system, ridge, intercept, goal)


def _dual(source: Source, ridge: Number, intercept: bool) -> Solution:
    """Rows that are nearly dependent, or out of range, go the primal way, which copies X."""
    be = source.backend
    solution, unsettled = dual.solve(source, ridge, intercept)
    solution = be.branch(unsettled, lambda _: _primal(source, ridge, intercept).bare(), solution)
    return dual.with_full_rank_under_a_ridge(be, solution, ridge)


def _a_few_at_a_time(stack: Source, ridge: Number, intercept: bool) -> Solution:
    """A few problems stay in cache, and a hard one slows only its neighbours."""
    be, size, (count, *_, m, n) = stack.backend, stack.stack_size(), stack.shape
    # Each problem leaves its inverse, in a piece and then in the whole, unless it is wide.
    left = 2 * 8 * math.prod(stack.shape[:-2]) * n * (n if m >= n else 1)
    check_room(stack, left + memory_needed(stack) // count * size, "solving these problems")

    def solve_some(start: int) -> Solution:
        rows = stack.rows.each(lambda x: x[start : min(start + size, count), ...])
        return solve(replace(stack, rows=rows), ridge, intercept)

    return joined(be.xp.concat, be.blocks.each(solve_some, range(0, count, size), min(m, n)))


def as_fit(data: Data, solution: Solution, ridge: Any, intercept: bool) -> Fit:
    """`finish`, with this solver's warning."""
    fit = finish(data, solution, ridge, intercept)
    if worst(data.backend, fit.status) == Status.RANK_DEFICIENT:
        warn(rank_deficiency(data, solution, intercept), RankWarning)
    return fit
