"""Inputs that established tools get wrong, and dependent columns of every kind."""

import contextlib

import numpy as np
import pytest
import threadpoolctl
from hypothesis import given
from hypothesis import strategies as st
from libraries import NUMPY, assert_close, host, peak_of
from oracles import exact, problem

import xpfit

A, B = np.array([1.0, 2, 0, 4, 1]), np.array([0.0, 1, 3, 1, 1])


def deficient(lib, X, y, weights=None, match=None, **options):
    """Solve, expecting the warning; under jit there is only the status."""
    with contextlib.nullcontext() if lib.jit else pytest.warns(xpfit.RankWarning, match=match):
        fit = lib.solve(X, y, weights, **options)
    assert fit.status == xpfit.Status.RANK_DEFICIENT
    return fit


@pytest.mark.many_shapes
def test_mixed_units(lib_or_jit):
    a, b = 1e7 * (np.arange(40) % 7), np.arange(40) % 2
    fit = lib_or_jit.solve(np.column_stack([a, b]), 3 + 1e-7 * a + 5 * b)
    assert_close(fit.coef, [1e-7, 5])
    assert_close(fit.intercept, 3)


@pytest.mark.many_shapes
def test_large_offset(lib_or_jit):
    fit = lib_or_jit.solve(1.7e12 + 3.6e6 * np.arange(24), 10.0 + np.arange(24))
    assert_close(fit.coef, [1 / 3.6e6])
    assert_close(fit.intercept, 10 - 1.7e12 / 3.6e6)


@pytest.mark.many_shapes
def test_float32_sums(any_lib):
    a, b = 5000 + np.arange(200_000) % 101, 3000 + np.arange(200_000) % 37
    fit = any_lib.solve(np.column_stack([a, b]), 7 + 2 * a - b, dtype=np.float32)
    assert_close(fit.coef, [2, -1], 1e-6)
    assert_close(fit.intercept, 7, atol=0.01)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.many_shapes
def test_shifted_copy(any_lib, dtype):
    c = np.arange(50) / 10
    X, y = np.column_stack([c, c + 273.15]), 1 + 4 * c + 0.5 * np.sin(np.arange(50))
    fit = deficient(any_lib, X, y, dtype=dtype)
    rtol = 1e-7 if dtype == np.float64 and any_lib.double else 1e-4
    assert fit.rank == 1
    assert_close(fit.coef, [1.9899437] * 2, rtol)
    assert_close(fit.intercept, -542.5022, rtol)


def test_dummy_trap(any_lib):
    i = np.arange(6000)
    X, y = np.column_stack([np.ones(6000), np.eye(3)[i % 3]]), 2.0 * (i % 3) + 3 - 2 * (i // 3 % 2)
    fit = deficient(any_lib, X, y, match="columns 0, 1, 2, 3 are dependent", intercept=False)
    assert fit.rank == 3
    assert_close(fit.coef, [3, -1, 1, 3], 1e-12 if any_lib.double else 1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.many_shapes
def test_dummy_trap_in_many_rows(any_lib, dtype):
    group = np.sort(np.random.default_rng(0).integers(0, 3, 400_000))
    fit = deficient(any_lib, np.eye(3)[group], 2.0 * group, dtype=dtype)
    assert fit.rank == 2
    assert_close(
        fit.coef, [-2, 0, 2], atol=1e-12 if dtype == np.float64 and any_lib.double else 2e-5
    )


@pytest.mark.many_shapes
def test_sum_of_columns(lib_or_jit):
    fit = deficient(lib_or_jit, np.column_stack([A, B, A + B]), np.arange(1.0, 6), intercept=False)
    assert fit.rank == 2
    assert_close(fit.coef, [2 / 15, 8 / 15, 2 / 3])


@pytest.mark.parametrize("s", [1e8, 1e150])
@pytest.mark.many_shapes
def test_dependent_and_badly_scaled(lib_or_jit, s):
    X = np.column_stack([s * A, 2 * s * A, B / s])
    fit = deficient(lib_or_jit, X, A + B, match="columns 0, 1 are", intercept=False)
    assert fit.rank == 2
    assert_close(fit.coef, [0.2 / s, 0.4 / s, s])


def test_zero_weights(lib):
    x, y = np.arange(8.0), np.array([1.0, 3, 2, 5, 4, 7, 0, 0])
    assert_close(lib.solve(x, y, [1.0] * 6 + [0] * 2).coef, exact(x[:6], y[:6])[1])


def test_descent_does_not_blow_up(lib):
    x = np.linspace(500, 4000, 50)
    fit = xpfit.gradient_descent(lib(x), lib(50 + 0.1 * x))
    assert_close(fit.coef, [0.1], 1e-9)
    assert_close(fit.intercept, 50, 1e-9)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (lambda X: 0.1, "column 2 is constant"),
        (lambda X: 0.0, "column 2 is constant"),
        (lambda X: np.where(X[:, 0] > 2, 0.3, 0.1 + 0.2), "column 2 is constant"),
        (lambda X: X[:, 0], "columns 0, 2 are dependent"),
    ],
    ids=["constant", "zero", "constant but for rounding", "duplicate"],
)
@pytest.mark.many_shapes
def test_useless_columns(lib_or_jit, column, message):
    X, y = problem()
    X[:, 2] = column(X)
    fit = deficient(lib_or_jit, X, y, match=message)
    clean = X.copy()
    clean[:, 2] = X[:, 2].round(15) if "constant" in message else X[:, 2]
    level, coef = exact(clean, y)
    assert (fit.rank, host(fit.condition)) == (3, np.inf)
    assert_close(fit.coef, coef, atol=1e-12 * abs(coef).max())
    assert_close(fit.intercept, level)
    if not lib_or_jit.jit:
        with pytest.warns(xpfit.RankWarning, match=f"{message}|rounding.*: 2"):
            descended = xpfit.gradient_descent(lib_or_jit(X), lib_or_jit(y))
        assert descended.status == xpfit.Status.RANK_DEFICIENT
        assert_close(descended.coef, coef, atol=1e-9)


@pytest.mark.many_shapes
def test_a_single_row(lib_or_jit):
    fit = deficient(lib_or_jit, [[3.0, 4]], [5.0])
    assert fit.rank == 0
    assert_close(fit.coef, [0, 0])
    assert_close(fit.intercept, 5)
    assert_close(deficient(lib_or_jit, [[3.0, 4]], [5.0], intercept=False).coef, [0.6, 0.8])


@pytest.mark.parametrize("kind", ["plain", "scales", "repeated row", "zero weight", "huge"])
@pytest.mark.parametrize("intercept", [True, False])
def test_wide_data(lib_or_jit, kind, intercept):
    (X, y), w, rank = problem(5, 9), np.array([1.0, 2, 3, 4, 5]), 5 - intercept
    if kind == "scales":
        X = X * np.geomspace(1e-20, 1e20, 9)
    elif kind == "huge":
        X = X * 1e180
    elif kind == "repeated row":
        X[3], rank = X[1], rank - 1
    elif kind == "zero weight":
        w[2], rank = 0, rank - 1
    fit = deficient(lib_or_jit, X, y, w, "fewer rows than columns", intercept=intercept)
    level, coef = exact(X, y, w, 0, intercept)
    assert fit.rank == rank
    assert_close(fit.coef, coef, 1e-9)
    assert_close(fit.intercept, level, 1e-9)
    if not lib_or_jit.jit:
        penalised = lib_or_jit.solve(X, y, w, ridge=0.5, intercept=intercept)
        assert_close(penalised.coef, exact(X, y, w, 0.5, intercept)[1], 1e-9)


def test_wide_data_with_nearly_dependent_rows(lib):
    X, y = problem(5, 9)
    X[4] = X[3] + 1e-3 * X[4]
    assert_close(deficient(lib, X, y).coef, exact(X, y)[1], 1e-11)


def test_wide_data_takes_little_memory():
    X, y = problem(200, 200_000)
    with threadpoolctl.threadpool_limits(2):
        fit, peak = peak_of(lambda: deficient(NUMPY, X, y))
    peak -= X.nbytes  # the test's own copy
    assert peak < 0.2 * X.nbytes
    Z = X - X.mean(0)
    assert_close(fit.coef, np.linalg.lstsq(Z @ Z.T, y - y.mean(), 1e-10)[0] @ Z, atol=1e-13)


def test_a_ridge_settles_dependent_columns(lib):
    X, y = problem()
    X[:, 2] = X[:, 0]
    for ridge in (1.0, 1e-9):
        assert_close(lib.solve(X, y, ridge=ridge).coef, exact(X, y, ridge=ridge)[1])


@pytest.mark.many_shapes
def test_a_duplicate_is_found_however_the_rounding_falls(lib):
    rng = np.random.default_rng(0)
    for a in [np.array([8.0, 18, 3]), *rng.integers(-20, 20, (150, 3)).astype(float)]:
        X, y = np.column_stack([a, a]), np.array([1.0, 2, 4])
        assert_close(deficient(lib, X, y).coef, exact(X, y)[1], atol=1e-12 * y.std() / a.std())


@pytest.mark.parametrize("scale", [1e4, 1e6, 1e8])
@pytest.mark.many_shapes
def test_a_ridge_that_is_small_beside_dependent_columns(lib, scale):
    a, y = np.array([1.0, 2, 4, 7, 11]) * scale, np.array([1.0, 3, 2, 5, 4])
    X = np.column_stack([a, 2 * a])
    coef, rows = exact(X, y, ridge=1)[1], xpfit.Accumulator().update(lib(X), lib(y))
    assert_close(rows.solve(ridge=1).coef, coef, 1e-14 * scale)
    assert_close(xpfit.ridge_cv(lib(X), lib(y), [1]).coef, coef)


@given(st.integers(0, 1000), st.lists(st.integers(-40, 40), min_size=6, max_size=6))
@pytest.mark.many_shapes
def test_groups_of_dependent_columns_at_any_scales(lib, seed, powers):
    a, b, c, y = np.random.default_rng(seed).integers(-50, 50, (4, 12)).astype(float)
    X = np.column_stack([a, b, 3 * a, c, 5 * b + 1, 7 * b]) * 2.0 ** np.array(powers)
    fit = deficient(lib, X, y, match="columns 0, 1, 2, 4, 5 are")
    assert fit.rank == 3
    assert_close(fit.coef, exact(X, y)[1], 1e-9)


def test_one_singular_member_does_not_spoil_a_stack(lib_or_jit):
    X, y = map(np.stack, zip(*(problem(condition=c) for c in (1, 1, 1e7)), strict=True))
    X[1, :, 3] = X[1, :, 0]
    with contextlib.nullcontext() if lib_or_jit.jit else pytest.warns(xpfit.RankWarning):
        fit = lib_or_jit.solve(X, y)
    assert_close(fit.rank, [4, 3, 4])
    assert_close(fit.status, [0, xpfit.Status.RANK_DEFICIENT, 0])
    assert_close(fit.coef, [exact(*member)[1] for member in zip(X, y, strict=True)])
