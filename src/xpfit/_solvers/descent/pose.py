"""Poses the problem on the factor or on the rows, whichever makes descent cheaper."""

import math
from typing import cast

from xpfit._backends import Array, Backend, Number, compiled
from xpfit._data.prepare import has_room, memory_needed, whole
from xpfit._data.rows import Rows, Units
from xpfit._data.source import Data, Source
from xpfit._errors import Status
from xpfit._factor.ladder import factorize
from xpfit._factor.moments import Moments
from xpfit._factor.system import System, solve_closely
from xpfit._factor.units import penalty, safe_moments, scaled_coef, unscaled_coef, unscaled_columns
from xpfit._floats.precision import aims, eps
from xpfit._solvers.descent.problem import Coordinates, OnFactor, OnRows, Plan, Problem, gains


def pose(data: Data, ridge: Number, epochs: int, plan: Plan) -> Problem:
    if isinstance(data, Source) and _rows_are_cheaper(data, epochs):
        return _on_source(data, ridge, plan)
    aim = aims(data.backend, data.dtype)
    accuracy = 1e-3 if plan.tol is None else aim.descent / 100
    system = factorize(data, ridge, plan.intercept, accuracy, aim.rough_loss)
    return _on_factor(data.backend, system, plan)


def _rows_are_cheaper(source: Source, epochs: int) -> bool:
    if not source.in_memory:
        return False
    be, (*_, m, n) = source.backend, source.shape
    if m < n or not has_room(be, memory_needed(source)):
        return True
    if source.rows.sparse:
        return n > 512 and n * n > 2 * source.rows.entries
    # The pass is bound by arithmetic and an epoch by memory, which is some 75 times slower.
    return epochs < 1 + n / 75 * (1 + 2 * n / m)


# On the factor


@compiled
def _on_factor(be: Backend, system: System, plan: Plan) -> Problem:
    """With G the gains and s = 1 / √Σw, A is [[1, (x̄ - removed) G], [0, s R G]]."""
    xp, (centre, R, qy, rest), units = be.xp, system.factor, system.explicit_units(be)
    n, share = R.shape[-1], 1 / xp.sqrt(centre.weight)
    x_mean, y_mean = centre.mean[..., :n], centre.mean[..., n:]
    gain, removed = 1 / units.X, xp.zeros_like(x_mean)
    if plan.standardize:
        gain, removed = gains(be, centre, system.squares, system.norms**2, plan), x_mean
    constant = xp.full_like(share, float(plan.intercept))
    top = xp.concat([constant, (x_mean - removed) * gain], axis=-1)
    below = xp.concat([xp.zeros_like(R[..., :1]), R * (gain * share)], axis=-1)

    optimum = solve_closely(be, system)
    origin = residual = xp.concat([-y_mean, -qy * share], axis=-2)
    error = optimum.error
    if plan.start is not None:
        coef = scaled_coef(units, plan.start.coef)
        level = -y_mean + plan.start.intercept * units.y + x_mean @ coef
        residual = xp.concat([level, (R @ coef - qy) * share], axis=-2)
        # The result is the start plus a change, and keeps the rounding of both.
        distance = system.size(be, coef) + xp.abs(x_mean @ coef) / share
        error = error + xp.where(system.y_norm > 0, eps(be) * system.condition * distance, 0.0)

    damping = (xp.sqrt(system.damping) * share).mT
    faint = (gain == 0) & (system.squares > 0)
    return Problem(
        A=OnFactor(
            matrix=xp.concat([top, below], axis=-2),
            to_distance=system.norms.mT * system.inverse,
            optimum_size=optimum.size * share,
            optimum=unscaled_coef(units, optimum.coef),
            to_least_norm=system.inverse * units.X.mT / share,
            x_mean=x_mean / units.X,
            y_mean=y_mean / units.y,
            damping=damping * gain.mT,
        ),
        coordinates=Coordinates((gain * units.X).mT, removed / units.X, units.y, faint),
        residual=residual,
        origin=origin,
        rest_squared=(rest * share) ** 2 + be.squares(damping * optimum.coef),
        blurred=error > aims(be, plan.dtype).descent * xp.maximum(optimum.size, system.y_norm),
        dependent=system.dependent,
        status=system.status,
    )


# On the rows


def _on_source(source: Source, ridge: Number, plan: Plan) -> Problem:
    """The textbook's descent needs no pass beforehand. Any other needs the columns' sizes."""
    be, rows = source.backend, whole(source, "descent")
    has_ridge = not (isinstance(ridge, float) and ridge == 0)
    if plan.standardize or plan.tol is not None:
        found, seen = safe_moments(source, ridge, plan.intercept)
        problem = _on_rows(rows, found, seen.units, seen.status, ridge, has_ridge, plan)
    else:
        problem = _on_rows(rows, None, None, None, ridge, has_ridge, plan)
    assert isinstance(problem.A, OnRows)
    return problem._replace(A=problem.A._replace(X=be.cast(rows.X, plan.dtype)))


@compiled
def _on_rows(
    rows: Rows,
    found: Moments | None,
    units: Units | None,
    status: Array | None,
    ridge: Number,
    has_ridge: bool,
    plan: Plan,
) -> Problem:
    """All but X itself, of which a compiled function would return a copy."""
    be, xp, (*stack, m, n), dtype = rows.backend, rows.backend.xp, rows.X.shape, plan.dtype
    weights = be.full((*stack, 1, 1), 1.0) if rows.weights is None else be.cast(rows.weights)
    weight = weights * m if rows.weights is None else xp.sum(weights, axis=-2, keepdims=True)
    shares = weights / weight
    if status is None:  # bad values in X show in the first gradient
        bad = (weight == 0) | (xp.min(weights, axis=-2, keepdims=True) < 0)
        status = be.cast(bad, xp.int32) * Status.BAD_WEIGHTS.value

    coordinates, limits = _raw(be, n), None
    if found is not None and plan.standardize:
        coordinates = _standardised(be, n, found, units, ridge, plan)
    elif found is not None:
        limits = _gradient_limits(be, n, found, units, ridge, plan)
    start = be.full((1, 1), 0.0)
    if plan.start is not None:
        start = coordinates.from_caller(be, *plan.start)[..., 1:, :]
    root_ridge = be.cast(xp.sqrt(ridge / weight), dtype) if has_ridge else None
    flattest = be.full((1, 1), math.inf)
    if root_ridge is not None and m < n:  # outside the row space, only the ridge curves J
        curvatures = (be.cast(root_ridge) * coordinates.gain) ** 2
        flattest = xp.min(xp.where(curvatures > 0, curvatures, math.inf), axis=-2, keepdims=True)
    # The means come out after the product, and take as many digits as they exceed the spread.
    noise = eps(be, dtype) * (1 + be.peaks(coordinates.gain * coordinates.mean.mT))

    A = OnRows(
        X=be.cast(rows.X, dtype),
        root_shares=be.cast(xp.sqrt(shares), dtype),
        root_ridge=root_ridge,
        intercept=be.full((), float(plan.intercept), dtype),
        gain=be.cast(coordinates.gain, dtype) if plan.standardize else None,
        mean=be.cast(coordinates.mean, dtype) if plan.standardize else None,
        start=be.cast(start, dtype),
        noise=be.cast(noise, dtype),
        flattest=be.cast(flattest, dtype),
        gradient_limits=limits,
    )
    origin = _first_residual(be, A, rows.y, shares, plan._replace(start=None))
    residual = origin if plan.start is None else _first_residual(be, A, rows.y, shares, plan)
    return Problem(
        A=A._replace(X=cast(Array, None)),
        coordinates=coordinates,
        residual=be.cast(residual * coordinates.unit, dtype),
        origin=be.cast(origin * coordinates.unit, dtype),
        rest_squared=be.full((1, 1), 0.0, dtype),
        blurred=noise > aims(be, dtype).descent,
        dependent=be.full((*stack, 1, n), False, xp.bool),
        status=status,
    )


def _raw(be: Backend, n: int) -> Coordinates:
    none = be.full((1, n), False, be.xp.bool)
    return Coordinates(be.full((n, 1), 1.0), be.full((1, n), 0.0), be.full((1, 1), 1.0), none)


def _standardised(
    be: Backend, n: int, found: Moments, units: Units | None, ridge: Number, plan: Plan
) -> Coordinates:
    squares, one = found.squares[..., :n], be.full((1, 1), 1.0)
    x_unit, y_unit, _ = units or (one, one, one)
    gain = gains(be, found.centre, squares, squares + penalty(units, ridge), plan) * x_unit
    faint = (gain == 0) & (squares > 0)
    return Coordinates(gain.mT, found.centre.mean[..., :n] / x_unit, y_unit, faint)


def _gradient_limits(
    be: Backend, n: int, found: Moments, units: Units | None, ridge: Number, plan: Plan
) -> Array:
    """Beside large raw columns, a small one's gradient can pass for rounding. Its size tells."""
    xp, weight, mean = be.xp, found.centre.weight, found.centre.mean
    ridged = found.squares[..., :n] + penalty(units, ridge)
    columns = xp.sqrt(ridged / weight + mean[..., :n] ** 2)
    y = xp.sqrt(found.squares[..., n:] / weight + eps(be, plan.dtype) * mean[..., n:] ** 2)
    sizes = unscaled_columns(be, units, xp.concat([columns, y], axis=-1))
    terms = xp.concat([xp.ones_like(weight), sizes[..., :n]], axis=-1)
    return aims(be, plan.dtype).descent * terms.mT * sizes[..., n:]


def _first_residual(be: Backend, A: OnRows, y: Array, shares: Array, plan: Plan) -> Array:
    """In the widest float, and in the caller's units of y."""
    xp, r = be.xp, -be.cast(y)
    coef = be.full((*y.shape[:-2], A.X.shape[-1], y.shape[-1]), 0.0)
    if plan.start is not None:
        coef = plan.start.coef
        r = (r + plan.start.intercept) + be.cast(A.X @ be.cast(coef, plan.dtype))
    if A.mean is None:
        parts = [r * xp.sqrt(shares)]
    else:  # centred in two steps, for a large mean
        mean = xp.sum(shares * r, axis=-2, keepdims=True) * float(plan.intercept)
        left = xp.sum(shares * (r - mean), axis=-2, keepdims=True) * float(plan.intercept)
        parts = [(r - mean - left) * xp.sqrt(shares), mean + left]
    if A.root_ridge is not None:
        parts.append(be.cast(A.root_ridge) * coef)
    return xp.concat(parts, axis=-2)
