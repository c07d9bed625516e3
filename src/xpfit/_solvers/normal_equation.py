"""The direct solver."""

from dataclasses import replace
from typing import Any

import numpy as np

from xpfit._backends import Array, Backend, compiled
from xpfit._core.answer import Answer, by_columns
from xpfit._core.derivative import differentiable
from xpfit._core.factor import Factor
from xpfit._core.wide import by_rows
from xpfit._data.prepare import check_memory, detached, number
from xpfit._data.rows import Rows, Source
from xpfit._errors import RankWarning, Status, listed, warn
from xpfit._solvers.fit import Fit, outward, record, with_ridge_status, worst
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


def fit_and_factor(source: Source, ridge: Any, intercept: bool) -> tuple[Fit, Factor | None]:
    """The fit, and for a single tall problem the factor that it came from, ridge included."""
    be, ridge = source.backend, number(ridge, "ridge", source)
    check_memory(source)
    with be.scope():
        answer = _solve(detached(source), be.detach(ridge), intercept)
        if be.autodiff_name:
            answer = differentiable(source, answer, ridge, intercept)
        return as_fit(source, answer, ridge, intercept), answer.factor


def _solve(source: Source, ridge: Any, intercept: bool) -> Answer:
    be, (*stack, m, n) = source.backend, source.shape
    if not stack or type(source) is not Source or (size := be.stack_size(source.shape)) >= stack[0]:
        return (by_rows if source.wide else by_columns)(source, ridge, intercept)

    # A few problems at a time stay in cache, and a hard one slows only its neighbours.
    def solve_some(start: int) -> Answer:
        some = slice(start, min(start + size, stack[0]))
        X, y, weights = (None if x is None else x[some, ...] for x in source.rows[1:4])
        return _solve(replace(source, rows=Rows(be, X, y, weights)), ridge, intercept)._replace(
            factor=None
        )

    answers = be.each(solve_some, range(0, stack[0], size), min(m, n))
    return Answer(*(None if x[0] is None else be.xp.concat(x) for x in zip(*answers, strict=True)))


def as_fit(source: Source, answer: Answer, ridge: Any, intercept: bool) -> Fit:
    """Raise or warn as the answer's status asks, and give it the caller's shapes."""
    be, several = source.backend, source.labels.several_targets
    if not be.readable(be.detach(ridge)):
        answer = answer._replace(status=with_ridge_status(be, answer.status, ridge))
    fields = _fields(be, answer, source.dtype, several)
    if worst(source, fields["status"]) == Status.RANK_DEFICIENT:
        warn(_dependence(source, answer, intercept), RankWarning)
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


def _dependence(source: Source, answer: Answer, intercept: bool) -> str:
    be, n, names = source.backend, source.shape[-1], source.labels.columns
    ranks = be.to_numpy(answer.rank).reshape(-1)
    problems = np.flatnonzero(ranks < n)
    columns = np.flatnonzero(be.to_numpy(answer.dependent).reshape(-1, n)[problems[0]]).tolist()
    if source.wide:
        cause = "there are fewer rows than columns"
    else:
        named = listed([names[j] for j in columns] if names else columns)
        alone = "is constant" if intercept else "is zero"
        cause = f"column {named} {alone}" if len(columns) == 1 else f"columns {named} are dependent"
    if len(source.shape) > 2:
        cause += f" in problem {problems[0]} ({len(problems)} of {len(ranks)} are deficient)"
    return f"X has rank {ranks[problems[0]]:.0f} of {n}: {cause}. The fit is the one of least norm"
