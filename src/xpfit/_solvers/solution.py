"""What every solver finds, and how that becomes the caller's `Fit`."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xpfit._backends import Array, Backend, Number, compiled
from xpfit._data.flaws import refuse
from xpfit._data.source import Data
from xpfit._errors import Status
from xpfit._factor.factor import Factor
from xpfit._model.fit import Fit, per_target, register
from xpfit._model.guards import without_derivative


class Solution(NamedTuple):
    """In the caller's units, but still in the widest float and with two matrix axes."""

    coef: Array
    intercept: Array
    loss: Array  # J
    status: Array

    # What only some solvers know
    epochs: Array | None = None
    rank: Array | None = None
    condition: Array | None = None
    dependent: Array | None = None  # whether each column takes part in a dependence
    inverse: Array | None = None  # as in a System. For wide data it would be as large as X
    factor: Factor | None = None  # if more rows are to join it

    def bare(self) -> "Solution":
        """Without its n×n matrices."""
        return self._replace(inverse=None, factor=None)

    def without_derivative(self, data: Data, *more: Any) -> "Solution":
        results = (self.coef, self.intercept, self.loss)
        coef, intercept, loss = without_derivative(data, results, *more)
        return self._replace(coef=coef, intercept=intercept, loss=loss)


def joined(join: Callable[[Sequence[Array]], Array], solutions: Sequence[Solution]) -> Solution:
    """Several as one stack, field by field."""
    fields: list[Any] = [None if x[0] is None else join(x) for x in zip(*solutions, strict=True)]
    return Solution(*fields)


def finish(data: Data, solution: Solution, ridge: Any, intercept: bool, **more: Any) -> Fit:
    """The fit, with any ``more`` fields. Bad input raises, unless the status is traced."""
    be = data.backend
    if not be.readable(be.detach(ridge)):
        solution = solution._replace(status=with_ridge_status(be, solution.status, ridge))
    shown = _outward(be, solution, data.dtype, data.labels.several_targets)
    ending = worst(be, shown.status)
    if ending is not None and ending > Status.DIVERGED:
        refuse(data)
    plain = ending is not None and not shown.status.ndim  # a single fit has Python's own numbers
    register(be)
    return Fit(
        coef=shown.coef,
        intercept=shown.intercept,
        loss=shown.loss,
        status=ending if plain else shown.status,
        ridge=ridge,
        rank=int(shown.rank) if plain and shown.rank is not None else shown.rank,
        condition=shown.condition,
        epochs=int(shown.epochs) if plain and shown.epochs is not None else shown.epochs,
        labels=data.labels,
        has_intercept=intercept,
        graph_dropped=data.graph_dropped,
        **more,
    )


def worst(be: Backend, status: Array | Status) -> Status | None:
    """Of a stack's problems, or None if they are traced."""
    if isinstance(status, Status):
        return status
    if not be.readable(status):
        return None
    return Status(int(be.xp.max(status) if status.ndim else status))


@compiled
def with_ridge_status(be: Backend, status: Array, ridge: Number) -> Array:
    """A traced ridge could not be checked beforehand."""
    ridges = be.xp.zeros_like(be.cast(status)) + ridge
    return be.xp.where((ridges >= 0) & (ridges < math.inf), status, Status.BAD_RIDGE.value)


@compiled
def _outward(be: Backend, solution: Solution, dtype: Any, several: bool) -> Solution:
    """In the caller's shapes and dtype, with NaN for a failure that cannot be raised."""
    xp, rank, condition, epochs = be.xp, solution.rank, solution.condition, solution.epochs
    coef, intercept = be.cast(solution.coef, dtype), be.cast(solution.intercept, dtype)
    loss, status = solution.loss, _status(be, solution.status, rank, coef, intercept)
    if not be.readable(status):
        poison = xp.where(status >= Status.DIVERGED.value, xp.nan, xp.ones_like(intercept))
        coef, intercept, loss = coef * poison, intercept * poison, loss * poison
    return Solution(
        coef=coef if several else coef[..., 0],
        intercept=per_target(be, intercept, dtype, several),
        loss=per_target(be, loss, dtype, several),
        status=status[..., 0, 0],
        epochs=None if epochs is None else epochs[..., 0, 0],
        rank=None if rank is None else be.cast(rank, xp.int32)[..., 0, 0],
        condition=None if condition is None else per_target(be, condition, dtype, False),
    )


def _status(be: Backend, status: Array, rank: Array | None, coef: Array, intercept: Array) -> Array:
    """With what the results themselves show."""
    xp = be.xp
    if rank is not None:  # RANK_DEFICIENT is 1, the least grave status after OK
        status = xp.maximum(status, be.cast(rank < coef.shape[-2], status.dtype))
    finite = xp.all(xp.isfinite(coef) & xp.isfinite(intercept), axis=(-2, -1), keepdims=True)
    return xp.where(finite | (status >= Status.DIVERGED.value), status, Status.NOT_FINITE.value)
