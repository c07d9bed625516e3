"""One step of Newton's method for least squares. With r the residual of θ on the rows,

    g = Xᵀr - ridge θ,    δ = R⁻¹ R⁻ᵀ g,    θ ← θ + δ.

J is quadratic, so an exact R would end there. An inexact one leaves a share of δ, and the
rounding of r leaves a floor.
"""

from typing import NamedTuple

from xpfit._backends import Array, Backend, Number, compiled
from xpfit._factor.factor import cost_of_moving
from xpfit._factor.residual import Point, Sums
from xpfit._factor.system import Estimate, System
from xpfit._floats import twofold
from xpfit._floats.precision import eps
from xpfit._solvers.outside import Outside


class Equation(NamedTuple):
    """What the steps solve."""

    system: System
    penalty: Number  # the ridge, in the system's units
    intercept: bool
    outside: Outside


class Precision(NamedTuple):
    """That of a residual."""

    slices: int
    bits: int  # in each of them
    run: int  # the rows over which their sums stay exact
    block_rows: int  # or 0 for the usual number
    extra_bits: int  # beyond those of the widest float
    finest: bool

    @property
    def blur(self) -> float:
        """Its rounding, in units of eps."""
        return 2.0**-self.extra_bits


class _Slope(NamedTuple):
    """What the rows say of θ, once the intercept has taken up the residual's mean."""

    downhill: Array  # g
    mean_residual: Array
    squares: Array  # Σ w r² + ridge ‖θ‖²


@compiled
def point_of(be: Backend, system: System, coef: Array) -> Point:
    """The model with these slopes that goes through the means."""
    centre = system.factor.centre
    return Point(centre.shift, system.norms / be.xp.sqrt(centre.weight), centre.level(coef), coef)


def converges(system: System) -> Array:
    """Whether the factor is good enough for a step to come nearer."""
    return system.error < 0.5


def step(
    be: Backend, equation: Equation, precision: Precision, old: Estimate, point: Point, sums: Sums
) -> tuple[Estimate, Array]:
    """The estimate after the step, and the sum of squares before it."""
    xp, system = be.xp, equation.system
    slope = _slope(be, equation, old.coef, sums)
    whitened = xp.where(converges(system), system.inverse.mT @ slope.downhill, 0.0)
    change = system.inverse @ (system.retained * whitened)
    decrease = xp.sum(system.retained * whitened**2, axis=-2, keepdims=True)  # of the squares: gᵀδ
    error = system.error * system.stretch * xp.sqrt(decrease)
    change, error = equation.outside.with_step(
        be, system, change, error, slope.downhill, decrease, old.size, precision.blur
    )

    # The change is kept apart from the coefficients: rounding their sum would spoil the intercept.
    coef, coef_lost = twofold.total(old.coef, change)
    rise = slope.mean_residual - system.factor.centre.mean[..., : coef.shape[-2]] @ change
    exactly = equation.intercept and precision.slices > 0
    intercept, intercept_lost = _intercept(be, point, rise, exactly)

    squares = xp.where(slope.squares < decrease, 0.0, slope.squares - decrease)
    squares = squares + cost_of_moving(be, system.factor, coef_lost, intercept_lost)
    size = system.size(be, coef)
    error = error + floor(be, equation, precision, size, squares)
    return Estimate(coef, intercept, squares, size, error, system.error * decrease), slope.squares


def floor(
    be: Backend, equation: Equation, precision: Precision, size: Array, squares: Array
) -> Array:
    """The error that the residual's own rounding leaves."""
    system = equation.system
    sensitivity = system.sensitivity(size, be.xp.sqrt(squares))
    within = 2 * eps(be) * precision.blur * system.condition * sensitivity
    if precision.finest:
        return within
    return equation.outside.with_floor(be, system, within, precision.blur)


def _slope(be: Backend, equation: Equation, coef: Array, sums: Sums) -> _Slope:
    xp, system, centre = be.xp, equation.system, equation.system.factor.centre
    by_x, total, squares = (high + low for high, low in sums)
    by_ridge = (equation.penalty * coef.mT).mT
    mean = total / centre.weight if equation.intercept else xp.zeros_like(total)
    squares = squares + xp.sum(by_ridge * coef, axis=-2, keepdims=True) - mean * total
    downhill = by_x - centre.offset[..., : coef.shape[-2]].mT * total - by_ridge
    downhill = downhill - system.damping.mT * coef  # or the steps would undo the damping
    return _Slope(downhill, mean, squares)


def _intercept(be: Backend, point: Point, rise: Array, exactly: bool) -> tuple[Array, Number]:
    """The point's intercept plus a small rise. Its terms may be far larger than it is."""
    n = point.coef.shape[-2]
    x_shift, y_shift = point.shift[..., :n], point.shift[..., n:]
    if not exactly:
        return (y_shift - x_shift @ point.coef) + (point.level + rise), 0.0
    high, low = twofold.column_sums(be, twofold.multiply(be, x_shift.mT, (point.coef, 0.0)))
    return twofold.total(*twofold.total(y_shift, -high, point.level, rise - low))
