import functools

import jax
import numpy as np
import pytest
import torch
from libraries import JAX, TORCH, assert_close
from oracles import along, problem

import xpfit

pytestmark = pytest.mark.filterwarnings("ignore::xpfit.RankWarning")


def outcome(X, y, w, ridge, intercept=True):
    fit = xpfit.normal_equation(X, y, weights=w, ridge=ridge, intercept=intercept)
    return (fit.coef**2).sum() + fit.coef[0].sum() + 3 * fit.intercept.sum() + 5 * fit.loss.sum()


def case(kind):
    """A point, and a direction from it along which the rank stays the same."""
    rng = np.random.default_rng(0)
    X, y = problem(*((5, 8) if "wide" in kind else (12, 3)))
    point = [
        X,
        np.column_stack([y, np.cos(y)]),
        rng.uniform(1, 2, len(X)),
        np.array(0.7 * ("ridge" in kind)),
    ]
    direction = [rng.standard_normal(x.shape) for x in point[:3]] + [point[3] / 2]
    if kind == "dependent":  # column 2 stays a multiple of column 0, but not the same multiple
        X[:, 2], direction[0][:, 0] = 2 * X[:, 0], 0
        direction[0][:, 2] = X[:, 0]
    return point, direction


KINDS = pytest.mark.parametrize("kind", ["plain", "ridge", "wide", "wide ridge", "dependent"])


@KINDS
def test_jax_derivatives(kind):
    point, direction = case(kind)
    first, second = along(outcome, point, direction)
    point, direction = tuple(map(JAX, point)), tuple(map(JAX, direction))
    gradient, bend = jax.jvp(jax.grad(outcome, (0, 1, 2, 3)), point, direction)
    for found, expected, rtol in ((gradient, first, 1e-8), (bend, second, 1e-4)):
        assert_close(
            sum((g * d).sum() for g, d in zip(found, direction, strict=True)), expected, rtol
        )
    assert_close(jax.jvp(outcome, point, direction)[1], first, 1e-8)


@KINDS
@pytest.mark.parametrize("intercept", [True, False])
def test_torch_derivatives(kind, intercept):
    point, direction = case(kind)
    first, second = along(functools.partial(outcome, intercept=intercept), point, direction)
    point = [TORCH(x).requires_grad_() for x in point]
    value = outcome(*point, intercept)
    for expected, rtol in ((first, 1e-8), (second, 1e-4)):
        gradient = torch.autograd.grad(value, point, create_graph=True)
        value = sum((g * TORCH(d)).sum() for g, d in zip(gradient, direction, strict=True))
        assert_close(value, expected, rtol)


def test_equal_singular_values():
    X, y = np.array([[1.0, 0], [0, 1], [1, 0], [0, 1]]), [1.0, 2, 3, 5]
    expected = [[-1.5, -2.25], [-1.75, -2.5], [-0.5, -1.25], [-0.25, -1]]

    def total(X):
        return xpfit.normal_equation(X, y, intercept=False).coef.sum()

    tensor = TORCH(X).requires_grad_()
    total(tensor).backward()
    for gradient in (tensor.grad, torch.func.grad(total)(TORCH(X)), jax.grad(total)(JAX(X))):
        assert_close(gradient, expected)


@pytest.mark.parametrize("x64", [True, False])
def test_compositions(x64):
    (X, y, w, _), _ = case("ridge")
    ridges = np.array([0.1, 2.0])
    expected = [along(outcome, (X, y, w, r), (0, 0, 0, 1))[0] for r in ridges]
    with jax.enable_x64(x64):
        of_ridge = functools.partial(outcome, *map(jax.numpy.asarray, (X, y, w)))
        inside = jax.jit(jax.vmap(jax.grad(of_ridge)))(ridges)
        outside = jax.grad(lambda r: jax.vmap(jax.jit(of_ridge))(r).sum())(
            jax.numpy.asarray(ridges)
        )
    assert_close(inside, expected, 1e-8 if x64 else 1e-4)
    assert_close(outside, expected, 1e-8 if x64 else 1e-4)


def test_descent_refuses_to_be_differentiated():
    X, y = problem()
    with pytest.raises(NotImplementedError, match="normal_equation can"):
        jax.grad(lambda y: xpfit.gradient_descent(JAX(X), y).coef.sum())(JAX(y))
    fit = xpfit.gradient_descent(TORCH(X), TORCH(y).requires_grad_())
    with pytest.raises(NotImplementedError, match="normal_equation can"):
        fit.coef.sum().backward()


def test_no_derivative_is_silently_zero():
    X, y = problem()
    rows = xpfit.Accumulator().update(JAX(X), JAX(y))
    for function in (
        lambda r: rows.solve(r).coef.sum(),
        lambda r: xpfit.ridge_path(JAX(X), JAX(y), r[None]).coef.sum(),
        lambda r: xpfit.cross_validate(JAX(X), JAX(y), ridge=r).mse.sum(),
        lambda r: xpfit.normal_equation(JAX(X), JAX(y), ridge=r).predict(X).sum(),
    ):
        with pytest.raises((NotImplementedError, TypeError)):
            jax.grad(function)(JAX(1.0))
    with pytest.raises(ValueError, match="row 0"):
        jax.grad(lambda X: xpfit.normal_equation(X, JAX(y)).coef.sum())(JAX(X * np.nan))
