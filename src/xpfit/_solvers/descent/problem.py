"""The least-squares problem as descent sees it: J = (‖A d + r₀‖² + rest²) / 2.

The unknown d is the change from the start, with the intercept first, and with the columns
standardised if asked. Whether A is made of the rows or of their factor, the iterates are the same.
"""

import math
from typing import Any, NamedTuple

from xpfit._backends import Array, Backend, Number
from xpfit._factor import rank
from xpfit._factor.centre import Centre


class Start(NamedTuple):
    coef: Array
    intercept: Array


class Plan(NamedTuple):
    """What the caller has asked of descent."""

    intercept: bool
    standardize: bool
    rate: Number | None  # None to take it from the curvature
    tol: Number | None  # None never to stop early
    start: Start | None
    dtype: Any
    several_targets: bool


class Coordinates(NamedTuple):
    """Between the unknown and the caller's coefficients."""

    gain: Array  # (n, 1)
    mean: Array  # (1, n): the means that are taken out of the columns
    unit: Array  # what y has been multiplied by
    faint: Array  # (1, n): columns that are left out since they vary only by rounding

    def to_caller(self, change: Array) -> tuple[Array, Array]:
        """The change in the coefficients and in the intercept."""
        coef = self.gain * change[..., 1:, :] / self.unit
        return coef, change[..., :1, :] / self.unit - self.mean @ coef

    def from_caller(self, be: Backend, coef: Array, intercept: Array) -> Array:
        level = (intercept + self.mean @ coef) * self.unit
        scaled = coef * self.unit / be.xp.where(self.gain > 0, self.gain, math.inf)
        return be.xp.concat([level, scaled], axis=-2)


def gains(be: Backend, centre: Centre, squares: Array, ridged: Array, plan: Plan) -> Array:
    """One over each column's deviation, and zero for one that is constant but for rounding."""
    # A ridge adds curvature that a z-score ignores, so the solver's own scaling counts it.
    xp, curvature = be.xp, ridged if plan.rate is None else squares
    varies = (squares > 0) & (xp.sqrt(curvature) > rank.noise(be, centre, squares, plan.dtype))
    deviation = xp.sqrt(curvature / centre.weight)
    return xp.where(varies, 1 / xp.where(varies, deviation, 1.0), 0.0)


class OnFactor(NamedTuple):
    """A as a small matrix. A residual has its mean first, and then a value for each row of R.

    The factor also tells where the optimum is, and so how far off any iterate is.
    """

    matrix: Array
    to_distance: Array  # takes a residual to the distance from the optimum, standardised
    optimum_size: Array  # standardised likewise
    optimum: Array  # its coefficients, of least norm, in the caller's units
    to_least_norm: Array  # takes a residual to the coefficients of least norm, less those
    x_mean: Array  # in the caller's units
    y_mean: Array
    damping: Array  # the roots of a penalty that is in the residual but not in J

    def times(self, be: Backend, d: Array) -> Array:
        return self.matrix @ d

    def transpose_times(self, be: Backend, r: Array) -> Array:
        return self.matrix.mT @ r

    def squared_distance(self, be: Backend, r: Array) -> Array:
        return be.squares(self.to_distance @ r[..., 1:, :]) + r[..., :1, :] ** 2


class OnRows(NamedTuple):
    """A as products with X itself.

    A residual has the data's rows, then its mean if the columns are centred, then the ridge's rows.
    With the mean apart, a large one does not round the rest away.
    """

    X: Array
    root_shares: Array  # of the weight, for each row
    root_ridge: Array | None  # of the ridge over the weight
    intercept: Array  # 1 or 0
    gain: Array | None  # None for raw columns, as is the mean
    mean: Array | None

    # What stands in for the optimum, which is not known
    start: Array  # the standardised coefficients at the start
    noise: Array  # the relative error of a product
    flattest: Array  # the least curvature of J if that is known, or else infinity
    gradient_limits: Array | None  # for raw columns, what each term may have at the optimum

    def times(self, be: Backend, d: Array) -> Array:
        level, coef = d[..., :1, :], d[..., 1:, :]
        coef = coef if self.gain is None else self.gain * coef
        if self.mean is None:
            parts = [(self.X @ coef + level) * self.root_shares]
        else:
            parts = [(self.X @ coef - self.mean @ coef) * self.root_shares, level]
        if self.root_ridge is not None:
            parts.append(self.root_ridge * coef)
        return be.xp.concat(parts, axis=-2) if len(parts) > 1 else parts[0]

    def transpose_times(self, be: Backend, r: Array) -> Array:
        m, n = self.X.shape[-2:]
        weighted = r[..., :m, :] * self.root_shares
        level = be.xp.sum(weighted, axis=-2, keepdims=True)
        coef = (weighted.mT @ self.X).mT
        if self.mean is not None:
            coef = coef - self.mean.mT * level
            level = r[..., m : m + 1, :]
        if self.root_ridge is not None:
            coef = coef + self.root_ridge * r[..., -n:, :]
        coef = coef if self.gain is None else self.gain * coef
        return be.xp.concat([level * self.intercept, coef], axis=-2)

    def data_rows(self, r: Array) -> Array:
        return r[..., : self.X.shape[-2], :]


class Problem(NamedTuple):
    A: OnFactor | OnRows
    coordinates: Coordinates
    residual: Array  # r₀, at the start
    origin: Array  # the residual of zero coefficients
    rest_squared: Array
    blurred: Array  # rounding error alone keeps the optimum out of reach
    dependent: Array  # (1, n): whether each column takes part in a dependence
    status: Array

    def loss(self, be: Backend, residual: Array) -> Array:
        return (be.squares(residual) + self.rest_squared) * 0.5
