"""The direct solver."""

import math
from dataclasses import replace
from typing import Any

from xpfit._backends import Array, Backend, compiled
from xpfit._data.prepare import (
    check_memory,
    check_room,
    detached,
    gathered_if_wide,
    memory_needed,
    number,
)
from xpfit._data.rows import Rows, Source
from xpfit._errors import RankWarning, Status, warn
from xpfit._factor.factor import Factor
from xpfit._model.fit import Fit, outward, record, with_ridge_status, worst
from xpfit._solvers.answer import Answer, by_columns
from xpfit._solvers.dependence import dependence
from xpfit._solvers.derivative import differentiable
from xpfit._solvers.dual import by_rows
from xpfit._solvers.inputs import source_of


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
    return fit_and_factor(source_of(X, y, weights, device), ridge, bool(intercept))[0]


def fit_and_factor(
    source: Source, ridge: Any, intercept: bool, reusable: bool = False
) -> tuple[Fit, Factor | None]:
    """The fit, and for a single tall problem the factor that it came from, ridge included."""
    be, ridge = source.backend, number(ridge, "ridge", source)
    with be.scope():
        answer = solve(detached(source), be.detach(ridge), intercept, reusable)
        if be.autodiff_name:
            answer = differentiable(source, answer, ridge, intercept)
        return as_fit(source, answer, ridge, intercept), answer.factor


def solve(source: Source, ridge: Any, intercept: bool, reusable: bool = False) -> Answer:
    if len(source.shape) > 2 and (size := source.stack_size()) < source.shape[0]:
        return _in_pieces(source, size, ridge, intercept)
    source = gathered_if_wide(source)
    check_memory(source)
    if source.wide:
        return by_rows(source, ridge, intercept)
    return by_columns(source, ridge, intercept, reusable)


def _in_pieces(source: Source, size: int, ridge: Any, intercept: bool) -> Answer:
    """A few problems at a time stay in cache, and a hard one slows only its neighbours."""
    be, (count, *_, m, n) = source.backend, source.shape
    # Each problem leaves its root, in a piece and then in the whole, unless it is wide.
    left = 2 * 8 * math.prod(source.shape[:-2]) * n * (n if m >= n else 1)
    check_room(source, left + memory_needed(source) // count * size, "solving these problems")

    def solve_some(start: int) -> Answer:
        some = slice(start, min(start + size, count))
        X, y, weights = (None if x is None else x[some, ...] for x in source.rows[1:4])
        piece = replace(source, rows=Rows(be, X, y, weights))
        return solve(piece, ridge, intercept)._replace(factor=None)

    answers = be.each(solve_some, range(0, count, size), min(m, n))
    return Answer(*(None if x[0] is None else be.xp.concat(x) for x in zip(*answers, strict=True)))


def as_fit(source: Source, answer: Answer, ridge: Any, intercept: bool) -> Fit:
    """Raise or warn as the answer's status asks, and give it the caller's shapes."""
    be, several = source.backend, source.labels.several_targets
    if not be.readable(be.detach(ridge)):
        answer = answer._replace(status=with_ridge_status(be, answer.status, ridge))
    fields = _fields(be, answer, source.dtype, several)
    if worst(source, fields["status"]) == Status.RANK_DEFICIENT:
        warn(_deficiency(source, answer, intercept), RankWarning)
    return record(source, intercept, ridge=ridge, **fields)


@compiled
def _fields(be: Backend, answer: Answer, dtype: Any, several: bool) -> dict[str, Array]:
    xp = be.xp
    deficient = (answer.rank < answer.coef.shape[-2]) & (answer.status == Status.OK.value)
    status = xp.where(deficient, Status.RANK_DEFICIENT.value, answer.status)
    return outward(be, (*answer[:3], status), dtype, several) | {
        "rank": be.cast(answer.rank, xp.int32)[..., 0, 0],
        "condition": be.scalar(be.cast(answer.condition, dtype)[..., 0, 0]),
    }


def _deficiency(source: Source, answer: Answer, intercept: bool) -> str:
    n, ranks = source.shape[-1], source.backend.to_numpy(answer.rank).reshape(-1)
    cause = dependence(source, answer.dependent & (answer.rank < n), intercept)
    return f"X has rank {ranks[ranks < n][0]:.0f} of {n}: {cause}. The fit is the one of least norm"
