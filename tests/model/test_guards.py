"""The gradient of every public function is whole, or else an error."""

import copy

import jax
import numpy as np
import pytest
from libraries import JAX, NUMPY, TORCH, assert_close
from oracles import along, exact, problem

import xpfit
from xpfit import metrics

POINT = [*problem(12, 3), np.linspace(1, 2, 12)]
DIRECTION = [np.cos(7 * x) for x in POINT]


def fit(X, y, w):
    return xpfit.normal_equation(X, y, weights=w)


def found(X, y, w):
    return xpfit.summary(fit(X, y, w), X, y, weights=w)


def stream(X, y, w):
    return xpfit.Accumulator().update(X, y, w)


RIGHT = {
    "predict": lambda X, y, w: fit(X, y, w).predict(X),
    "score": lambda X, y, w: fit(X, y, w).score(X * X, y, weights=w),
    "loss": lambda X, y, w: xpfit.loss(X, y, X[0], y[0], weights=w),
    "gradient": lambda X, y, w: xpfit.gradient(X, y, X[0], y[0], weights=w)[0],
    "standardize": lambda X, y, w: xpfit.standardize(X, weights=w)[0],
    "zscore": lambda X, y, w: xpfit.standardize(X, weights=w)[1](X * X),
    "polynomial": lambda X, y, w: xpfit.polynomial(X, 3),
    "split": lambda X, y, w: xpfit.split(X, y, weights=w)[0],
    "r2": lambda X, y, w: metrics.r2(y, X[:, 0], weights=w),
    "rmse": lambda X, y, w: metrics.rmse(y, X[:, 0], weights=w),
    "absolute": lambda X, y, w: metrics.absolute(y, X[:, 0], weights=w),
}
REFUSED = {
    "descent": lambda X, y, w: xpfit.gradient_descent(X, y, weights=w).predict(X),
    "ridge_path": lambda X, y, w: xpfit.ridge_path(X, y, [1.0], weights=w).predict(X),
    "ridge_cv": lambda X, y, w: xpfit.ridge_cv(X, y, [1.0], weights=w).predict(X),
    "cv_error": lambda X, y, w: xpfit.ridge_cv(X, y, [1.0], weights=w).cv_error,
    "mse": lambda X, y, w: xpfit.cross_validate(X, y, 2, weights=w).mse,
    "folds": lambda X, y, w: xpfit.cross_validate(X, y, 2, weights=w).fit.predict(X),
    "stream": lambda X, y, w: stream(X, y, w).solve().predict(X),
    "a stream's copy": lambda X, y, w: copy.deepcopy(stream(X, y, w)).solve().predict(X),
    "stream's score": lambda X, y, w: stream(X, y, w).solve().score(X, y),
    "stderr": lambda X, y, w: found(X, y, w).stderr,
    "band": lambda X, y, w: found(X, y, w).confidence_band(X)[0],
    "leverage": lambda X, y, w: found(X, y, w).leverage,
}


def total(function, X, y, w):
    """With a term of its own, so that a dropped graph does not show as an error."""
    return (function(X, y, w) ** 3).sum() + X.sum() + y.sum() + w.sum()


def slope(library, function):
    point = list(map(library, POINT))
    if library is JAX:
        parts = jax.grad(total, (1, 2, 3))(function, *point)
    else:
        total(function, *(x.requires_grad_() for x in point)).backward()
        parts = [x.grad for x in point]
    return sum((part * library(d)).sum() for part, d in zip(parts, DIRECTION, strict=True))


@pytest.mark.parametrize("name", RIGHT)
@pytest.mark.parametrize("library", [TORCH, JAX], ids=["torch", "jax"])
def test_it_is_right(library, name):
    expected = along(lambda *x: total(RIGHT[name], *map(NUMPY, x)), POINT, DIRECTION)[0]
    assert_close(slope(library, RIGHT[name]), expected, 1e-7)


@pytest.mark.parametrize("name", REFUSED)
@pytest.mark.parametrize("library", [TORCH, JAX], ids=["torch", "jax"])
def test_it_is_refused(library, name):
    with pytest.raises((NotImplementedError, TypeError), match=r"be differentiated|be traced"):
        slope(library, REFUSED[name])


def test_standardize_ignores_a_change_of_scale():
    scale = TORCH(1.0).requires_grad_()
    (xpfit.standardize(scale * TORCH(POINT[0]))[0] ** 3).sum().backward()
    assert_close(scale.grad, 0, atol=1e-12)


def hard_table(kind):
    rng = np.random.default_rng(0)
    years, indicators = rng.integers(1990, 2024, (30, 1)), np.eye(3)[np.arange(30) % 3]
    return {
        "years and indicators": np.column_stack([years, years**2, indicators]),
        "a total": rng.integers(0, [1e6, 10], (30, 2)) @ [[1.0, 0, 1], [0, 1, 1]],
        "wide, one large": rng.standard_normal((6, 9)) * [1e8, *[1] * 8],
        "wide, all large": rng.standard_normal((6, 9)) * 1e8,
    }[kind]


@pytest.mark.filterwarnings("ignore::xpfit.RankWarning")
@pytest.mark.parametrize("ridge", [0.0, 1.0])
@pytest.mark.parametrize(
    "kind", ["years and indicators", "a total", "wide, one large", "wide, all large"]
)
def test_the_gradient_of_a_fit_of_least_norm_on_columns_of_any_size(kind, ridge):
    X = hard_table(kind)
    y = TORCH(np.cos(np.arange(len(X)))).requires_grad_()
    xpfit.normal_equation(TORCH(X), y, ridge=ridge).predict(TORCH(X))[0].backward()
    fits = [exact(X, unit, ridge=ridge) for unit in np.eye(len(X))]  # the fit is linear in y
    assert_close(y.grad, [level + X[0] @ coef for level, coef in fits], atol=1e-9)


@pytest.mark.filterwarnings("ignore::xpfit.RankWarning")
@pytest.mark.parametrize("ridge", [0.0, 1.0])
@pytest.mark.parametrize("kind", ["wide, one large", "wide, all large"])
def test_the_same_by_the_columns(kind, ridge):
    X, y = hard_table(kind), np.cos(np.arange(6))
    direction, tensor = np.cos(7 * X) * X.std(0), TORCH(X).requires_grad_()
    xpfit.normal_equation(tensor, TORCH(y), ridge=ridge).coef[1].backward()
    expected = along(lambda X: exact(X, y, ridge=ridge)[1][1], [X], [direction])[0]
    assert_close((tensor.grad * TORCH(direction)).sum(), expected, 1e-7)


AT_A_ZERO = {
    "rmse": lambda X, y, w: metrics.rmse(y, X[:, 0], weights=w),
    "r2": lambda X, y, w: metrics.r2(y, X[:, 0], weights=w),
    "score": lambda X, y, w: fit(X, y, w).score(X * X, y, weights=w),
    "wide": lambda X, y, w: xpfit.normal_equation(X.T, y[:3], weights=w[:3], ridge=0.5).coef[0],
}


@pytest.mark.parametrize("name", AT_A_ZERO)
def test_the_gradient_by_a_weight_of_zero(name):
    (X, y, _), w, step = POINT, np.arange(12.0), 1e-7 * np.eye(12)[0]
    tensor = TORCH(w).requires_grad_()
    AT_A_ZERO[name](TORCH(X), TORCH(y), tensor).backward()
    expected = (AT_A_ZERO[name](X, y, w + step) - AT_A_ZERO[name](X, y, w)) / 1e-7
    assert_close(tensor.grad[0], expected, 1e-4)


def test_an_exact_target_leaves_the_gradient_of_another_finite():
    predicted = TORCH([[1.0, 1], [2, 4]]).requires_grad_()
    metrics.rmse(TORCH([[1.0, 1], [2, 2]]), predicted)[1].backward()
    assert_close(predicted.grad, [[0, 0], [0, 0.5**0.5]])
