"""A factor with its inverse, and an estimate of how far the two can be trusted."""

import math
from typing import Any, NamedTuple

from xpfit._backends import Array, Backend, Number, compiled
from xpfit._data.rows import Units
from xpfit._errors import Status
from xpfit._factor import rank, units
from xpfit._factor.factor import Factor
from xpfit._floats.norms import spectral_norm
from xpfit._floats.precision import ROUNDING, eps, tiny


class System(NamedTuple):
    """The normal equation (XᵀX + ridge) θ = Xᵀy, held as RᵀR θ = Rᵀ qy."""

    factor: Factor  # the ridge included
    inverse: Array  # of R, or on dependent columns the one that gives the least norm
    status: Array

    # The sizes of the centred columns. A coefficient is standardised by its column's norm.
    squares: Array
    norms: Array  # with the ridge
    y_norm: Array

    # Accuracy
    stretch: Array  # the norm of the standardised inverse
    condition: Array
    error: Array  # relative, of a solution; infinite if the rank is in doubt
    likely_error: Array  # of its own solution, standardised, or infinite if only ``error`` tells
    cancellation: Array  # the share of y's squares by which ``rest²`` may be off

    # Rank
    rank: Array
    dependent: Array  # whether each column takes part in a dependence
    bent: Array  # whether the norm that the solution minimises is not the caller's
    damping: Array  # a further penalty that keeps noise from fitting y. R has it, and J has not

    units: Units | None = None  # of all the above
    retained: Number = 1.0  # on a path, what a further ridge leaves of each column of the inverse

    @property
    def wide(self) -> bool:
        return bool(self.inverse.shape[-1] < self.inverse.shape[-2])

    def explicit_units(self, be: Backend) -> Units:
        return self.units or units.ones(be, self.factor.centre.shift, self.norms.shape[-1])

    def size(self, be: Backend, coef: Array) -> Array:
        """The norm of the standardised coefficients."""
        return be.xp.sqrt(be.squares(self.norms.mT * coef))

    def sensitivity(self, size: Array, residual: Array) -> Array:
        """What a factor's relative error multiplies. The residual's errors largely cancel."""
        return size + self.stretch * residual / 8


class Estimate(NamedTuple):
    """A solution of a system, in its units, with its own errors."""

    coef: Array
    intercept: Array
    rss: Array  # the residuals' sum of squares, with the ridge's term
    size: Array  # the norm of the standardised coefficients
    error: Array  # in the same terms
    doubt: Array  # the error of ``rss``


@compiled
def solve(be: Backend, system: System) -> Estimate:
    """θ = R⁻¹ qy."""
    factor = system.factor
    coef = system.inverse @ (system.retained * factor.qy)
    size = system.size(be, coef)
    rounding = system.cancellation + (ROUNDING * eps(be)) ** 2
    return Estimate(
        coef=coef,
        intercept=factor.centre.intercept(coef),
        rss=factor.rest**2,
        size=size,
        error=system.error * system.sensitivity(size, factor.rest),
        doubt=rounding * (size**2 + system.y_norm**2),
    )


@compiled
def solve_closely(be: Backend, system: System) -> Estimate:
    """The same, as near as the factor alone can come."""
    factor = system.factor
    coef = back_substituted(factor.R, system.inverse, system.retained * factor.qy)
    return solve(be, system)._replace(coef=coef, intercept=factor.centre.intercept(coef))


def back_substituted(R: Array, inverse: Array, qy: Array, rounds: int = 2) -> Array:
    """R θ = qy, which a single product with the inverse misses by eps times the condition."""
    coef = inverse @ qy
    for _ in range(rounds):
        coef = coef + inverse @ (qy - R @ coef)
    return coef


def assessed(
    be: Backend,
    factor: Factor,
    inverse: Array,
    squares: Array,
    penalty: Number,
    dependent: Array,
    stored: Any,
) -> System:
    """A system with its condition, for values that were rounded to the dtype ``stored``.

    Its error is zero, for the method of factoring to add to, or infinite if rounding could explain
    a column.
    """
    xp = be.xp
    norms = xp.sqrt(squares + penalty)
    stretch = spectral_norm(be, inverse.mT, norms)
    noise = rank.noise(be, factor.centre, squares, stored)
    zero = xp.zeros_like(stretch)
    return System(
        factor=factor,
        inverse=inverse,
        status=be.full(stretch.shape, Status.OK.value, xp.int32),
        squares=squares,
        norms=norms,
        y_norm=xp.sqrt(be.squares(factor.qy) + factor.rest**2),
        stretch=stretch,
        condition=stretch * spectral_norm(be, factor.R, 1 / (norms + tiny(be))),
        error=xp.where(rank.noise_share(be, noise, inverse) < 0.25, zero, math.inf),
        likely_error=be.full(factor.rest.shape, math.inf),
        cancellation=zero,
        rank=xp.sum(be.cast(~dependent), axis=-1, keepdims=True),
        dependent=dependent,
        bent=be.full(stretch.shape, False, xp.bool),
        damping=be.full(norms.shape, 0.0),
    )
