"""Weighted means of the errors of predictions. A bad value makes each of them NaN."""

from typing import Any

from xpfit._backends import Array, Backend, compiled
from xpfit._core.factor import Factor
from xpfit._core.moments import Centre, merge_centres
from xpfit._core.objective import residuals
from xpfit._core.precision import tiny
from xpfit._data.rows import Rows, Source


def mean(be: Backend, values: Array, weights: Array) -> Array:
    xp = be.xp
    if weights is None:
        return xp.mean(values, axis=-2, keepdims=True)
    weights = xp.where(be.cast(weights) < 0, xp.nan, be.cast(weights))
    total = xp.sum(weights, axis=-2, keepdims=True)
    return xp.sum(weights * values, axis=-2, keepdims=True) / total


def squared(be: Backend, y: Array, predicted: Array, weights: Array) -> Array:
    return mean(be, (be.cast(y) - be.cast(predicted)) ** 2, weights)


def absolute(be: Backend, y: Array, predicted: Array, weights: Array) -> Array:
    return mean(be, be.xp.abs(be.cast(y) - be.cast(predicted)), weights)


def zero_one(be: Backend, y: Array, predicted: Array, weights: Array) -> Array:
    error = be.cast(y) - be.cast(predicted)
    return mean(be, be.cast(error != 0) + 0 * error, weights)


def r2(be: Backend, y: Array, predicted: Array, weights: Array) -> Array:
    shifted = be.cast(y) - mean(be, be.cast(y), weights)
    variance = squared(be, shifted, mean(be, shifted, weights), weights)
    return explained(be, squared(be, y, predicted, weights), variance)


def explained(be: Backend, error: Array, variance: Array) -> Array:
    """R², which for a constant target is 1 if it is met exactly and 0 otherwise."""
    xp, constant = be.xp, variance == 0
    unexplained = error / xp.where(constant, 1.0, variance)
    return 1 - xp.where(constant, be.cast(error > 0) + 0 * error, unexplained)


def r2_of_model(source: Source, coef: Array, intercept: Array) -> Array:
    """R² in one pass over the parts of a source, which need not be in one memory."""
    return _r2_of_sums(source.backend, source.reduce(_sums, _merge, coef, intercept))


@compiled
def _sums(rows: Rows, coef: Array, intercept: Array) -> tuple[Centre, Array, Array]:
    be, _, y, weights, _ = rows
    xp, y = be.xp, be.cast(y)
    weights = xp.ones_like(y[..., :1]) if weights is None else be.cast(weights)
    weights = xp.where(weights < 0, xp.nan, weights)
    weight = xp.sum(weights, axis=-2, keepdims=True)
    shift = be.cross(weights, y) / (weight + tiny(be))
    offset = be.cross(weights, y - shift) / (weight + tiny(be))
    errors = be.cross(weights, residuals(rows, coef, intercept) ** 2)
    return Centre(weight, shift, offset), be.cross(weights, (y - shift - offset) ** 2), errors


def _merge(be: Backend, a: Any, b: Any) -> tuple[Centre, Array, Array]:
    centre, row = merge_centres(be, a[0], b[0])
    return centre, a[1] + b[1] + row * row, a[2] + b[2]


@compiled
def _r2_of_sums(be: Backend, sums: tuple[Centre, Array, Array]) -> Array:
    centre, squares, errors = sums
    return explained(be, errors / centre.weight, squares / centre.weight)


def squares_of_factor(be: Backend, factor: Factor, coef: Array, intercept: Array) -> Array:
    """The weighted sum of squared residuals of the rows that a factor stands for."""
    (weight, shift, offset), n = factor.centre, coef.shape[-2]
    level = (intercept + shift[..., :n] @ coef - shift[..., n:]) + (
        offset[..., :n] @ coef - offset[..., n:]
    )
    return be.squares(factor.R @ coef - factor.qy) + factor.rest**2 + weight * level**2


@compiled
def of_factor(be: Backend, factor: Factor, coef: Array, intercept: Array) -> tuple[Array, Array]:
    """R² and the mean squared error on those rows."""
    squares = squares_of_factor(be, factor, coef, intercept)
    total = be.squares(factor.qy) + factor.rest**2
    return explained(be, squares, total), squares / factor.centre.weight
