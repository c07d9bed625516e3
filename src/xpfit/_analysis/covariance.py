"""The covariance of the whitened coefficients, for each target."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from xpfit._analysis.basis import Basis
from xpfit._analysis.design import Design
from xpfit._backends import Array, Backend, compiled
from xpfit._data.rows import Rows, add
from xpfit._factor.factor import merge_triangles, triangle_of
from xpfit._floats.precision import eps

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
    """scale Σ dᵀd r² / (1 - h)^power, over the whitened rows d with leverage h = ‖d‖².

    It is held as a factor for each target, a few at a time.
    """

    basis: Basis
    power: int
    scale: float

    def spread(self, be: Backend, D: Array) -> Array:
        each = (_spread(be, D, factors) for _, factors in self._groups())
        return be.xp.concat(list(each), axis=-1)

    def wald(self, be: Backend, loads: Array) -> Array:
        inverse = self.basis.design.inverse
        each = (_wald(be, inverse, loads[:, some], factors) for some, factors in self._groups())
        return be.xp.concat(list(each), axis=-1)

    def _groups(self) -> Iterator[tuple[slice, Array]]:
        k = self.basis.data.targets
        for start in range(0, k, self._size):
            some = slice(start, min(start + self._size, k))
            yield some, self._factors(some.start, some.stop) if start else self._first

    @property
    def _size(self) -> int:
        return max(_CELLS // (self.basis.design.inverse.shape[-1] + 1) ** 2, 1)

    @functools.cached_property
    def _first(self) -> Array:
        """As a rule, these are all."""
        return self._factors(0, min(self._size, self.basis.data.targets))

    def _factors(self, start: int, stop: int) -> Array:
        basis, be = self.basis, self.basis.data.backend
        scores = _Scores(basis.design, basis.coef, basis.intercept, self.power, start, stop)
        products = basis.source.fold(_products, add, scores)
        factors, blurred = _factored(be, basis.design, products)
        if be.any(blurred):  # a small variance would be a difference of large ones
            factors = basis.source.fold(_triangles, merge_triangles, scores)
        return factors * self.scale**0.5


type Covariance = Classic | Robust


class Residuals(NamedTuple):
    """What every covariance is scaled by. ``per_degree`` is NaN where no covariance is defined."""

    variance: Array  # of a row of weight one
    rows: int
    per_degree: float  # one over the degrees of freedom

    @property
    def one(self) -> float:
        return self.per_degree / self.per_degree


def classic(basis: Basis, residuals: Residuals) -> Covariance:
    """σ² I."""
    return Classic(residuals.variance)


def hc0(basis: Basis, residuals: Residuals) -> Covariance:
    """White's: Σ dᵀd r²."""
    return Robust(basis, power=0, scale=residuals.one)


def hc1(basis: Basis, residuals: Residuals) -> Covariance:
    """The same times m / (m - rank)."""
    return Robust(basis, power=0, scale=residuals.rows * residuals.per_degree)


def hc2(basis: Basis, residuals: Residuals) -> Covariance:
    """Σ dᵀd r² / (1 - h), which is unbiased if the variance is constant."""
    return Robust(basis, power=1, scale=residuals.one)


def hc3(basis: Basis, residuals: Residuals) -> Covariance:
    """Σ dᵀd r² / (1 - h)², which is close to the jackknife's."""
    return Robust(basis, power=2, scale=residuals.one)


COVARIANCES = {"classic": classic, "HC0": hc0, "HC1": hc1, "HC2": hc2, "HC3": hc3}


class _Scores(NamedTuple):
    """Gives the rows d r / √(1 - h)^power of each target from ``start`` to ``stop``."""

    design: Design
    coef: Array
    intercept: Array
    power: int
    start: int
    stop: int

    def of(self, block: Rows) -> Iterator[Array]:
        be, design, some = block.backend, self.design, slice(self.start, self.stop)
        X, y, ones = design.shifted(block)
        level = design.centre.level(self.coef, self.intercept)[:, some]
        D = design.whiten(be, X, ones)
        r = y[:, some] - X @ self.coef[:, some] - ones * level
        if self.power:
            left = 1 - be.squares(D.mT).mT
            r = r / be.xp.where(left > eps(be) ** 0.75, left, be.xp.nan) ** (self.power / 2)
        return (D * r[:, j : j + 1] for j in range(r.shape[1]))


def _products(block: Rows, scores: _Scores) -> Array:
    be = block.backend
    return be.xp.stack([be.algebra.symmetric(be.algebra.panels(rows)) for rows in scores.of(block)])


def _triangles(block: Rows, scores: _Scores) -> Array:
    be = block.backend
    return be.xp.stack([triangle_of(be, [rows], rows.shape[-1]) for rows in scores.of(block)])


@compiled
def _factored(be: Backend, design: Design, products: Array) -> tuple[Array, Array]:
    """Cholesky's factors, and whether they have lost half of their digits."""
    xp = be.xp
    used = xp.concat([be.full((1, 1), design.intercept), be.squares(design.inverse)], axis=-1) > 0
    total = xp.sum(be.diagonal_of(products), axis=-1, keepdims=True)
    factors = be.algebra.cholesky(products + be.diagonal(xp.where(used, 0.0, total)))
    sharp = be.squares(be.algebra.invert_upper(factors)) * total < eps(be) ** -0.5
    return factors * be.cast(used), ~sharp


@compiled
def _spread(be: Backend, D: Array, factors: Array) -> Array:
    return be.xp.concat([be.squares(one @ D.mT) for one in be.xp.unstack(factors)]).mT


@compiled
def _wald(be: Backend, inverse: Array, loads: Array, factors: Array) -> Array:
    xp, slopes = be.xp, factors[..., 1:]
    unused = xp.zeros_like(slopes[:, 1:, :]) + be.diagonal(be.cast(be.squares(inverse) == 0))
    whitener = be.algebra.invert_upper(be.algebra.qr_upper(xp.concat([slopes, unused], axis=-2)))
    inflation = be.squares(whitener.mT) * be.squares(slopes)
    regular = xp.max(inflation, axis=-1, keepdims=True) < 1 / (64 * eps(be))
    return xp.where(regular, be.squares(whitener.mT @ loads.mT[..., None]), xp.nan)[..., 0].mT
