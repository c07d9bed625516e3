"""Derivatives of a fit, from the condition that defines it: the gradient of J is zero."""

import functools
from typing import Any, NamedTuple, NoReturn

from xpfit._backends import Array, Backend, compiled
from xpfit._core import ladder
from xpfit._core.answer import Answer, unscaled_root
from xpfit._core.precision import targets
from xpfit._data.rows import Labels, Rows, Source


class _Hessian(NamedTuple):
    X: Array  # centred
    weights: Array
    ridge: Array

    def times(self, be: Backend, v: Array) -> Array:
        return be.cross(self.X, self.weights * (self.X @ v)) + self.ridge * v


class _Inverse(NamedTuple):
    """The Hessian's pseudo-inverse at the known fit, held constant."""

    root: Array
    rank: Array
    X: Array
    weights: Array
    ridge: Array

    def times(self, be: Backend, wide: bool, v: Array) -> Array:
        u, penalised = self.root @ (self.root.mT @ v), self.ridge > 0
        if not wide:
            return u
        # The root covers only the row space. Outside that, the ridge alone curves J.
        outside = (v - _Hessian(*self[2:]).times(be, u)) / be.xp.where(penalised, self.ridge, 1.0)
        return u + be.xp.where(penalised, outside, 0.0)


def differentiable(source: Source, answer: Answer, ridge: Array, intercept: bool) -> Answer:
    """``answer``, with derivatives of every order by the source's arrays and the ridge."""
    be = source.backend
    model = functools.partial(_model, be, intercept, source.dtype)
    coef, constant, loss = be.with_derivative(
        answer[:3],
        model if type(source) is Source else no_derivative,
        (answer.coef, answer.root, answer.rank),
        (*source.rows[1:4], ridge),
    )
    return answer._replace(coef=coef, intercept=constant, loss=loss)


def without_derivative(source: Source, results: dict[str, Array], *more: Any) -> dict[str, Array]:
    """Results whose derivatives by the source's arrays or by ``more`` raise, and are not zero."""
    values, inputs = tuple(results.values()), (*source.rows[1:4], *more)
    guarded = source.backend.with_derivative(values, no_derivative, (), inputs)
    return dict(zip(results, guarded, strict=True))


def no_derivative(*_: Any) -> NoReturn:
    raise NotImplementedError(
        "this result cannot be differentiated; the fit of normal_equation can, on rows in memory. "
        "To use it as a constant, detach the data that it is made from"
    )


@compiled
def _model(
    be: Backend,
    intercept: bool,
    dtype: Any,
    known: tuple[Array, Array, Array],
    X: Array,
    y: Array,
    weights: Array,
    ridge: Array,
) -> tuple[Array, Array, Array]:
    """The fit as a smooth function of its inputs, near those for which it is known."""
    xp, (coef, root, rank) = be.xp, known
    ridge, wide = xp.zeros_like(rank) + ridge, root is None
    if wide:
        root = _root(Rows(be, *map(be.detach, (X, y, weights))), be.detach(ridge), intercept, dtype)
    X, y = be.cast(X), be.cast(y)
    weights = xp.ones_like(y[..., :1]) if weights is None else be.cast(weights)
    (X, x_mean), (y, y_mean) = (_centred(be, x, weights, intercept) for x in (X, y))
    hessian = _Hessian(X, weights, ridge)
    frozen = _Inverse(root, rank, *map(be.detach, hessian))
    newton_step = functools.partial(_newton_step, be, wide)
    coef = _lift(be, wide, be.root(newton_step, coef, (y, *hessian, *frozen)), hessian, frozen)
    r = X @ coef - y
    squares = xp.sum(weights * r * r, axis=-2, keepdims=True) + ridge * be.squares(coef)
    return coef, y_mean - x_mean @ coef, squares / (2 * xp.sum(weights, axis=-2, keepdims=True))


def _root(rows: Rows, ridge: Array, intercept: bool, dtype: Any) -> Array:
    accuracy = targets(rows.backend, dtype).factor
    source, system, _ = ladder.decompose(Source(rows, dtype, Labels()), ridge, intercept, accuracy)
    return unscaled_root(rows.backend, system.root, source.rows.units)


def _newton_step(be: Backend, wide: bool, u: Array, y: Array, *arrays: Array) -> Array:
    """Zero at the fit. With the Hessian frozen there, its Jacobian is the identity."""
    hessian, frozen = _Hessian(*arrays[:3]), _Inverse(*arrays[3:])
    X, weights, ridge = hessian
    coef = _lift(be, wide, u, hessian, frozen)
    return frozen.times(be, wide, be.cross(X, weights * (X @ coef - y)) + ridge * coef)


def _lift(be: Backend, wide: bool, u: Array, hessian: _Hessian, frozen: _Inverse) -> Array:
    """With dependent columns, the solution of least norm turns with the row space."""
    return be.xp.where(frozen.rank < u.shape[-2], hessian.times(be, frozen.times(be, wide, u)), u)


def _centred(be: Backend, x: Array, weights: Array, intercept: bool) -> tuple[Array, Array]:
    if not intercept:
        return x, be.xp.zeros_like(x[..., :1, :])
    shares = weights / be.xp.sum(weights, axis=-2, keepdims=True)
    shift = be.detach(be.cross(shares, x))
    offset = be.cross(shares, x - shift)
    return x - shift - offset, shift + offset
