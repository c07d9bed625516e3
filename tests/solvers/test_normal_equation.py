import json

import numpy as np
import pytest
import threadpoolctl
from libraries import assert_close, assert_like, host
from oracles import exact, problem

import xpfit
from xpfit._backends import NUMPY

SOLVERS = pytest.mark.parametrize("solve", [xpfit.normal_equation, xpfit.gradient_descent])


@SOLVERS
def test_house_prices(lib, solve):
    areas, prices = np.array([123.0, 150, 87, 102]), np.array([250.0, 320, 160, 220])
    fit = solve(lib(areas), lib(prices))
    assert_close(fit.intercept, -40.0401606426, 1e-10)
    assert_close(fit.coef, [2.4029451138], 1e-10)
    assert_close(fit.coef, [np.cov(areas, prices)[0, 1] / areas.var(ddof=1)])
    residual = prices - host(fit.predict(lib(areas)))
    assert_close([residual.sum(), residual @ areas], [0, 0], atol=1e-9)
    assert fit.status is xpfit.Status.OK


@SOLVERS
def test_red_wine(lib, solve, reference):
    table = np.loadtxt(reference / "files/winequality-red.csv", delimiter=";", skiprows=1)
    expected = json.loads((reference / "files/expected.json").read_bytes())["winequality-red.csv"]
    intercept, *coef = expected["coefficients"].values()
    X, y = lib(table[:, :-1]), lib(table[:, -1])
    fit, rtol = solve(X, y), 1e-10 if solve is xpfit.normal_equation else 1e-6
    assert_close(fit.coef, coef, rtol)
    assert_close(fit.intercept, intercept, rtol)
    assert_close(fit.score(X, y), expected["r_squared"], 1e-10)


@SOLVERS
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("ridge", [0.0, 2.5])
@pytest.mark.parametrize("weighted", [False, True])
def test_weights_ridge_and_targets(lib, solve, weighted, ridge, intercept):
    X, y = problem()
    Y, w = np.column_stack([y, np.cos(y)]), np.arange(60.0) % 4 if weighted else None
    fit = solve(lib(X), lib(Y), weights=lib(w), ridge=ridge, intercept=intercept)
    rtol = 1e-12 if solve is xpfit.normal_equation else 1e-8
    for j in range(2):
        level, coef = exact(X, Y[:, j], w, ridge, intercept)
        shares = np.ones(60) if w is None else w
        loss = (shares @ (X @ coef + level - Y[:, j]) ** 2 + ridge * coef @ coef) / (
            2 * shares.sum()
        )
        assert_close(host(fit.coef)[:, j], coef, rtol)
        assert_close(host(fit.intercept)[j], level, rtol)
        assert_close(host(fit.loss)[j], loss, 1e-11)


@SOLVERS
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_results_keep_library_device_and_dtype(lib, solve, dtype):
    X, y = problem()
    X, y = lib(X, dtype), lib(y)
    fit = solve(X, y)
    extra = fit.condition if solve is xpfit.normal_equation else fit.history
    for result in (fit.coef, fit.intercept, fit.loss, extra, fit.predict(X), fit.score(X, y)):
        assert_like(result, X)
    assert_close(fit.coef, exact(*problem())[1], 1e-5)


@SOLVERS
def test_a_device_without_float64(lib_no_float64, solve):
    X, y = problem()
    fit = solve(lib_no_float64(X), lib_no_float64(y), weights=[1.0] * 60)
    assert_like(fit.coef, lib_no_float64(X))
    assert_close(fit.coef, exact(X, y)[1], 1e-5)


@SOLVERS
@pytest.mark.parametrize("dtype", [np.int8, np.bool_])
def test_integers_become_the_widest_float(lib, solve, dtype):
    X = np.random.default_rng(0).integers(-1, 2, (60, 4)).astype(dtype) * dtype(100)
    y = np.arange(60)
    fit = solve(lib(X), lib(y))
    assert host(fit.coef).dtype == host(fit.predict(lib(X))).dtype == np.float64
    assert_close(fit.coef, exact(X, y)[1], 1e-8)


def test_half_precision_is_fitted_in_float32(lib):
    if lib.name == "strict":
        pytest.skip("the standard has no 16-bit floats")
    X, y = (100 * x.astype(np.float16) for x in problem())
    fit = xpfit.normal_equation(lib(X), lib(y))
    assert host(fit.coef).dtype == np.float32
    assert_close(fit.coef, exact(X, y)[1], 1e-5)


@pytest.mark.parametrize("n", [3, 20, 130])
@pytest.mark.parametrize("weighted", [False, True])
def test_every_layout_gives_the_same_fit_and_stays_as_it_was(n, weighted):
    X, y = problem(900_001 // n, n)
    X, w = np.round(100 * X), np.arange(len(X)) % 3 + 0.5 if weighted else None
    roots = np.sqrt(w if weighted else np.ones(len(X)))
    A = np.column_stack([np.ones(len(X)), X])
    expected = np.linalg.lstsq(A * roots[:, None], y * roots)[0][1:]
    layouts = [X, np.asfortranarray(X), np.repeat(X, 2, 1)[:, ::2], X[::-1].copy()[::-1]]
    for given in [*layouts, X.astype(np.int32), X.astype(">f8")]:
        before = [np.copy(x) for x in (given, y, w)]
        first, second = (xpfit.normal_equation(given, y, weights=w) for _ in range(2))
        assert_close(first.coef, expected, 1e-10)
        np.testing.assert_array_equal(first.coef, second.coef)
        for now, then in zip((given, y, w), before, strict=True):
            np.testing.assert_array_equal(now, then)


@pytest.mark.parametrize(("m", "n"), [(30_001, 70), (3_001, 600)])
def test_many_blocks_and_many_columns(lib, m, n):
    X, y = problem(m, n)
    expected = np.linalg.lstsq(X - X.mean(0), y - y.mean())[0]
    assert_close(lib.solve(X, y).coef, expected, 1e-11)


@pytest.mark.parametrize("n", [1, 10, 50, 100])
def test_a_last_block_of_any_length(n):
    block = NUMPY.blocks.size((10**6, n))
    for extra in (1, 300, 2000):
        X, y = problem(block + extra, n)
        with threadpoolctl.threadpool_limits(1):
            fit = xpfit.normal_equation(X, y)
        assert_close(fit.coef, np.linalg.lstsq(X - X.mean(0), y - y.mean())[0], 1e-11)


@SOLVERS
def test_stacked_problems(lib, solve):
    X, y = map(np.stack, zip(*(problem(seed=seed) for seed in range(3)), strict=True))
    w = 1 + np.cos(y) ** 2
    fit = solve(lib(X), lib(y), weights=lib(w))
    levels, coefs = zip(*map(exact, X, y, w), strict=True)
    assert_close(fit.coef, coefs, 1e-8)
    assert_close(fit.intercept, levels, 1e-8)
    assert_close(fit.status, [0, 0, 0])
    assert_close(fit.predict(lib(X)), np.einsum("bmn,bn->bm", X, coefs) + np.c_[list(levels)], 1e-8)
    assert fit.score(lib(X), lib(y)).shape == fit.loss.shape == (3,)


def test_a_stack_that_is_solved_in_pieces():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(2, 1, (3000, 50, 5)), rng.normal(size=(3000, 50, 2))
    X[2500, :, 1] = X[2500, :, 0]
    with pytest.warns(xpfit.RankWarning, match="columns 0, 1 are dependent in problem 2500"):
        fit = xpfit.normal_equation(X, Y)
    assert_close(fit.coef, np.linalg.pinv(X - X.mean(1, keepdims=True), rtol=1e-10) @ Y, atol=1e-12)


def test_predict_takes_a_vector_as_one_row(lib):
    X, y = problem()
    fit = lib.solve(X, y)
    assert_close(fit.predict(lib(X[0])), host(fit.predict(lib(X)))[0])
    assert_like(fit.predict(X[:2].tolist()), lib(X))
    with pytest.raises(ValueError, match=r"4 columns.*\(60, 3\)"):
        fit.predict(lib(X[:, :3]))


def test_condition_is_that_of_the_standardised_columns(lib):
    X, y = problem(condition=1e4)
    X = X * [1, 1e6, 1e-6, 1]
    fit = lib.solve(X, y)
    assert fit.rank == 4
    assert_close(fit.condition, np.linalg.cond((X - X.mean(0)) / X.std(0)), 0.2)


def test_the_loss_of_a_near_perfect_fit(lib):
    X, y = problem(noise=1e-9)
    level, coef = exact(X, y)
    assert_close(lib.solve(X, y).loss, np.mean((X @ coef + level - y) ** 2) / 2, 1e-5)
