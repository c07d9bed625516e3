"""The iterative solver."""

import functools
import math
import operator
import sys
from typing import Any, NamedTuple, NoReturn

from xpfit._backends import Array, Backend, compiled
from xpfit._core.descent import OnFactor, Problem, Settings, pose, steepest_curvature
from xpfit._core.precision import eps, targets, tiny
from xpfit._data.prepare import check_memory, detached, number
from xpfit._data.rows import Source
from xpfit._errors import ConvergenceWarning, DivergenceError, Status, warn
from xpfit._solvers.fit import Fit, outward, record, with_ridge_status, worst
from xpfit._solvers.inputs import parameters, source_of

_BLOCK = 512  # epochs between two looks from Python
_BLOW_UP = 1e4  # an unstable run goes on until J has grown this much, so that its history shows it


class _State(NamedTuple):
    change: Array
    residual: Array
    loss: Array
    direction: Array
    slope: Array  # the squared norm of the last gradient
    flattest: Array  # the least curvature met so far
    running: Array
    unstable: Array
    epochs: Array
    history: Array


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
    given = source_of(X, y, weights, device)
    be, source, epochs = given.backend, detached(given), _count(epochs)
    ridge = number(ridge, "ridge", source)
    rate = (
        None
        if learning_rate is None
        else number(learning_rate, "learning_rate", source, positive=True)
    )
    tol = targets(be, source.dtype).tol if tol is None else number(tol, "tol", source)
    settings = Settings(
        bool(intercept), bool(standardize), rate is None, not isinstance(tol, float) or tol > 0
    )
    start = _start(source, start, epochs, settings.intercept)
    inputs = (*given.rows[1:4], ridge, rate, *(start or ()))
    ridge, rate, start = (
        be.detach(ridge),
        be.detach(rate),
        start and (be.detach(start[0]), be.detach(start[1])),
    )
    if not source.in_memory:
        check_memory(source)
    with be.scope():
        problem = pose(source, ridge, start, epochs, settings)
        if not be.readable(ridge):
            problem = problem._replace(status=with_ridge_status(be, problem.status, ridge))
        state, history = _descend(source, problem, rate, tol, epochs, settings, progress)
        *values, status, made = _result(
            be, problem, state, start, source.dtype, source.labels.several_targets, settings
        )
        outcome = worst(source, status)
        if outcome == Status.DIVERGED:
            _diverged(be, problem, rate, history, settings)
    if outcome == Status.NOT_CONVERGED:
        warn(_shortfall(be, problem, epochs, tol), ConvergenceWarning)
    if type(source) is Source:
        *values, history = be.with_derivative((*values, history), _no_derivative, (), inputs)
    fields = dict(zip(("coef", "intercept", "loss"), values, strict=True))
    return record(
        source,
        settings.intercept,
        **fields,
        status=status,
        ridge=ridge,
        history=history,
        epochs=made,
    )


def _descend(
    source: Source,
    problem: Problem,
    rate: Any,
    tol: Any,
    epochs: int,
    settings: Settings,
    progress: bool,
) -> tuple[_State, Array]:
    be, shape = source.backend, (source.dtype, source.labels.several_targets)
    state = _first_state(be, problem, tol, settings)
    if not (be.readable(state.loss) and be.readable(rate)):
        whole_run: tuple[_State, Array] = _run(
            be, problem, state, rate, tol, float(epochs), epochs, shape, settings
        )
        return whole_run
    block = 8 if progress and not isinstance(problem.operator, OnFactor) else _BLOCK
    pieces, made = [], 0
    while not pieces or (made < epochs and be.any(state.running)):
        limit = float(min(block, epochs - made))
        state, piece = _run(be, problem, state, rate, tol, limit, block, shape, settings)
        pieces.append(piece)
        made = int(be.to_numpy(state.epochs).max())
        if progress:
            loss = (be.to_numpy(state.loss) / be.to_numpy(problem.frame.unit) ** 2).mean()
            print(
                f"\repoch {made:,} of at most {epochs:,}: J = {loss:<12.6g}",
                end="",
                file=sys.stderr,
                flush=True,
            )
    if progress:
        print(file=sys.stderr)
    return state, be.joined(pieces, made, len(source.shape) - 2)


@compiled
def _first_state(be: Backend, problem: Problem, tol: Any, settings: Settings) -> _State:
    xp, residual = be.xp, problem.residual
    loss = _loss(be, problem, residual)
    zero = be.full(
        (*loss.shape[:-2], problem.frame.gain.shape[-2] + 1, loss.shape[-1]), 0.0, loss.dtype
    )
    running = xp.isfinite(loss) & (problem.status == Status.OK.value)
    if settings.stops and isinstance(problem.operator, OnFactor):
        running = running & _far(be, problem, residual, _reach(be, problem, tol))
    no, count = be.full(loss.shape, False, xp.bool), xp.zeros_like(problem.status)
    one = xp.ones_like(loss)
    return _State(zero, residual, loss, zero, one, one * math.inf, running, no, count, None)


@compiled
def _run(
    be: Backend,
    problem: Problem,
    state: _State,
    rate: Any,
    tol: Any,
    limit: float,
    length: int,
    shape: tuple[Any, bool],
    settings: Settings,
) -> tuple[_State, Array]:
    """Up to ``limit`` epochs, and their history, padded with NaN to ``length``."""
    (dtype, several), (*stack, _, k) = shape, state.loss.shape
    ceiling = _BLOW_UP * _loss(be, problem, problem.residual)
    rate = rate if rate is None or isinstance(rate, float) else be.cast(rate, state.loss.dtype)
    epoch = functools.partial(
        _epoch, be, problem, rate, tol, _reach(be, problem, tol), ceiling, settings
    )
    state = state._replace(history=be.full((*stack, length, k), math.nan, state.loss.dtype))
    if length:
        state = be.loop(epoch, state, operator.attrgetter("running"), limit, cheap=True)
    history = be.cast(be.cast(state.history) / problem.frame.unit / problem.frame.unit, dtype)
    return state._replace(history=None), history if several else history[..., 0]


def _epoch(
    be: Backend,
    problem: Problem,
    rate: Any,
    tol: Any,
    reach: Array,
    ceiling: Array,
    settings: Settings,
    index: Any,
    state: _State,
) -> _State:
    """One update. The textbook's is the one with no momentum and a fixed step."""
    xp, small = be.xp, tiny(be, state.loss.dtype) / eps(be, state.loss.dtype)
    gradient = problem.operator.adjoint(be, state.residual)
    slope = be.squares(gradient)
    direction = -gradient
    if settings.automatic:
        direction = direction + slope / (state.slope + small) * state.direction
    image = problem.operator.forward(be, direction)
    curve, unstable = be.squares(image), state.unstable
    if settings.automatic:
        rate = -xp.sum(gradient * direction, axis=-2, keepdims=True) / (curve + small)
    else:  # exactly the steps that raise J
        unstable = unstable | (state.running & (rate * curve > 2.000001 * slope + small))
    step = rate * be.cast(state.running, slope.dtype)
    change, residual = state.change + step * direction, state.residual + step * image
    loss, flattest = _loss(be, problem, residual), state.flattest
    running = state.running & (loss <= ceiling)
    if settings.stops and isinstance(problem.operator, OnFactor):
        running = running & _far(be, problem, residual, reach)
    elif settings.stops:
        # The optimum lies within the gradient over the least curvature.
        curvature = curve / (be.squares(direction) + small)
        flattest = xp.minimum(flattest, curvature)
        size = problem.size + xp.sqrt(be.squares(change[..., 1:, :]))
        noise = eps(be, loss.dtype) ** 2 * loss * curvature + small
        running = running & (slope > (tol * size * flattest) ** 2) & (slope > noise)
    active = xp.any(state.running, axis=-1, keepdims=True)
    history = be.put(state.history, index, xp.where(active, state.loss, xp.nan)[..., 0, :])
    epochs = state.epochs + be.cast(active, state.epochs.dtype)
    return _State(
        change, residual, loss, direction, slope, flattest, running, unstable, epochs, history
    )


def _loss(be: Backend, problem: Problem, residual: Array) -> Array:
    return (be.squares(residual) + problem.rest) * 0.5


def _reach(be: Backend, problem: Problem, tol: Any) -> Array:
    """The squared distance from the optimum at which to stop."""
    return (tol * problem.size) ** 2 + eps(be) ** 2 * _loss(be, problem, problem.residual)


def _far(be: Backend, problem: Problem, residual: Array, reach: Array) -> Array:
    assert isinstance(problem.operator, OnFactor)
    distance = be.squares(problem.operator.inverse @ residual[..., 1:, :])
    return distance + residual[..., :1, :] ** 2 > reach


@compiled
def _result(
    be: Backend,
    problem: Problem,
    state: _State,
    start: tuple[Array, Array] | None,
    dtype: Any,
    several: bool,
    settings: Settings,
) -> tuple[Array, ...]:
    xp, (gain, mean, unit), change = be.xp, problem.frame, be.cast(state.change)
    coef = gain * change[..., 1:, :] / unit
    intercept = change[..., :1, :] / unit - mean @ coef
    if start is not None:
        coef, intercept = coef + start[0], intercept + start[1]
    status = problem.status
    endings = [(Status.DIVERGED, state.unstable), (Status.NOT_FINITE, ~xp.isfinite(state.loss))]
    if settings.stops:
        endings.append((Status.NOT_CONVERGED, state.running | problem.blurred))
    for ending, flags in endings:
        reached = xp.any(flags, axis=-1, keepdims=True) & (status == Status.OK.value)
        status = xp.where(reached, ending.value, status)
    loss = be.cast(state.loss) / unit / unit
    return *outward(be, coef, intercept, loss, status, dtype, several), state.epochs[..., 0, 0]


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
        start = (start.coef, start.intercept)
    pair = isinstance(start, tuple) and len(start) == 2 and not isinstance(start[0], int | float)
    coef, level = parameters(source, *(start if pair else (start, 0.0)), "start's ")
    return coef, level * float(intercept)


def _diverged(
    be: Backend, problem: Problem, rate: Any, history: Array, settings: Settings
) -> NoReturn:
    limit = 2 / steepest_curvature(be, problem)
    cure = (
        "leave it at None"
        if settings.standardize
        else "leave it at None or standardize the columns"
    )
    raise DivergenceError(
        f"gradient descent diverges at learning_rate={float(rate):g}: the largest stable rate "
        f"is {limit:.5g}. Lower it, or {cure}",
        limit,
        history,
    )


def _shortfall(be: Backend, problem: Problem, epochs: int, tol: Any) -> str:
    if be.any(problem.blurred):
        return "the columns are too ill-conditioned for gradient descent; use normal_equation"
    return (
        f"gradient descent did not come within tol={float(tol):g} of the optimum in {epochs:,} "
        "epochs; allow more, or leave learning_rate and standardize at their defaults"
    )


def _no_derivative(*_: Any) -> NoReturn:
    raise NotImplementedError("gradient_descent cannot be differentiated; normal_equation can")
