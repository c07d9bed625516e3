"""The iterative solver: pose the problem, run blocks of epochs, and report how it ended."""

import operator
import sys
from typing import Any

from xpfit._backends import Array, Backend, compiled
from xpfit._data.prepare import check_memory, detached, number
from xpfit._data.rows import Source
from xpfit._errors import ConvergenceWarning, DivergenceError, RankWarning, Status, listed, warn
from xpfit._floats.precision import targets
from xpfit._model.fit import Fit, in_order_of, outward, record, with_ridge_status, worst
from xpfit._model.guards import without_derivative
from xpfit._solvers.dependence import dependence, flagged_columns
from xpfit._solvers.descent import epochs as update
from xpfit._solvers.descent.epochs import State
from xpfit._solvers.descent.flatness import explored
from xpfit._solvers.descent.outcome import Outcome, conclude, loss_and_status
from xpfit._solvers.descent.problem import OnFactor, Plan, Problem, pose, steepest_curvature
from xpfit._solvers.inputs import parameters, source_of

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
        With 0, make every update and never warn.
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
    source, epochs = source_of(X, y, weights, device), _count(epochs)
    be, ridge = source.backend, number(ridge, "ridge", source)
    if learning_rate is not None:
        learning_rate = number(learning_rate, "learning_rate", source, positive=True)
    tol = targets(be, source.dtype).tol if tol is None else number(tol, "tol", source)
    start = _start(source, start, epochs, intercept)
    plan = Plan(
        intercept=bool(intercept),
        standardize=bool(standardize),
        rate=be.detach(learning_rate),
        tol=None if isinstance(tol, float) and tol == 0 else be.detach(tol),
        start=start and (be.detach(start[0]), be.detach(start[1])),
        dtype=source.dtype,
        several_targets=source.labels.several_targets,
    )
    if not source.in_memory:
        check_memory(source)
    with be.scope():
        problem = pose(detached(source), be.detach(ridge), epochs, plan)
        if not be.readable(be.detach(ridge)):
            problem = problem._replace(status=with_ridge_status(be, problem.status, ridge))
        # The searches for flat directions must go further than descent itself does.
        problem, unfinished = explored(be, problem, plan, 2.0 * epochs)
        state, history = _descend(be, problem, plan, epochs, progress)
        outcome = conclude(be, problem, plan, state, unfinished, 2.0 * epochs)
        fields = _fields(be, problem, plan, state, outcome) | {"history": history}
        status = worst(source, fields["status"])
        if status == Status.DIVERGED:
            raise _divergence(be, problem, plan, history)
    if status == Status.NOT_CONVERGED:
        warn(_shortfall(be, plan, outcome, epochs), ConvergenceWarning)
    if status is not None and (cause := _deficiency(source, problem, plan)):
        warn(cause, RankWarning)
    results = {name: fields[name] for name in ("coef", "intercept", "loss", "history")}
    fields |= without_derivative(source, results, ridge, learning_rate, *(start or ()))
    return record(source, plan.intercept, ridge=ridge, **fields)


def _descend(
    be: Backend, problem: Problem, plan: Plan, epochs: int, progress: bool
) -> tuple[State, Array]:
    """The last state, and the history."""
    state = update.begin(be, problem, plan)
    if not (be.readable(state.loss) and be.readable(plan.rate)):
        return update.run(be, problem, plan, state, float(epochs), epochs)
    block = 8 if progress and not isinstance(problem.operator, OnFactor) else _BLOCK
    made, pieces = 0, list[Array]()
    while not pieces or (made < epochs and be.any(state.running)):
        state, piece = update.run(be, problem, plan, state, float(min(block, epochs - made)), block)
        pieces.append(piece)
        made = int(be.to_numpy(state.epochs).max())
        if progress:
            loss = (be.to_numpy(state.loss) / be.to_numpy(problem.frame.unit) ** 2).mean()
            line = f"epoch {made:,} of at most {epochs:,}: J = {loss:<12.6g}"
            print("\r" + line, end="", file=sys.stderr, flush=True)
    if progress:
        print(file=sys.stderr)
    return state, be.joined(pieces, made, state.loss.ndim - 2)


@compiled
def _fields(
    be: Backend, problem: Problem, plan: Plan, state: State, outcome: Outcome
) -> dict[str, Array]:
    solution = (*outcome[:2], *loss_and_status(be, problem, plan, state, outcome))
    fields = outward(be, solution, plan.dtype, plan.several_targets)
    return fields | {"epochs": state.epochs[..., 0, 0]}


def _count(epochs: Any) -> int:
    try:
        count = operator.index(epochs)
    except TypeError:
        raise TypeError(f"epochs must be a whole number, not {epochs!r}") from None
    if count < 0:
        raise ValueError(f"epochs must not be negative, but it is {count}")
    return count


def _start(source: Source, start: Any, epochs: int, intercept: bool) -> tuple[Array, Array] | None:
    be, n, k = source.backend, source.shape[-1], source.rows.y.shape[-1]
    if start is None:  # with no update to show a bad value in X, an explicit start does
        zeros = (be.full((*source.shape[:-2], rows, k), 0.0) for rows in (n, 1))
        return None if epochs else (next(zeros), next(zeros))
    if isinstance(start, Fit):
        start = in_order_of(start, source.labels)
    pair = isinstance(start, tuple) and len(start) == 2 and not isinstance(start[0], int | float)
    coef, level = start if pair else (start, 0.0)
    coef, level = parameters(source, coef, level, "start's ")
    return coef, level * float(intercept)


def _divergence(be: Backend, problem: Problem, plan: Plan, history: Array) -> DivergenceError:
    limit = 2 / steepest_curvature(be, problem)
    message = (
        f"gradient descent diverges at learning_rate={float(plan.rate):g}: the largest stable rate "
        f"is {limit:.5g}. Lower it, or leave it to the solver"
    )
    return DivergenceError(message, limit, history)


def _shortfall(be: Backend, plan: Plan, outcome: Outcome, epochs: int) -> str:
    if be.any(outcome.blurred):
        cause = "the columns are too ill-conditioned" + ", or start too far off," * bool(plan.start)
        return f"{cause} for gradient descent; use normal_equation"
    return (
        f"gradient descent did not come within tol={float(plan.tol):g} of the optimum in "
        f"{epochs:,} epochs; allow more, or leave learning_rate and standardize at their defaults"
    )


def _deficiency(source: Source, problem: Problem, plan: Plan) -> str | None:
    be = source.backend
    if be.any(problem.frame.faint):
        columns = listed(flagged_columns(source, problem.frame.faint)[1])
        cause = f"vary no more than their rounding in {source.dtype}"
        return f"columns that {cause} get no weight: {columns}"
    if plan.tol is None or not be.any(problem.dependent):
        return None
    cause = dependence(source, problem.dependent, plan.intercept)
    return f"X is rank deficient: {cause}. The optimum is the fit of least norm"
