"""Weighted means of the errors of predictions. A bad value makes each of them NaN."""

from typing import NamedTuple

from xpfit._backends import Array, Backend, Number, compiled
from xpfit._data.rows import Rows
from xpfit._data.source import Source
from xpfit._factor.centre import Centre, centre_of, merge_centres
from xpfit._factor.factor import Factor
from xpfit._floats.precision import eps, tiny
from xpfit._floats.twofold import power_of_two
from xpfit._model.objective import residuals


def mean(be: Backend, values: Array, weights: Array | None) -> Array:
    xp = be.xp
    if weights is None:
        return xp.mean(values, axis=-2, keepdims=True)
    weights = xp.where(be.cast(weights) < 0, xp.nan, be.cast(weights))
    total = xp.sum(weights, axis=-2, keepdims=True)
    return xp.sum(weights * values, axis=-2, keepdims=True) / total


def squared(be: Backend, y: Array, predicted: Array, weights: Array | None) -> Array:
    return mean(be, (be.cast(y) - be.cast(predicted)) ** 2, weights)


def absolute(be: Backend, y: Array, predicted: Array, weights: Array | None) -> Array:
    return mean(be, be.xp.abs(be.cast(y) - be.cast(predicted)), weights)


def zero_one(be: Backend, y: Array, predicted: Array, weights: Array | None) -> Array:
    error = be.cast(y) - be.cast(predicted)
    return mean(be, be.cast(error != 0) + 0 * error, weights)


def rmse(be: Backend, y: Array, predicted: Array, weights: Array | None) -> Array:
    xp, error = be.xp, be.cast(y) - be.cast(predicted)
    unit = _unit(be, _peaks(be, error, weights))
    square = mean(be, _scaled(be, error, unit, weights) ** 2, weights)
    exact = square == 0  # where the root has no derivative, and would spoil other targets'
    return xp.where(exact, 0.0, xp.sqrt(xp.where(exact, 1.0, square))) / unit


def r2(be: Backend, y: Array, predicted: Array, weights: Array | None) -> Array:
    unit = _unit(be, _peaks(be, be.cast(y), weights))
    y, predicted = (_scaled(be, be.cast(x), unit, weights) for x in (y, predicted))
    return _r2_of_sums(be, _summed(be, y, y - predicted, weights))


def _peaks(be: Backend, values: Array, weights: Array | None) -> Array:
    """Over the rows that count."""
    return be.peaks(be.detach(values if weights is None else values * be.cast(weights != 0)))


def _scaled(be: Backend, values: Array, unit: Array, weights: Array | None) -> Array:
    """A row of weight zero may hold anything finite. Unless huge, it stays for its derivative."""
    if weights is None:
        return values * unit
    kept = (weights != 0) | (be.xp.abs(values) < tiny(be) ** -0.25 / unit)
    return values * be.cast(kept) * unit  # a product, unlike a selection, keeps a NaN


def _unit(be: Backend, size: Array) -> Array:
    """A power of two that makes values of this size safe to square."""
    return 1 / power_of_two(be, be.detach(be.xp.where(size > 0, size, 1.0)))


def _unless_constant(be: Backend, variance: Array, level: Array) -> Array:
    """Centring a constant in two steps leaves some eps² of it."""
    return be.xp.where(variance <= eps(be) ** 3 * level**2, 0.0, variance)


def explained(be: Backend, error: Array, variance: Array) -> Array:
    """R² = 1 - error / variance. For a constant target it is 1 if met exactly, and else 0."""
    xp, constant = be.xp, variance == 0
    unexplained = error / xp.where(constant, 1.0, variance)
    return 1 - xp.where(constant, be.cast(error > 0) + 0 * error, unexplained)


def r2_of_model(source: Source, coef: Array, intercept: Array) -> Array:
    """R² in one pass over the parts of a source, or in two if y is too small or large to square."""
    be = source.backend

    def in_units(unit: Array) -> _Sums:
        return source.reduce(_of_part, _merge, coef, intercept, unit)

    sums, safe = in_units(be.full((1, 1), 1.0)), tiny(be) ** 0.25
    out_of_range = (sums.peak > 0) & ((sums.peak < safe) | (sums.peak > 1 / safe))
    return _r2_of_sums(be, be.branch(out_of_range, lambda _: in_units(_unit(be, sums.peak)), sums))


class _Sums(NamedTuple):
    centre: Centre
    squares: Array  # of y about its mean
    errors: Array  # their squares
    peak: Array  # of y


@compiled
def _of_part(rows: Rows, coef: Array, intercept: Array, unit: Array) -> _Sums:
    be, weights = rows.backend, rows.weights
    y = _scaled(be, be.cast(rows.y), unit, weights)
    return _summed(be, y, _scaled(be, residuals(rows, coef, intercept), unit, weights), weights)


def _summed(be: Backend, y: Array, errors: Array, weights: Array | None) -> _Sums:
    xp, peak = be.xp, _peaks(be, y, weights)
    w = xp.ones_like(y[..., :1]) if weights is None else be.cast(weights)
    w = xp.where(w < 0, xp.nan, w)
    centre = centre_of(be, y, w)
    squares = be.algebra.cross(w, (y - centre.shift - centre.offset) ** 2)
    return _Sums(centre, squares, be.algebra.cross(w, errors**2), peak)


def _merge(be: Backend, a: _Sums, b: _Sums) -> _Sums:
    centre, row = merge_centres(be, a.centre, b.centre)
    squares = a.squares + b.squares + row * row
    return _Sums(centre, squares, a.errors + b.errors, be.xp.maximum(a.peak, b.peak))


@compiled
def _r2_of_sums(be: Backend, sums: _Sums) -> Array:
    weight, level = sums.centre.weight, sums.centre.shift
    variance = _unless_constant(be, sums.squares / weight, level)
    return explained(be, sums.errors / weight, variance)


def squares_of_factor(
    be: Backend, factor: Factor, coef: Array, intercept: Array, unit: Number = 1.0
) -> Array:
    """The weighted sum of squared residuals, each times ``unit``, of the rows of a factor."""
    centre = factor.centre
    mean_residual = centre.level(coef, intercept) - centre.level(coef)
    misfit = be.squares((factor.R @ coef - factor.qy) * unit)
    return misfit + (factor.rest * unit) ** 2 + centre.weight * (mean_residual * unit) ** 2


@compiled
def of_factor(be: Backend, factor: Factor, coef: Array, intercept: Array) -> tuple[Array, Array]:
    """R² and the mean squared error on those rows."""
    level = be.xp.abs(factor.centre.shift[..., coef.shape[-2] :])
    unit = _unit(be, be.peaks(factor.qy) + factor.rest + level)
    per_weight = unit / be.xp.sqrt(factor.centre.weight)
    error = squares_of_factor(be, factor, coef, intercept, per_weight)
    variance = be.squares(factor.qy * per_weight) + (factor.rest * per_weight) ** 2
    return explained(be, error, variance), error / unit / unit
