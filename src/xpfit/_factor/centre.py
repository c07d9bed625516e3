"""The means of the columns, and blocks of rows about them."""

import math
from typing import Any, NamedTuple

from xpfit._backends import Array, Backend, compiled
from xpfit._data.rows import Rows
from xpfit._floats.precision import tiny


class Centre(NamedTuple):
    """The total weight, and the means of [X y] as ``shift + offset``, which keeps extra digits."""

    weight: Array
    shift: Array
    offset: Array

    @property
    def mean(self) -> Array:
        return self.shift + self.offset

    def intercept(self, coef: Array) -> Array:
        """ȳ - x̄ θ: that of the plane with these slopes through the means."""
        mean, n = self.mean, coef.shape[-2]
        return mean[..., n:] - mean[..., :n] @ coef

    def level(self, coef: Array, intercept: Array | None = None) -> Array:
        """The intercept about the shift: of this model, or of the one through the means."""
        shift, offset, n = self.shift, self.offset, coef.shape[-2]
        if intercept is None:
            return offset[..., n:] - offset[..., :n] @ coef
        return intercept + shift[..., :n] @ coef - shift[..., n:]


def centre_of(be: Backend, values: Array, weights: Array) -> Centre:
    """That of columns in hand. The offset is what the rounding of a large mean has left."""
    weight = be.xp.sum(weights, axis=-2, keepdims=True)
    shares = weights / (weight + tiny(be))
    shift = be.detach(be.algebra.cross(shares, values))
    return Centre(weight, shift, be.algebra.cross(shares, values - shift))


def merge_centres(be: Backend, a: Centre, b: Centre) -> tuple[Centre, Array]:
    """The joint centre, and the one extra row that the gap between the two means amounts to.

    That row is √(wₐ w_b / (wₐ + w_b)) times the gap.
    """
    xp, weight = be.xp, a.weight + b.weight
    share_a, share_b = a.weight / (weight + tiny(be)), b.weight / (weight + tiny(be))
    gap = (b.shift - a.shift) + (b.offset - a.offset)
    b_heavier = b.weight > a.weight
    shift = xp.where(b_heavier, b.shift, a.shift)
    offset = xp.where(b_heavier, b.offset - gap * share_a, a.offset + gap * share_b)
    return Centre(weight, shift, offset), gap * xp.sqrt(a.weight * share_b)


class Shift(NamedTuple):
    """What is taken from each column before it is multiplied, if anything."""

    X: Array | None = None
    y: Array | None = None


class Shifted(NamedTuple):
    """A block's X and y less a shift, and a column of ones, all times the roots of the weights."""

    X: Array
    y: Array
    ones: Array


def shifted(block: Rows, shift: Shift, dtype: Any) -> Shifted:
    be, ones = block.backend, weighted_ones(block, dtype)
    scale = None if block.weights is None else ones
    X = be.algebra.shifted(block.X, shift.X, scale, dtype)
    y = be.algebra.shifted(block.y, shift.y, scale, dtype)
    return Shifted(X, y, ones)


def about(block: Rows, point: Array) -> Shifted:
    """In the widest float, about a value for each column of [X y]."""
    n = block.X.shape[-1]
    return shifted(block, Shift(point[..., :n], point[..., n:]), block.backend.widest)


def weighted_ones(block: Rows, dtype: Any) -> Array:
    be = block.backend
    if block.weights is None:
        return be.full((*block.y.shape[:-1], 1), 1.0, dtype)
    return be.cast(be.xp.sqrt(block.weights), dtype)


def sampled(rows: Rows, first: int = 0) -> Rows:
    """Up to some two hundred rows, evenly spread. An odd step misses the commonest period."""
    be, (*_, m, n) = rows.backend, rows.X.shape
    wanted = min(127, max(15, m // 16))
    every = m // wanted // 2 * 2 + 1
    sample = rows.each(lambda x: x[..., first::every, :])
    if rows.sparse:  # as zeros, since a shift would fill it in
        sample = sample._replace(X=be.full((sample.y.shape[0], n), 0.0))
    return sample.ready()


@compiled
def sample_mean(rows: Rows) -> Array:
    """That of [X y]. Unlike the medians, it lies in any plane that the rows keep to."""
    be, sample = rows.backend, sampled(rows)
    values = be.xp.concat([be.cast(sample.X), be.cast(sample.y)], axis=-1)
    return centre_of(be, values, weighted_ones(sample, be.widest) ** 2).mean


def medians(sample: Rows) -> Array:
    """Those of [X y], to shift by before multiplying.

    A median lies within a standard deviation of the mean, ignores outliers, and is a stored
    value, so whole numbers stay whole and a constant column becomes exactly zero.
    """
    be, xp = sample.backend, sample.backend.xp
    values = xp.concat([be.cast(sample.X), be.cast(sample.y)], axis=-1)
    if sample.weights is None:
        middle = values.shape[-2] // 2
        return xp.sort(values, axis=-2, stable=False)[..., middle : middle + 1, :]
    counts = sample.weights > 0
    ordered = xp.sort(xp.where(counts, values, math.inf), axis=-2, stable=False)
    places = xp.count_nonzero(counts, axis=-2, keepdims=True) // 2
    places = xp.broadcast_to(places, ordered[..., :1, :].shape)
    median = xp.take_along_axis(ordered, places, axis=-2)
    return xp.where(xp.isfinite(median), median, 0.0)
