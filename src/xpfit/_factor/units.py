"""Safe units, for columns whose sums of squares overflow or underflow.

They are powers of two, so they change no digit. None stands for the caller's own units.
"""

from typing import Any, NamedTuple

from xpfit._backends import Array, Backend, Number, compiled
from xpfit._data.rows import Rows, Units
from xpfit._data.source import Source
from xpfit._errors import Status
from xpfit._factor.centre import Centre
from xpfit._factor.factor import Factor
from xpfit._factor.moments import Moments, moments
from xpfit._floats.precision import tiny
from xpfit._floats.twofold import power_of_two

# Choosing them


class Survey(NamedTuple):
    """What a look at the sizes of the values has shown."""

    units: Units | None
    status: Array
    rescaled: Array  # whether the units are other than the caller's


class _Peaks(NamedTuple):
    columns: Array  # the largest magnitude in each of [X y]
    heaviest: Array
    most_negative: Array  # among the weights, as a magnitude


def out_of_range(be: Backend, found: Moments, dtype: Any) -> Array:
    """For each column of [X y], whether its size leaves too little room to square it."""
    weight, shift = found.centre.weight, found.centre.shift
    size = found.gross + weight * shift * shift
    low, high = tiny(be, dtype) ** 0.5, tiny(be) ** -0.5
    return ~((be.xp.minimum(size, weight) > low) & (be.xp.maximum(size, weight) < high))


def survey(source: Source, suspect: Array, ridge: Number) -> Survey:
    """Look at the rows again if any column is suspect."""
    be, n = source.backend, source.shape[-1]
    if be.surely_none(suspect):
        return _all_well(be, suspect)

    def by_peaks(_: Survey) -> Survey:
        return _judged(be, source.reduce(_peaks_of_part, _larger), suspect, n, ridge)

    spelt_out = _all_well(be, suspect)._replace(units=ones(be, suspect, n))
    found = be.branch(suspect, by_peaks, spelt_out)
    return found._replace(units=None) if be.surely_none(found.rescaled) else found


def safe_moments(source: Source, ridge: Number, intercept: bool) -> tuple[Moments, Survey]:
    """The columns' moments, in units in which they can be squared."""
    be, found = source.backend, moments(source, intercept)
    seen = survey(source, out_of_range(be, found, be.widest), ridge)
    safe = source.in_units(seen.units)
    return be.branch(seen.rescaled, lambda _: moments(safe, intercept), found), seen


@compiled
def of_factor(be: Backend, factor: Factor, ridge: Number) -> Units:
    """Safe units for rows of which only the factor is left."""
    xp, weight, n = be.xp, factor.centre.weight, factor.R.shape[-1]
    spread = xp.concat([be.peaks(factor.R), be.peaks(factor.qy) + factor.rest], axis=-1)
    peaks = spread / xp.sqrt(weight) + xp.abs(factor.centre.mean)
    if weight.ndim > 2:  # these are folds of the same rows, and share their units
        peaks, weight = xp.max(peaks, axis=0), xp.max(weight, axis=0)
    return _safe(be, peaks, weight, n, ridge)


def _safe(be: Backend, peaks: Array, weight: Array, n: int, ridge: Number) -> Units:
    """Units in which the peaks of [X y], the weight and the ridge are all at most about one."""
    xp = be.xp
    peaks = xp.where(peaks > 0, peaks, 1.0)
    x_peaks = xp.maximum(peaks[..., :n], ridge**0.5 / xp.sqrt(weight))
    return Units(*(1 / power_of_two(be, x) for x in (x_peaks, peaks[..., n:], weight)))


@compiled
def _all_well(be: Backend, suspect: Array) -> Survey:
    shape = (*suspect.shape[:-1], 1)
    status = be.full(shape, Status.OK.value, be.xp.int32)
    return Survey(None, status, be.full(shape, False, be.xp.bool))


@compiled
def _peaks_of_part(rows: Rows) -> _Peaks:
    return rows.fold(_peaks_of_block, _larger, dense=False)


def _peaks_of_block(block: Rows) -> _Peaks:
    be, weights = block.backend, block.weights
    X, y = be.cast(block.X), be.cast(block.y)
    if weights is None:
        weights = be.full((*y.shape[:-2], 1, 1), 1.0)
    else:
        present = be.cast(weights != 0)  # a product, unlike a selection, keeps a NaN
        X, y = X * present, y * present
    columns = be.xp.concat([be.peaks(X), be.peaks(y)], axis=-1)
    return _Peaks(columns, be.peaks(weights), be.peaks(be.xp.where(weights < 0, weights, 0.0)))


def _larger(be: Backend, a: _Peaks, b: _Peaks) -> _Peaks:
    return _Peaks(*map(be.xp.maximum, a, b))


@compiled
def _judged(be: Backend, peaks: _Peaks, suspect: Array, n: int, ridge: Number) -> Survey:
    xp, status = be.xp, _all_well(be, suspect).status
    bad_weights = (peaks.heaviest == 0) | (peaks.most_negative > 0)
    finite = xp.all(xp.isfinite(xp.concat(peaks, axis=-1)), axis=-1, keepdims=True)
    status = xp.where(bad_weights, Status.BAD_WEIGHTS.value, status)
    status = xp.where(finite, status, Status.NOT_FINITE.value)
    # A column of zeros is suspect, because underflow looks the same, but it needs no cure.
    curable = xp.any(suspect & (peaks.columns > 0), axis=-1, keepdims=True)
    rescaled = curable & (status == Status.OK.value)
    units = _safe(be, peaks.columns, peaks.heaviest, n, ridge)
    return Survey(Units(*(xp.where(rescaled, unit, 1.0) for unit in units)), status, rescaled)


# Converting


@compiled
def ones(be: Backend, like: Array, n: int) -> Units:
    """The caller's own units spelt out, given an array with a value for each of [X y]."""
    one = be.full(like.shape, 1.0)
    return Units(one[..., :n], one[..., n:], one[..., :1])


def penalty(units: Units | None, ridge: Number) -> Number:
    """The ridge on each coefficient, in these units."""
    return ridge if units is None else (ridge * units.X * units.weights) * units.X


def scaled_coef(units: Units | None, coef: Array) -> Array:
    return coef if units is None else coef / units.X.mT * units.y


def unscaled_coef(units: Units | None, coef: Array) -> Array:
    return coef if units is None else coef * units.X.mT / units.y


def unscaled_y(units: Units | None, y: Array) -> Array:
    """For an intercept too."""
    return y if units is None else y / units.y


def unscaled_loss(units: Units | None, loss: Array) -> Array:
    """For any mean of squares of y. The unit's own square might be out of range."""
    return loss if units is None else loss / units.y / units.y


def unscaled_columns(be: Backend, units: Units | None, values: Array) -> Array:
    """A value, such as the mean, for each column of [X y]."""
    return values if units is None else values / be.xp.concat([units.X, units.y], axis=-1)


def unscaled_inverse(be: Backend, units: Units | None, inverse: Array) -> Array:
    return inverse if units is None else inverse * units.X.mT * be.xp.sqrt(units.weights)


@compiled
def scaled_factor(be: Backend, units: Units, factor: Factor) -> Factor:
    (weight, shift, offset), R, qy, rest = factor
    both, root = be.xp.concat([units.X, units.y], axis=-1), be.xp.sqrt(units.weights)
    centre = Centre(weight * units.weights, shift * both, offset * both)
    return Factor(centre, R * units.X * root, qy * units.y * root, rest * units.y * root)


def unscaled_factor(be: Backend, units: Units | None, factor: Factor) -> Factor:
    if units is None:
        return factor
    return scaled_factor(be, Units(*(1 / unit for unit in units)), factor)
