"""J and its gradient, straight from their definitions."""

from typing import NamedTuple

from xpfit._backends import Array, Backend, Number, compiled
from xpfit._data.frame import assembled
from xpfit._data.rows import Rows, add
from xpfit._data.source import Source


class _Sums(NamedTuple):
    weight: Array
    squares: Array  # Σ w r²


class _Slopes(NamedTuple):
    sums: _Sums
    by_coef: Array  # Σ w xᵀr
    by_intercept: Array  # Σ w r


def loss(source: Source, coef: Array, intercept: Array, ridge: Number) -> Array:
    """J = (Σ w r² + ridge ‖θ‖²) / (2 Σ w)."""
    return _loss(source.backend, source.reduce(_sums, add, coef, intercept), coef, ridge)


def loss_and_gradient(
    source: Source, coef: Array, intercept: Array, ridge: Number
) -> tuple[Array, Array, Array]:
    """J, ∂J/∂θ = (Σ w xᵀr + ridge θ) / Σ w, and ∂J/∂intercept = Σ w r / Σ w."""
    return _gradient(source.backend, source.reduce(_slopes, add, coef, intercept), coef, ridge)


def residuals(rows: Rows, coef: Array, intercept: Array) -> Array:
    """r: predictions less y, in the widest float. The product itself is in X's dtype."""
    be, X = rows.backend, _floats(rows)
    return be.cast(X @ be.cast(coef, X.dtype)) + (be.cast(intercept) - be.cast(rows.y))


def _floats(rows: Rows) -> Array:
    be = rows.backend
    return be.cast(assembled(rows.X), be.floating(rows.X.dtype))


def _weighted(rows: Rows, r: Array) -> tuple[Array, _Sums]:
    """w r, and the sums."""
    be, xp = rows.backend, rows.backend.xp
    weighted, weight = r, be.full((1, 1), float(r.shape[-2]))
    if rows.weights is not None:
        weights = be.cast(rows.weights)
        # A negative weight is to show in the result, as a NaN in the data does.
        weighted = xp.where(weights < 0, xp.nan, weights) * r
        weight = xp.sum(weights, axis=-2, keepdims=True)
    return weighted, _Sums(weight, xp.sum(weighted * r, axis=-2, keepdims=True))


@compiled
def _sums(rows: Rows, coef: Array, intercept: Array) -> _Sums:
    return _weighted(rows, residuals(rows, coef, intercept))[1]


@compiled
def _slopes(rows: Rows, coef: Array, intercept: Array) -> _Slopes:
    be, X = rows.backend, _floats(rows)
    weighted, sums = _weighted(rows, residuals(rows._replace(X=X), coef, intercept))
    by_coef = be.algebra.cross(X, be.cast(weighted, X.dtype))
    return _Slopes(sums, by_coef, be.xp.sum(weighted, axis=-2, keepdims=True))


@compiled
def _loss(be: Backend, sums: _Sums, coef: Array, ridge: Number) -> Array:
    coef = be.cast(coef)
    penalty = be.xp.sum(ridge * coef * coef, axis=-2, keepdims=True)
    return (sums.squares + penalty) / (2 * sums.weight)


@compiled
def _gradient(
    be: Backend, slopes: _Slopes, coef: Array, ridge: Number
) -> tuple[Array, Array, Array]:
    weight = slopes.sums.weight
    by_coef = (slopes.by_coef + ridge * be.cast(coef)) / weight
    return _loss(be, slopes.sums, coef, ridge), by_coef, slopes.by_intercept / weight
