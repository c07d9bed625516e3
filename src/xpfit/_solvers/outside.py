"""The error that rounding leaves outside the span of wide rows, and the step that removes it.

It is about eps in the caller's units, which is much in a large column. Only a ridge curves J out
there, so Newton's step is that part of the gradient g over the ridge:

    δ = (g - Rᵀ R⁻ᵀ g) / ridge.

A column's stretch is ‖x‖ / √ridge, by which an error in its coefficient grows when standardised.
"""

from typing import Any, NamedTuple

from xpfit._backends import Array, Backend, Number
from xpfit._factor import rank, units
from xpfit._factor.system import Estimate, System
from xpfit._floats.precision import eps, tiny


class _Nowhere(NamedTuple):
    """For tall rows, which leave each figure as it is."""

    def with_error(self, be: Backend, system: System, estimate: Estimate) -> Estimate:
        return estimate

    def with_floor(self, be: Backend, system: System, floor: Array, blur: float) -> Array:
        return floor

    def with_step(
        self, be: Backend, system: System, change: Array, error: Array, *_: Number
    ) -> tuple[Array, Array]:
        return change, error


class _Beyond(NamedTuple):
    penalty: Array
    stretches: Array  # each column's, or 0 for one so large that its gradient is too rough
    stretch: Array  # the largest, or 0 unless the ridge holds this part

    def with_error(self, be: Backend, system: System, estimate: Estimate) -> Estimate:
        return estimate._replace(error=estimate.error + self._error(be, system))

    def with_floor(self, be: Backend, system: System, floor: Array, blur: Number) -> Array:
        """With the error that is left after a step by a gradient that is good to ``blur`` eps."""
        return floor + be.xp.where(_is_safe(self.stretch, blur), 0.0, self._error(be, system))

    def with_step(
        self,
        be: Backend,
        system: System,
        change: Array,
        error: Array,
        downhill: Array,
        decrease: Array,
        size: Array,
        residual_blur: float,
    ) -> tuple[Array, Array]:
        """No step is taken where it would add more error than it removes."""
        xp, R, inverse = be.xp, system.factor.R, system.inverse
        for _ in range(3):  # each round leaves a share of the part within the span
            downhill = downhill - R.mT @ (inverse.mT @ downhill)
        outward = xp.where(self.stretches > 0, downhill.mT / (self.penalty + tiny(be)), 0.0).mT
        outward = outward - inverse @ (R @ outward)  # so the largest columns follow from the others
        blur = xp.sqrt(decrease) / (xp.maximum(size, system.y_norm) + tiny(be))
        safe = _is_safe(self.stretch, blur + residual_blur + eps(be))
        return change + xp.where(safe, outward, 0.0), self.with_floor(be, system, error, blur)

    def _error(self, be: Backend, system: System) -> Array:
        """Of the standardised coefficients, before any step."""
        return eps(be) / 8 * self.stretch * system.y_norm


type Outside = _Nowhere | _Beyond


def outside_of(be: Backend, system: System, ridge: Number, stored: Any) -> Outside:
    if not system.wide:
        return _Nowhere()
    xp = be.xp
    penalty = xp.zeros_like(system.norms) + units.penalty(system.units, ridge)
    stretches = system.norms / xp.sqrt(penalty + tiny(be))
    stretches = xp.where(_is_safe(stretches * _leverage(be, system), 4 * eps(be)), stretches, 0.0)
    noise = rank.noise(be, system.factor.centre, system.squares, stored)
    held = rank.holds(be, penalty, noise) & ~system.bent
    largest = xp.max(stretches, axis=-1, keepdims=True)
    return _Beyond(penalty, stretches, xp.where(held, largest, 0.0))


def _leverage(be: Backend, system: System) -> Array:
    """For each column, the standardised size of the θ of least norm that predicts it, or 1.

    It is large for a column that is a difference of larger ones. Their gradient's rounding reaches
    that column magnified by it, and so does its step reach them.
    """
    sizing = be.algebra.qr_upper(system.norms.mT * system.inverse)
    sizes = be.xp.sqrt(be.squares(sizing @ system.factor.R))
    return be.xp.clip(sizes / (system.norms + tiny(be)), min=1.0)


def _is_safe(stretch: Array, blur: Number) -> Array:
    """A step divides the gradient's error by the ridge, which is ‖x‖² / stretch²."""
    return (stretch > 0) & (stretch**2 * blur <= 64)
