"""What to do when the sums of squares overflow, underflow or are not numbers."""

from dataclasses import replace

from xpfit._backends import Array, Backend, compiled
from xpfit._data.rows import Rows, Source, Units
from xpfit._errors import Status
from xpfit._factor.moments import Moments
from xpfit._floats.precision import tiny
from xpfit._floats.twofold import power_of_two


def out_of_range(be: Backend, found: Moments, dtype: object) -> Array:
    """For each column of [X y], whether its size leaves too little room to square it."""
    weight, shift, _ = found.centre
    size = found.gross + weight * shift * shift
    low, high = tiny(be, dtype) ** 0.5, tiny(be) ** -0.5
    return ~((size > low) & (size < high) & ((weight > low) & (weight < high)))


def rescue(source: Source, suspect: Array, ridge: Array) -> tuple[Source, Array, Array]:
    """Look at the rows again if any column is suspect.

    Returns the source in safe units, its status, and whether the units have changed.
    """
    be, n = source.backend, source.shape[-1]
    traced = not be.readable(suspect)
    if not traced and not be.any(suspect):
        return source, *_all_well(be, suspect)

    def survey(_: object) -> tuple[Array, Array, Units]:
        return _judge(be, source.reduce(_peaks_of_part, _larger), suspect, n, ridge)

    ones = be.full(suspect.shape, 1.0)
    same = Units(ones[..., :n], ones[..., n:], ones[..., :1])
    status, changed, units = be.branch(suspect, survey, (*_all_well(be, suspect), same))
    if traced or be.any(changed):
        source = replace(source, rows=source.rows._replace(units=units))
    return source, status, changed


@compiled
def _all_well(be: Backend, like: Array) -> tuple[Array, Array]:
    shape = (*like.shape[:-1], 1)
    return be.full(shape, Status.OK.value, be.xp.int32), be.full(shape, False, be.xp.bool)


@compiled
def _peaks_of_part(rows: Rows) -> tuple[Array]:
    peaks: tuple[Array] = rows.fold(_peaks, _larger, sparse=True)
    return peaks


def _peaks(block: Rows) -> tuple[Array]:
    """The largest magnitudes in [X y], then the largest weight, then the most negative one."""
    be, X, y, weights, _ = block
    X, y = be.cast(X), be.cast(y)
    if weights is None:
        weights = be.full((*y.shape[:-2], 1, 1), 1.0)
    else:
        present = be.cast(weights != 0)  # a product, unlike a selection, keeps a NaN
        X, y = X * present, y * present
    negative = be.xp.where(weights < 0, weights, 0.0)
    return (be.xp.concat([be.peaks(x) for x in (X, y, weights, negative)], axis=-1),)


def _larger(be: Backend, a: tuple[Array], b: tuple[Array]) -> tuple[Array]:
    return (be.xp.maximum(a[0], b[0]),)


@compiled
def _judge(
    be: Backend, found: tuple[Array], suspect: Array, n: int, ridge: Array
) -> tuple[Array, Array, Units]:
    xp, (peaks,) = be.xp, found
    columns, heaviest, negative = peaks[..., :-2], peaks[..., -2:-1], peaks[..., -1:]
    status = _all_well(be, suspect)[0]
    status = xp.where((heaviest == 0) | (negative > 0), Status.BAD_WEIGHTS.value, status)
    finite = xp.all(xp.isfinite(peaks), axis=-1, keepdims=True)
    status = xp.where(finite, status, Status.NOT_FINITE.value)
    # A column of zeros is suspect, because underflow looks the same, but it needs no cure.
    changed = xp.any(suspect & (columns > 0), axis=-1, keepdims=True) & (status == Status.OK.value)
    units = safe_units(be, columns, heaviest, n, ridge)
    return status, changed, Units(*(xp.where(changed, unit, 1.0) for unit in units))


def safe_units(be: Backend, peaks: Array, weight: Array, n: int, ridge: Array) -> Units:
    """Units in which the peaks of [X y], the weight and the ridge are all at most about one."""
    xp = be.xp
    peaks = xp.where(peaks > 0, peaks, 1.0)
    x_peaks = xp.maximum(peaks[..., :n], ridge**0.5 / xp.sqrt(weight))
    return Units(*(1 / power_of_two(be, x) for x in (x_peaks, peaks[..., n:], weight)))


def penalty(units: Units | None, ridge: Array) -> Array:
    """The ridge on each coefficient, in the given units."""
    return ridge if units is None else (ridge * units.X * units.weights) * units.X
