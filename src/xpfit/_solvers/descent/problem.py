"""The least-squares problem as descent sees it: a product, its transpose and a residual.

The unknown is the change from the start, with the intercept first, and with the columns
standardised if asked. J is half of ``|residual|² + rest``. Whether the products use the rows or
their factor, the iterates are the same.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from xpfit._backends import SPARSE, Array, Backend, compiled
from xpfit._data.prepare import has_room, memory_needed, whole
from xpfit._data.rows import Rows, Source, Units
from xpfit._errors import Status
from xpfit._factor import ladder, rank
from xpfit._factor.moments import Centre, Moments
from xpfit._factor.system import System, probes
from xpfit._factor.units import penalty
from xpfit._floats.precision import eps, targets
from xpfit._solvers import refine


class Plan(NamedTuple):
    """What the caller has asked of descent."""

    intercept: bool
    standardize: bool
    rate: Any  # None to take it from the curvature
    tol: Any  # None never to stop early
    start: tuple[Array, Array] | None
    dtype: Any
    several_targets: bool


class Frame(NamedTuple):
    """Takes the unknown to the caller's units."""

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


class OnFactor(NamedTuple):
    matrix: Array
    inverse: Array  # takes a residual to the distance from the optimum, standardised
    optimum: Array  # its coefficients, of least norm, in the caller's units
    lift: Array  # takes a residual to the coefficients of least norm, less those
    mean: Array  # of the columns, in the caller's units
    y_mean: Array

    def forward(self, be: Backend, d: Array) -> Array:
        return self.matrix @ d

    def adjoint(self, be: Backend, r: Array) -> Array:
        return self.matrix.mT @ r

    def squared_distance(self, be: Backend, r: Array) -> Array:
        return be.squares(self.inverse @ r[..., 1:, :]) + r[..., :1, :] ** 2


class OnRows(NamedTuple):
    """A residual has the data's rows, then its mean if the columns are centred, then the ridge's.

    With the mean apart, a large one does not round the rest away.
    """

    X: Array
    roots: Array  # of each row's share of the weight
    gain: Array  # None for raw columns, as is mean
    mean: Array
    ridge: Array  # the root of its share, or None
    intercept: Array  # 1 or 0

    def forward(self, be: Backend, d: Array) -> Array:
        level, coef = d[..., :1, :], d[..., 1:, :]
        coef = coef if self.gain is None else self.gain * coef
        if self.mean is None:
            parts = [(self.X @ coef + level) * self.roots]
        else:
            parts = [(self.X @ coef - self.mean @ coef) * self.roots, level]
        if self.ridge is not None:
            parts.append(self.ridge * coef)
        return be.xp.concat(parts, axis=-2) if len(parts) > 1 else parts[0]

    def adjoint(self, be: Backend, r: Array) -> Array:
        m, n = self.X.shape[-2:]
        t = r[..., :m, :] * self.roots
        level, coef = be.xp.sum(t, axis=-2, keepdims=True), (t.mT @ self.X).mT
        if self.mean is not None:
            level, coef = r[..., m : m + 1, :], coef - self.mean.mT * level
        coef = coef if self.ridge is None else coef + self.ridge * r[..., -n:, :]
        coef = coef if self.gain is None else self.gain * coef
        return be.xp.concat([level * self.intercept, coef], axis=-2)


class Problem(NamedTuple):
    operator: OnFactor | OnRows
    frame: Frame
    residual: Array  # at the start
    origin: Array  # the residual of zero coefficients
    rest: Array
    size: Array  # of the standardised optimum; on the rows that is unknown, and this is the start
    blurred: Array  # rounding error alone keeps the optimum out of reach
    noise: Array  # on the rows, the relative error of a product
    flattest: Array  # likewise, the least curvature if that is known, or else infinity
    dependent: Array  # (1, n): whether each column takes part in a dependence
    status: Array
    limits: Array = None  # on raw rows, the gradient that each term may have at the optimum
    damping: Array = None  # on the factor, the roots of a penalty that is in the residual but not J


def pose(source: Source, ridge: Array, epochs: int, plan: Plan) -> Problem:
    be = source.backend
    if not _rows_are_cheaper(source, epochs):
        aims = targets(be, source.dtype)
        demand = (1e-3 if plan.tol is None else aims.descent / 100, aims.rough_loss)
        source, system, status = ladder.decompose(source, ridge, plan.intercept, *demand)
        return _on_factor(be, system, source.rows.units, status, plan)
    rows, found, status = whole(source, "descent"), None, None
    if plan.standardize or plan.tol is not None:
        source, status, found = ladder.in_safe_units(source, ridge, plan.intercept)
    ridge = None if isinstance(ridge, float) and ridge == 0 else ridge
    problem = _on_rows(rows, found, source.rows.units, status, ridge, plan)
    assert isinstance(problem.operator, OnRows)
    return problem._replace(operator=problem.operator._replace(X=be.cast(rows.X, plan.dtype)))


def _rows_are_cheaper(source: Source, epochs: int) -> bool:
    if not source.in_memory:
        return False
    be, (m, n) = source.backend, source.shape[-2:]
    if m < n or not has_room(be, memory_needed(source)):
        return True
    if be is SPARSE:
        return bool(n > 512 and n * n > 2 * source.rows.X.nnz)
    # The pass is bound by arithmetic and an epoch by memory, which is some 75 times slower.
    return bool(epochs < 1 + n / 75 * (1 + 2 * n / m))


def _gains(be: Backend, centre: Centre, squares: Array, ridged: Array, plan: Plan) -> Array:
    """One over each column's deviation, and zero for one that is constant but for rounding."""
    # A ridge adds curvature that a z-score ignores, so the solver's own scaling counts it.
    curvature = ridged if plan.rate is None else squares
    varies = (squares > 0) & (be.xp.sqrt(curvature) > rank.noise(be, centre, squares, plan.dtype))
    deviation = be.xp.sqrt(curvature / centre.weight)
    return be.xp.where(varies, 1 / be.xp.where(varies, deviation, 1.0), 0.0)


@compiled
def _on_factor(
    be: Backend, system: System, units: Units | None, status: Array, plan: Plan
) -> Problem:
    xp, (centre, R, qy, rest), n = be.xp, system.factor, system.root.shape[-2]
    units = units or Units(xp.ones_like(system.norms), xp.ones_like(rest), None)
    share, x_mean = 1 / xp.sqrt(centre.weight), centre.mean[..., :n]
    gain, removed = 1 / units.X, xp.zeros_like(x_mean)
    if plan.standardize:
        gain, removed = _gains(be, centre, system.squares, system.norms**2, plan), x_mean
    # The first row is the residual's mean, and the others are R's.
    top = xp.concat(
        [xp.full_like(share, float(plan.intercept)), (x_mean - removed) * gain], axis=-1
    )
    below = xp.concat([xp.zeros_like(R[..., :1]), R * (gain * share)], axis=-1)
    level, body = -centre.mean[..., n:], -qy
    origin, estimate = xp.concat([level, body * share], axis=-2), refine.on_factor(be, system)
    error = estimate.error
    if plan.start is not None:
        coef = plan.start[0] / units.X.mT * units.y
        level, body = level + plan.start[1] * units.y + x_mean @ coef, body + R @ coef
        # The result is the start plus a change, and keeps the rounding of both.
        distance = xp.sqrt(be.squares(system.norms.mT * coef)) + xp.abs(x_mean @ coef) / share
        error = error + xp.where(system.y_norm > 0, eps(be) * system.condition * distance, 0.0)
    allowed, damping = targets(be, plan.dtype).descent, (xp.sqrt(system.damping) * share).mT
    return Problem(
        operator=OnFactor(
            matrix=xp.concat([top, below], axis=-2),
            inverse=system.norms.mT * system.root,
            optimum=estimate.coef * units.X.mT / units.y,
            lift=system.root * units.X.mT / share,
            mean=x_mean / units.X,
            y_mean=centre.mean[..., n:] / units.y,
        ),
        frame=Frame(
            (gain * units.X).mT, removed / units.X, units.y, (gain == 0) & (system.squares > 0)
        ),
        residual=xp.concat([level, body * share], axis=-2),
        origin=origin,
        rest=(rest * share) ** 2 + be.squares(damping * estimate.coef),
        size=estimate.size * share,
        blurred=error > allowed * xp.maximum(estimate.size, system.y_norm),
        noise=be.full((1, 1), eps(be)),
        flattest=be.full((1, 1), math.inf),
        dependent=system.dependent,
        status=status,
        damping=damping * gain.mT,
    )


@compiled
def _on_rows(
    rows: Rows, found: Moments | None, units: Units | None, status: Array, ridge: Array, plan: Plan
) -> Problem:
    be, xp, (*stack, m, n), dtype = rows.backend, rows.backend.xp, rows.X.shape, plan.dtype
    weights = be.full((*stack, 1, 1), 1.0) if rows.weights is None else be.cast(rows.weights)
    weight = weights * m if rows.weights is None else xp.sum(weights, axis=-2, keepdims=True)
    if status is None:  # bad values in X show in the first gradient
        bad = (weight == 0) | (xp.min(weights, axis=-2, keepdims=True) < 0)
        status = be.cast(bad, xp.int32) * Status.BAD_WEIGHTS.value
    limits = (
        None if found is None or plan.standardize else _limits(be, n, found, units, ridge, plan)
    )
    found = found if plan.standardize else None
    frame, shares = _frame(be, n, found, units, ridge, plan), weights / weight
    ridge = None if ridge is None else be.cast(xp.sqrt(ridge / weight), dtype)
    roots, ones = be.cast(xp.sqrt(shares), dtype), be.full((), float(plan.intercept), dtype)
    operator = OnRows(be.cast(rows.X, dtype), roots, None, None, ridge, ones)
    if found is not None:
        operator = operator._replace(
            gain=be.cast(frame.gain, dtype), mean=be.cast(frame.mean, dtype)
        )
    origin = residual = _first_residual(be, operator, rows.y, shares, plan._replace(start=None))
    size = be.full((1, 1), 0.0)
    if plan.start is not None:
        residual = _first_residual(be, operator, rows.y, shares, plan)
        size = frame.from_caller(be, *plan.start)[..., 1:, :]
    # The means come out after the product, and take as many digits as they exceed the spread.
    noise = eps(be, dtype) * (1 + be.peaks(frame.gain * frame.mean.mT))
    flattest = be.full((1, 1), math.inf)
    if ridge is not None and m < n:  # outside the row space, only the ridge curves J
        curvatures = xp.where(frame.gain > 0, (be.cast(ridge) * frame.gain) ** 2, math.inf)
        flattest = xp.min(xp.where(curvatures > 0, curvatures, math.inf), axis=-2, keepdims=True)
    return Problem(
        operator=operator._replace(X=None),  # a compiled function would return a copy
        frame=frame,
        residual=be.cast(residual * frame.unit, dtype),
        origin=be.cast(origin * frame.unit, dtype),
        rest=be.full((1, 1), 0.0, dtype),
        size=be.cast(size, dtype),
        blurred=noise > targets(be, dtype).descent,
        noise=be.cast(noise, dtype),
        flattest=be.cast(flattest, dtype),
        dependent=be.full((*stack, 1, n), False, xp.bool),
        status=status,
        limits=limits,
    )


def _limits(
    be: Backend, n: int, found: Moments, units: Units | None, ridge: Array, plan: Plan
) -> Array:
    """Beside large raw columns, a small one's gradient can pass for rounding. Its size tells."""
    xp, weight, mean = be.xp, found.centre.weight, found.centre.mean
    ridges = 0.0 if ridge is None else penalty(units, ridge)
    columns = xp.sqrt((found.squares[..., :n] + ridges) / weight + mean[..., :n] ** 2)
    y = xp.sqrt(found.squares[..., n:] / weight + eps(be, plan.dtype) * mean[..., n:] ** 2)
    if units is not None:
        columns, y = columns / units.X, y / units.y
    terms = xp.concat([xp.ones_like(weight), columns], axis=-1)
    return targets(be, plan.dtype).descent * terms.mT * y


def _first_residual(be: Backend, operator: OnRows, y: Array, shares: Array, plan: Plan) -> Array:
    xp, r, n = be.xp, -be.cast(y), operator.X.shape[-1]
    coef = be.full((*y.shape[:-2], n, y.shape[-1]), 0.0)
    if plan.start is not None:
        coef, intercept = plan.start
        r = (r + intercept) + be.cast(operator.X @ be.cast(coef, plan.dtype))
    if operator.mean is None:
        parts = [r * xp.sqrt(shares)]
    else:
        mean = xp.sum(shares * r, axis=-2, keepdims=True) * float(plan.intercept)
        rest = xp.sum(shares * (r - mean), axis=-2, keepdims=True) * float(plan.intercept)
        parts = [(r - mean - rest) * xp.sqrt(shares), mean + rest]
    if operator.ridge is not None:
        parts.append(be.cast(operator.ridge) * coef)
    return xp.concat(parts, axis=-2)


def _frame(
    be: Backend, n: int, found: Moments | None, units: Units | None, ridge: Array, plan: Plan
) -> Frame:
    one = be.full((1, 1), 1.0)
    if found is None:
        return Frame(
            be.full((n, 1), 1.0), be.full((1, n), 0.0), one, be.full((1, n), False, be.xp.bool)
        )
    squares, (scale, unit, _) = found.squares[..., :n], units or (one, one, one)
    ridged = squares if ridge is None else squares + penalty(units, ridge)
    gains = _gains(be, found.centre, squares, ridged, plan) * scale
    return Frame(gains.mT, found.centre.mean[..., :n] / scale, unit, (gains == 0) & (squares > 0))


def steepest_curvature(be: Backend, problem: Problem) -> float:
    """The largest eigenvalue of J's Hessian, over a whole stack, by Lanczos's method."""
    xp, operator, n = be.xp, problem.operator, problem.frame.gain.shape[-2]
    v = be.from_numpy(probes(n + 1, 1), problem.residual.dtype)
    v = v / xp.sqrt(be.squares(v))
    previous, beta, alphas, betas = 0.0, 0.0, [], []
    for _ in range(min(2 * n + 2, 60)):
        w = operator.adjoint(be, operator.forward(be, v)) - beta * previous
        alpha = xp.sum(w * v, axis=-2, keepdims=True)
        w = w - alpha * v
        beta = xp.sqrt(be.squares(w))
        beta = xp.where(beta > eps(be, w.dtype) ** 0.5 * alpha, beta, 0.0)  # nothing new is left
        previous, v = v, w / xp.where(beta > 0, beta, math.inf)
        alphas.append(be.to_numpy(alpha))
        betas.append(be.to_numpy(beta))
    diagonal, below = (np.concatenate(x, axis=-1, dtype=float) for x in (alphas, betas))
    tridiagonal = diagonal * np.eye(len(alphas)) + below * np.eye(len(alphas), k=-1)
    finite = np.isfinite(tridiagonal).all()
    return float(np.linalg.eigvalsh(tridiagonal).max()) if finite else math.inf
