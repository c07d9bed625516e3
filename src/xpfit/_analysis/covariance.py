"""The covariance of the whitened coefficients, for each target."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from xpfit._analysis.design import Design
from xpfit._backends import Array, Backend, compiled
from xpfit._data.rows import Rows, add
from xpfit._data.source import Source
from xpfit._factor.factor import padded
from xpfit._factor.householder import merge_triangles
from xpfit._floats.precision import eps

# The power of 1 - leverage by which each robust covariance divides the squared residuals.
POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}
_CELLS = 1 << 18  # of the robust matrices that are held at one time


class Classic(NamedTuple):
    """A multiple of the identity."""

    variance: Array  # (1, k)

    def spread(self, be: Backend, D: Array) -> Array:
        """The variance of each row of ``D`` times the whitened coefficients."""
        return be.squares(D.mT).mT * self.variance

    def wald(self, be: Backend, loads: Array) -> Array:
        """The statistic for all the slopes, whose whitened values ``loads`` are, being zero."""
        return be.squares(loads) / self.variance


@dataclass(frozen=True)
class Robust:
    """Σ dᵀd r² over the whitened rows d, as a factor for each target, a few at a time."""

    source: Source
    design: Design
    point: tuple[Array, Array]  # the coefficients and the intercept
    power: int
    scale: float

    def spread(self, be: Backend, D: Array) -> Array:
        each = (_spread(be, D, factors) for _, factors in self._groups())
        return be.xp.concat(list(each), axis=-1)

    def wald(self, be: Backend, loads: Array) -> Array:
        inverse = self.design.inverse
        each = (_wald(be, inverse, loads[:, some], factors) for some, factors in self._groups())
        return be.xp.concat(list(each), axis=-1)

    def _groups(self) -> Iterator[tuple[slice, Array]]:
        k = self.point[0].shape[-1]
        for start in range(0, k, self._size):
            some = slice(start, min(start + self._size, k))
            yield some, self._factors(some.start, some.stop) if start else self._first

    @property
    def _size(self) -> int:
        return max(_CELLS // (self.design.inverse.shape[-1] + 1) ** 2, 1)

    @functools.cached_property
    def _first(self) -> Array:
        """As a rule, these are all."""
        return self._factors(0, min(self._size, self.point[0].shape[-1]))

    def _factors(self, start: int, stop: int) -> Array:
        model = (self.design, *self.point, self.power, start, stop)
        be, fold = self.source.backend, self.source.fold
        factors, blurred = _factored(be, self.design, fold(_products, add, *model))
        if be.any(blurred):  # a small variance would be a difference of large ones
            factors = fold(_triangles, merge_triangles, *model)
        return factors * self.scale**0.5


def _products(block: Rows, *model: Any) -> Array:
    be = block.backend
    return be.xp.stack([be.symmetric(be.panels(rows)) for rows in _scores(block, *model)])


def _triangles(block: Rows, *model: Any) -> Array:
    be, each = block.backend, _scores(block, *model)
    return be.xp.stack([be.qr_upper(padded(be, rows, rows.shape[-1])) for rows in each])


def _scores(
    block: Rows, design: Design, coef: Array, intercept: Array, power: int, start: int, stop: int
) -> Iterator[Array]:
    """The rows d r of each target."""
    be, xp, (X, y, ones) = block.backend, block.backend.xp, design.shifted(block)
    level = design.level(coef, intercept)[:, start:stop]
    D, r = design.whiten(be, X, ones), y[:, start:stop] - X @ coef[:, start:stop] - ones * level
    if power:
        left = 1 - be.squares(D.mT).mT
        r = r / xp.where(left > eps(be) ** 0.75, left, xp.nan) ** (power / 2)
    return (D * r[:, j : j + 1] for j in range(r.shape[1]))


@compiled
def _factored(be: Backend, design: Design, products: Array) -> tuple[Array, Array]:
    """Cholesky's factors, and whether they have lost half of their digits."""
    xp = be.xp
    used = xp.concat([be.full((1, 1), design.intercept), be.squares(design.inverse)], axis=-1) > 0
    total = xp.sum(be.diagonal_of(products), axis=-1, keepdims=True)
    factors = be.cholesky(products + be.diagonal(xp.where(used, 0.0, total)))
    sharp = be.squares(be.invert_upper(factors)) * total < eps(be) ** -0.5
    return factors * be.cast(used), ~sharp


@compiled
def _spread(be: Backend, D: Array, factors: Array) -> Array:
    return be.xp.concat([be.squares(one @ D.mT) for one in be.xp.unstack(factors)]).mT


@compiled
def _wald(be: Backend, inverse: Array, loads: Array, factors: Array) -> Array:
    xp, slopes = be.xp, factors[..., 1:]
    unused = xp.zeros_like(slopes[:, 1:, :]) + be.diagonal(be.cast(be.squares(inverse) == 0))
    whitener = be.invert_upper(be.qr_upper(xp.concat([slopes, unused], axis=-2)))
    inflation = be.squares(whitener.mT) * be.squares(slopes)
    regular = xp.max(inflation, axis=-1, keepdims=True) < 1 / (64 * eps(be))
    return xp.where(regular, be.squares(whitener.mT @ loads.mT[..., None]), xp.nan)[..., 0].mT
