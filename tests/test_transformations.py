"""jit, vmap and derivatives, and the settings that a fit must neither obey nor disturb."""

import functools
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
import threadpoolctl
import torch
from libraries import JAX, TORCH, assert_close, host
from oracles import exact, problem, textbook

import xpfit

pytestmark = pytest.mark.filterwarnings("ignore::xpfit.RankWarning")


def outcome(X, y, w, ridge, intercept=True):
    fit = xpfit.normal_equation(X, y, weights=w, ridge=ridge, intercept=intercept)
    return (fit.coef**2).sum() + fit.coef[0].sum() + 3 * fit.intercept.sum() + 5 * fit.loss.sum()


def along(function, point, direction, step=1e-4):
    """The first and second derivative along a direction, by differences of NumPy fits."""
    f = [
        function(*(x + t * step * d for x, d in zip(point, direction, strict=True)))
        for t in (-2, -1, 0, 1, 2)
    ]
    return np.dot(f, [1, -8, 0, 8, -1]) / (12 * step), np.dot(f, [-1, 16, -30, 16, -1]) / (
        12 * step**2
    )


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


def test_vmap_with_members_of_every_kind():
    X, y = map(np.stack, zip(*(problem(condition=c) for c in (1, 1e8, 1, 1, 1, 1)), strict=True))
    w, ridge = np.ones((6, 60)), np.zeros(6)
    X[2, :, 1], X[3, 0, 0], w[4, 7], ridge[5] = X[2, :, 0], np.inf, -1, -1
    solve = jax.vmap(lambda X, y, w, r: xpfit.normal_equation(X, y, weights=w, ridge=r))
    fit = jax.jit(solve)(X, y, w, ridge)
    names = ["OK", "OK", "RANK_DEFICIENT", "NOT_FINITE", "BAD_WEIGHTS", "BAD_RIDGE"]
    assert [xpfit.Status(int(status)).name for status in fit.status] == names
    assert_close(fit.coef[:3], [exact(X[i], y[i])[1] for i in range(3)])
    assert np.isnan(fit.coef[3:]).all()
    assert np.isnan(fit.loss[3:]).all()
    assert fit.predict(JAX(X)).shape == (6, 60)


def test_a_fit_is_a_pytree():
    X, y = map(JAX, problem())
    for fit in (xpfit.normal_equation(X, y), xpfit.gradient_descent(X, y)):
        assert_close(jax.jit(lambda fit, X: fit.predict(X))(fit, X), fit.predict(X))


def test_descent_under_jit():
    X, y = problem(offset=0)

    @jax.jit
    def descend(X, rate):
        return xpfit.gradient_descent(X, JAX(y), learning_rate=rate, epochs=300, standardize=False)

    fit = descend(X, 0.5)
    assert fit.status == xpfit.Status.OK
    assert fit.history.shape == (300,)
    assert_close(fit.history[: fit.epochs], textbook(X, y, 0.5, int(fit.epochs))[0], 1e-11)
    assert np.isnan(fit.history[fit.epochs :]).all()
    assert descend(X, 1e-3).status == xpfit.Status.NOT_CONVERGED
    for fit, status in ((descend(X, 5.0), "DIVERGED"), (descend(X * np.nan, 0.5), "NOT_FINITE")):
        assert fit.status == xpfit.Status[status]
        assert np.isnan(fit.coef).all()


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


@pytest.mark.filterwarnings("ignore:.*torch.jit.script:DeprecationWarning")
def test_torch_transforms_that_are_not_supported_raise():
    X, y = map(TORCH, problem())
    with pytest.raises(NotImplementedError, match="forward mode"):
        torch.func.jvp(lambda y: xpfit.normal_equation(X, y).coef, (y,), (y,))
    with pytest.raises(TypeError, match="stacked"):
        torch.func.vmap(lambda y: xpfit.normal_equation(X, y).coef)(torch.stack([y, y]))


def test_jax_compiles_once_for_a_shape(caplog):
    def run(seed, ridge, epochs):
        X, y = map(JAX, problem(61, 5, condition=1e3, seed=seed))
        xpfit.normal_equation(X, y, ridge=ridge)
        xpfit.gradient_descent(X, y, ridge=ridge, epochs=epochs)

    with jax.log_compiles():
        run(0, 0.0, 1000)
        assert "Compiling" in caplog.text
        caplog.clear()
        run(1, 1e-9, 2000)
    assert "Compiling" not in caplog.text


def test_jax_products_have_full_precision():
    point = [np.float32(x) for x in case("ridge")[0]]
    with jax.enable_x64(False), jax.default_matmul_precision("bfloat16"):
        text = jax.jit(jax.value_and_grad(outcome)).lower(*point).as_text()
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products
    assert all("HIGHEST" in product for product in products)


@pytest.mark.filterwarnings("ignore:Please use the new API settings")  # PyTorch 2.9, of the test
def test_torch_settings_neither_matter_nor_change():
    X, y = (x.astype(np.float32) for x in problem(3000, 40))
    flags = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu"):
            fit = TORCH.solve(X, y)
            predicted = fit.predict(TORCH(X))
            assert torch.is_autocast_enabled("cpu")
        assert [flag.fp32_precision for flag in flags] == ["tf32", "bf16"]
    finally:
        torch.set_float32_matmul_precision("highest")
    expected = xpfit.normal_equation(X.astype(float), y.astype(float))
    assert_close(fit.coef, expected.coef, 1e-5)
    assert_close(predicted, expected.predict(X.astype(float)), atol=1e-4)


def test_fits_from_several_threads(lib):
    problems = [problem(100_000, 10, seed=seed) for seed in range(8)]
    before = threadpoolctl.threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda data: lib.solve(*data), problems))
    assert threadpoolctl.threadpool_info()[: len(before)] == before
    for fit, (X, y) in zip(fits, problems, strict=True):
        assert_close(host(fit.coef), np.linalg.lstsq(X - X.mean(0), y - y.mean())[0])


def test_importing_and_fitting_load_no_optional_library():
    code = "import sys, xpfit; xpfit.normal_equation([0, 1, 2], [1, 2, 4]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    optional = {"jax", "torch", "scipy", "pandas", "narwhals", "dask", "sklearn", "matplotlib"}
    assert not optional & set(loaded)
