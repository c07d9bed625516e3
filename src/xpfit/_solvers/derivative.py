"""Derivatives of a fit, from the condition that defines it: the gradient of J is zero."""

import functools
import math
from typing import Any, NamedTuple

from xpfit._backends import Array, Backend, Number, compiled
from xpfit._data.rows import Labels, Rows
from xpfit._data.source import Data, Source
from xpfit._factor.centre import centre_of
from xpfit._factor.ladder import factorize
from xpfit._factor.units import unscaled_inverse
from xpfit._floats.precision import aims
from xpfit._solvers.solution import Solution


class _Problem(NamedTuple):
    """What the fit is a function of. X and y are centred."""

    X: Array
    y: Number
    weights: Array
    ridge: Array

    def gradient(self, be: Backend, coef: Array) -> Array:
        """Xᵀ w (X θ - y) + ridge θ."""
        return be.algebra.cross(self.X, self.weights * (self.X @ coef - self.y)) + self.ridge * coef


class _Known(NamedTuple):
    """The fit at the given inputs, held constant. W = R⁻¹ whitens the rows: D = X W."""

    coef: Array
    W: Array
    X: Array
    weights: Array
    ridge: Array
    turns: Array  # 1 where the solution is one of many, and so turns with the row space

    def along(self, v: Array) -> Array:
        """D v."""
        return self.X @ (self.W @ v)

    def loads(self, be: Backend, v: Array) -> Array:
        """Dᵀ v."""
        return self.W.mT @ be.algebra.cross(self.X, v)

    def unexplained(self, be: Backend, v: Array) -> Array:
        """(I - D Dᵀ w) v."""
        return v - self.along(self.loads(be, self.weights * v))

    def outside(self, be: Backend, v: Array) -> Array:
        """The part of v outside the row space. A large column's entry needs the second round."""
        homogeneous = _Problem(self.X, 0.0, self.weights, self.ridge)
        for _ in range(2):
            v = v - self.W @ (self.W.mT @ homogeneous.gradient(be, v))
        return v


def differentiable(data: Data, solution: Solution, ridge: Number, intercept: bool) -> Solution:
    """The solution, with derivatives of every order by the data's arrays and the ridge."""
    be, n, rank = data.backend, data.shape[-1], solution.rank
    if be.derivatives.name is None:
        return solution
    if not data.undivided:
        return solution.without_derivative(data, ridge)
    assert rank is not None
    unique = solution.inverse is not None and be.readable(rank) and not be.any(rank < n)
    coef, constant, loss = be.derivatives.as_if(
        (solution.coef, solution.intercept, solution.loss),
        functools.partial(_model, be, intercept, data.dtype, unique),
        (solution.coef, solution.inverse, rank),
        (*data.inputs, ridge),
    )
    return solution._replace(coef=coef, intercept=constant, loss=loss)


@compiled
def _model(
    be: Backend,
    intercept: bool,
    dtype: Any,
    unique: bool,
    known: tuple[Array, Array, Array],
    X: Array,
    y: Array,
    weights: Array,
    ridge: Array,
) -> tuple[Array, Array, Array]:
    """The fit as a smooth function of its inputs, near those for which it is known."""
    xp, (coef, W, rank) = be.xp, known
    ridge, wide = xp.zeros_like(rank) + ridge, W is None
    if wide:
        W = _inverse(Rows(be, X, y, weights).each(be.detach), be.detach(ridge), intercept, dtype)
    X, y = be.cast(X), be.cast(y)
    weights = xp.ones_like(y[..., :1]) if weights is None else be.cast(weights)
    (X, x_mean), (y, y_mean) = (_centred(be, x, weights, intercept) for x in (X, y))
    problem, turns = _Problem(X, y, weights, ridge), be.cast((rank < X.shape[-1]) | wide)
    at = _Known(coef, W, be.detach(X), be.detach(weights), be.detach(ridge), turns)
    coef = _unique(be, problem, at) if unique else _of_least_norm(be, problem, at)
    r = X @ coef - y
    squares = xp.sum(weights * r * r, axis=-2, keepdims=True) + ridge * be.squares(coef)
    return coef, y_mean - x_mean @ coef, squares / (2 * xp.sum(weights, axis=-2, keepdims=True))


def _inverse(rows: Rows, ridge: Array, intercept: bool, dtype: Any) -> Array:
    be = rows.backend
    system = factorize(Source(rows, dtype, Labels()), ridge, intercept, aims(be, dtype).factor)
    return unscaled_inverse(be, system.units, system.inverse)


def _unique(be: Backend, problem: _Problem, known: _Known) -> Array:
    """θ = θ₀ + W z, where z is the root of Wᵀ ∇J. The Jacobian of that is the identity."""

    def whitened_gradient(z: Array, coef: Array, W: Array, *problem: Array) -> Array:
        return W.mT @ _Problem(*problem).gradient(be, coef + W @ z)

    zero = be.xp.zeros_like(known.W.mT @ known.coef)
    return known.coef + known.W @ be.derivatives.implicit(
        whitened_gradient, zero, (known.coef, known.W, *problem)
    )


def _of_least_norm(be: Backend, problem: _Problem, known: _Known) -> Array:
    """θ = Xᵀ w b for a dual b. That sum would cancel, so only its turn (X - X₀)ᵀ w b is made."""
    xp, q, count = be.xp, known.W.shape[-1], len(problem)

    def solution(unknown: Array, problem: _Problem, known: _Known) -> tuple[Array, Array]:
        """θ, and the turn."""
        z, dual = unknown[..., :q, :], unknown[..., q:, :]
        moved = problem.X - xp.where(known.weights > 0, known.X, 0.0)
        turn = known.turns * be.algebra.cross(moved, problem.weights * dual)
        return known.coef + known.W @ z + known.outside(be, turn), turn

    def conditions(unknown: Array, *arrays: Array) -> Array:
        """Zero at the fit. Their Jacobian is the identity, but for the dual's dependence on z."""
        problem, known = _Problem(*arrays[:count]), _Known(*arrays[count:])
        coef, turn = solution(unknown, problem, known)
        on_dual = _dual_error(be, problem, known, unknown[..., q:, :], coef, turn)
        return xp.concat([known.W.mT @ problem.gradient(be, coef), on_dual], axis=-2)

    z, fixed = xp.zeros_like(known.W.mT @ known.coef), _Problem._make(map(be.detach, problem))
    dual = -_dual_error(be, fixed, known, xp.zeros_like(fixed.y), known.coef, 0.0)
    unknown = be.derivatives.implicit(conditions, xp.concat([z, dual], axis=-2), (*problem, *known))
    return solution(unknown, problem, known)[0]


def _dual_error(
    be: Backend, problem: _Problem, known: _Known, dual: Array, coef: Array, turn: Number
) -> Array:
    """Where the data holds the fit, X₀ᵀ w b = θ - turn. Where a ridge does, b = r / ridge."""
    xp, ridge = be.xp, be.xp.where(problem.ridge > 0, problem.ridge, math.inf)
    weighted = xp.where(known.weights > 0, problem.weights * dual, 0.0)
    by_data = known.along(known.loads(be, weighted) - known.W.mT @ (coef - turn))
    by_ridge = dual - (problem.y - problem.X @ coef) / ridge
    # Twice, since a small ridge magnifies the rounding of r.
    error = by_data + known.unexplained(be, by_data + known.unexplained(be, by_ridge))
    return xp.where(known.turns > 0, error, dual)


def _centred(be: Backend, x: Array, weights: Array, intercept: bool) -> tuple[Array, Array]:
    if not intercept:
        return x, be.xp.zeros_like(x[..., :1, :])
    centre = centre_of(be, x, weights)
    return x - centre.shift - centre.offset, centre.mean
