"""The iterative solver. It writes J as (‖A d + r₀‖² + rest²) / 2 for a change d from the start,
and each epoch moves d against the gradient:

    d ← d - rate Aᵀ(A d + r₀).

Without a given rate, the step and a momentum come from J's curvature: conjugate gradients.
The files of `descent/` are its steps: `pose` A, `update` d for some `epochs`, judge the `outcome`.
"""

import numbers
import operator
import sys
from typing import Any

from xpfit._backends import Array, Backend
from xpfit._data.prepare import check_memory, number
from xpfit._data.source import Data
from xpfit._errors import ConvergenceWarning, DivergenceError, RankWarning, Status, listed, warn
from xpfit._floats.precision import aims
from xpfit._model.fit import Fit, in_order_of
from xpfit._model.guards import without_derivative
from xpfit._solvers.dependence import dependence, flagged_columns
from xpfit._solvers.descent.curvature import explored, largest_stable_rate
from xpfit._solvers.descent.epochs import Run, begin, run
from xpfit._solvers.descent.outcome import conclude
from xpfit._solvers.descent.pose import pose
from xpfit._solvers.descent.problem import OnRows, Plan, Problem, Start
from xpfit._solvers.inputs import data_of, parameters
from xpfit._solvers.solution import finish, with_ridge_status, worst

_BLOCK = 512  # epochs between two looks from Python


def gradient_descent(
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    ridge: Any = 0.0,
    intercept: bool = True,
    learning_rate: Any = None,
    epochs: int = 10_000,
    tol: float | None = None,
    standardize: bool = True,
    start: Any = None,
    progress: bool = False,
    device: Any = None,
) -> Fit:
    """Fit by batch gradient descent.

    >>> x, y = [0, 1, 3, 5, 6], [0, 1.1, 3.1, 4.95, 6.05]
    >>> fit = xpfit.gradient_descent(x, y, learning_rate=0.1, epochs=500, tol=0, standardize=False)
    >>> print(fit.history[:3].round(4), fit.coef.round(4))
    [7.1925 1.6959 0.4028] [0.9942]

    X, y, ``weights``, ``ridge``, ``intercept`` and ``device`` are as in `normal_equation`.
    So are the solution and the `RankWarning` for dependent columns, once descent has converged.

    Parameters
    ----------
    learning_rate : float, optional
        Take the textbook step θ ← θ − α ∇J. By default the step and a momentum come from the
        curvature (conjugate gradients).
    epochs : int
        The most updates to make. Running out keeps the last iterate, with a `ConvergenceWarning`.
    tol : float, optional
        Stop within this relative distance of the optimum: by default 1e-10, or 1e-6 in float32.
        With 0, make every update, and do not judge how near they come.
    standardize : bool
        Descend on z-scored columns. The result is in the caller's units either way.
    start : Fit, (coef, intercept) or coef, optional
        Zero by default.
    progress : bool
        Show the epoch and J on standard error.

    Raises
    ------
    DivergenceError
        If the learning rate is too large. It names the largest stable rate.
    """
    data, epochs = data_of(X, y, weights, device), _count(epochs)
    be, ridge = data.backend, number(ridge, "ridge", data)
    if learning_rate is not None:
        learning_rate = number(learning_rate, "learning_rate", data, positive=True)
    tol = aims(be, data.dtype).tol if tol is None else number(tol, "tol", data)
    start = _start(data, start, epochs, intercept)
    plan = _plan(data, intercept, standardize, learning_rate, tol, start)
    if not data.in_memory:
        check_memory(data)

    with be.scope():
        problem = pose(data.detached(), be.detach(ridge), epochs, plan)
        if not be.readable(be.detach(ridge)):
            problem = problem._replace(status=with_ridge_status(be, problem.status, ridge))
        searches = 2.0 * epochs  # those for flat directions must go further than descent itself
        problem, unfinished = explored(be, problem, plan, searches)
        state, history = _descend(be, problem, plan, epochs, progress)
        solution, blurred = conclude(be, problem, plan, state, unfinished, searches)

        settings = (ridge, learning_rate, *(start or ()))
        (guarded,) = without_derivative(data, [history], *settings)
        solution = solution.without_derivative(data, *settings)
        fit = finish(data, solution, ridge, plan.intercept, history=guarded)
        ending = worst(be, fit.status)
        if ending == Status.DIVERGED:
            raise _divergence(be, problem, learning_rate, history)
    if ending == Status.NOT_CONVERGED:
        warn(_shortfall(be, plan, blurred, epochs), ConvergenceWarning)
    if ending is not None and (cause := _deficiency(data, problem, plan)):
        warn(cause, RankWarning)
    return fit


def _descend(be: Backend, problem: Problem, plan: Plan, epochs: int, progress: bool) -> Run:
    """In blocks of epochs, so that one compilation serves any number, and Ctrl-C is heard."""
    state = begin(be, problem, plan)
    if not (be.readable(state.loss) and be.readable(plan.rate)):
        return run(be, problem, plan, state, float(epochs), epochs)
    block = 8 if progress and isinstance(problem.A, OnRows) else _BLOCK
    made, pieces = 0, list[Array]()
    while not pieces or (made < epochs and be.any(state.running)):
        state, piece = run(be, problem, plan, state, float(min(block, epochs - made)), block)
        pieces.append(piece)
        made = int(be.to_numpy(state.epochs).max())
        if progress:
            loss = (be.to_numpy(state.loss) / be.to_numpy(problem.coordinates.unit) ** 2).mean()
            line = f"epoch {made:,} of at most {epochs:,}: J = {loss:<12.6g}"
            print("\r" + line, end="", file=sys.stderr, flush=True)
    if progress:
        print(file=sys.stderr)
    return Run(state, be.blocks.joined(pieces, made, state.loss.ndim - 2))


# The caller's settings


def _count(epochs: Any) -> int:
    try:
        count = operator.index(epochs)
    except TypeError:
        raise TypeError(f"epochs must be a whole number, not {epochs!r}") from None
    if count < 0:
        raise ValueError(f"epochs must not be negative, but it is {count}")
    return count


def _start(data: Data, start: Any, epochs: int, intercept: bool) -> Start | None:
    be, (*stack, _, n), k = data.backend, data.shape, data.targets
    if start is None:  # with no update to show a bad value in X, an explicit start does
        return None if epochs else Start(be.full((*stack, n, k), 0.0), be.full((*stack, 1, k), 0.0))
    if isinstance(start, Fit):
        start = in_order_of(start, data.labels)
    pair = isinstance(start, tuple) and len(start) == 2 and not isinstance(start[0], numbers.Real)
    coef, level = start if pair else (start, 0.0)
    coef, level = parameters(data, coef, level, "start's ")
    return Start(coef, level * float(intercept))


def _plan(
    data: Data, intercept: bool, standardize: bool, rate: Any, tol: Any, start: Start | None
) -> Plan:
    be = data.backend
    return Plan(
        intercept=bool(intercept),
        standardize=bool(standardize),
        rate=be.detach(rate),
        tol=None if isinstance(tol, float) and tol == 0 else be.detach(tol),
        start=start and Start(*map(be.detach, start)),
        dtype=data.dtype,
        several_targets=data.labels.several_targets,
    )


# What to tell the caller


def _divergence(be: Backend, problem: Problem, rate: Any, history: Array) -> DivergenceError:
    limit = largest_stable_rate(be, problem)
    message = (
        f"gradient descent diverges at learning_rate={float(be.detach(rate)):g}: the largest "
        f"stable rate is {limit:.5g}. Lower it, or leave it to the solver"
    )
    return DivergenceError(message, limit, history)


def _shortfall(be: Backend, plan: Plan, blurred: Array, epochs: int) -> str:
    if be.any(blurred):
        or_start = ", or start too far off," if plan.start else ""
        return (
            f"the columns are too ill-conditioned{or_start} for gradient descent; "
            "use normal_equation"
        )
    assert plan.tol is not None
    return (
        f"gradient descent did not come within tol={float(plan.tol):g} of the optimum in "
        f"{epochs:,} epochs; allow more, or leave learning_rate and standardize at their defaults"
    )


def _deficiency(data: Data, problem: Problem, plan: Plan) -> str | None:
    be = data.backend
    if be.any(problem.coordinates.faint):
        _, columns = flagged_columns(data, problem.coordinates.faint)
        cause = f"vary no more than their rounding in {data.dtype}"
        return f"columns that {cause} get no weight: {listed(columns)}"
    if plan.tol is None or not be.any(problem.dependent):
        return None
    cause = dependence(data, problem.dependent, plan.intercept)
    return f"X is rank deficient: {cause}. The optimum is the fit of least norm"
