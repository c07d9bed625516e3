"""J and its gradient, straight from their definitions."""

from xpfit._backends import Array, Backend, compiled
from xpfit._data.frame import assembled
from xpfit._data.rows import Rows, add
from xpfit._data.source import Source


def objective(
    source: Source, coef: Array, intercept: Array, ridge: Array, gradient: bool
) -> tuple[Array, ...]:
    """J, and if asked its derivatives by the coefficients and by the intercept."""
    sums = source.reduce(_sums, add, coef, intercept, gradient)
    return _averages(source.backend, sums, coef, ridge)


def residuals(rows: Rows, coef: Array, intercept: Array) -> Array:
    """Predictions less y, in the widest float. The product itself is in X's dtype."""
    be, X = rows.backend, _floats(rows)
    return be.cast(X @ be.cast(coef, X.dtype)) + (be.cast(intercept) - be.cast(rows.y))


def _floats(rows: Rows) -> Array:
    be = rows.backend
    return be.cast(assembled(rows.X), be.floating(rows.X.dtype))


@compiled
def _sums(rows: Rows, coef: Array, intercept: Array, gradient: bool) -> tuple[Array, ...]:
    be, xp, weights = rows.backend, rows.backend.xp, rows.weights
    X = _floats(rows)
    r = residuals(rows._replace(X=X), coef, intercept)
    t, weight = r, be.full((1, 1), float(r.shape[-2]))
    if weights is not None:
        weights = be.cast(weights)
        # A negative weight is to show in the result, as a NaN in the data does.
        t = xp.where(weights < 0, xp.nan, weights) * r
        weight = xp.sum(weights, axis=-2, keepdims=True)
    squares = xp.sum(t * r, axis=-2, keepdims=True)
    if not gradient:
        return weight, squares
    return weight, squares, be.cross(X, be.cast(t, X.dtype)), xp.sum(t, axis=-2, keepdims=True)


@compiled
def _averages(be: Backend, sums: tuple[Array, ...], coef: Array, ridge: Array) -> tuple[Array, ...]:
    (weight, squares, *slopes), coef = sums, be.cast(coef)
    loss = (squares + be.xp.sum(ridge * coef * coef, axis=-2, keepdims=True)) / (2 * weight)
    return (loss, (slopes[0] + ridge * coef) / weight, slopes[1] / weight) if slopes else (loss,)
