"""Data on which a plain method gives a wrong fit, or a wrong account of a right one."""

import numpy as np
import pytest
import scipy.sparse
from libraries import NUMPY, TORCH, assert_close, host
from oracles import exact, problem
from search import routes
from search.truth import Case

import xpfit

pytestmark = pytest.mark.filterwarnings("ignore::xpfit.RankWarning")
QUICK = pytest.mark.parametrize("library", [NUMPY, TORCH], ids=["numpy", "torch"])


def basis_functions(kind, m, n, width):
    rng, t = np.random.default_rng(0), np.linspace(0, 1, m)[:, None]
    if kind == "gaussian":
        X = np.exp(-((t - np.linspace(0, 1, n)) ** 2) / width)
    else:
        X = np.tanh(t * rng.standard_normal(n) / width + rng.standard_normal(n))
    return Case(X, np.sin(6 * t[:, 0]) + 0.01 * rng.standard_normal(m))


def assert_as_good_as_lapack(case, fit):
    cost = case.cost(host(fit.intercept), host(fit.coef))
    rounding = case.rounding(*case.lapack) ** 2  # all that is left of an exact interpolation
    best = case.cost(*case.lapack)
    slack = rounding if best <= rounding else 0
    assert cost <= 1.25 * best + slack
    assert_close(fit.loss, cost, 0.01, slack)


@pytest.mark.many_shapes
def test_gaussian_basis_functions(lib_or_jit):
    case = basis_functions("gaussian", 200, 100, 0.003)
    assert_as_good_as_lapack(case, lib_or_jit.solve(case.X, case.y))


@QUICK
@pytest.mark.parametrize("shape", [(300, 80), (200, 300), (50, 50)], ids=str)
@pytest.mark.parametrize(
    ("kind", "width"), [("gaussian", 0.002), ("gaussian", 0.05), ("tanh", 1), ("tanh", 0.1)]
)
def test_a_spectrum_with_no_gap(library, shape, kind, width):
    case = basis_functions(kind, *shape, width)
    X, y = library(case.X), library(case.y)
    assert_as_good_as_lapack(case, xpfit.normal_equation(X, y))
    assert_as_good_as_lapack(case, xpfit.Accumulator().update(X, y).solve())


@QUICK
@pytest.mark.parametrize("n", [50, 100, 400])
@pytest.mark.parametrize("overlap", [8, 10, 11.5, 13])
def test_basis_functions_that_are_only_just_independent(library, n, overlap):
    case = basis_functions("gaussian", 3 * n, n, overlap / n**2)
    assert_as_good_as_lapack(case, library.solve(case.X, case.y))


@QUICK
@pytest.mark.parametrize("seed", range(6))
def test_a_column_of_zeros_among_dependent_ones(library, seed):
    rng = np.random.default_rng(seed)
    group = np.sort(rng.choice([0, 2, 3], 100_000))
    y = group + rng.standard_normal(100_000)
    fit, means = library.solve(np.eye(4)[group], y), [y[group == g].mean() for g in (0, 2, 3)]
    assert fit.rank == 2
    assert_close(fit.coef, np.insert(means - np.mean(means), 1, 0), atol=1e-12)
    units = np.maximum(rng.standard_normal((200, 1)) * rng.normal(size=60) + rng.normal(size=60), 0)
    assert_as_good_as_lapack(Case(units, y[:200]), library.solve(units, y[:200]))


@QUICK
@pytest.mark.parametrize(
    ("dtype", "noise"),
    [("float32", 1e-3), ("float32", 1e-4), ("float64", 1e-8), ("float64", 1e-10)],
)
def test_the_residual_of_a_close_fit(library, dtype, noise):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((20_000, 3))
    y = X @ [1, 2, 3] + 4 + noise * rng.standard_normal(20_000)
    case = Case(X.astype(dtype), y.astype(dtype))
    X, y, stream = library(case.X), library(case.y), xpfit.Accumulator()
    for start in range(0, 20_000, 5000):
        stream.update(X[start : start + 5000], y[start : start + 5000])
    for rows in ((X, y), (stream,)):
        for solve in (xpfit.normal_equation, xpfit.gradient_descent):
            fit = solve(*rows)
            assert_close(fit.loss, case.cost(host(fit.intercept), host(fit.coef)), 0.01)
        found = xpfit.summary(xpfit.normal_equation(*rows), *rows)
        assert not found.notes
        assert_close(found.sigma, case.squared_error(*case.solution) ** 0.5, 0.01)
    found = xpfit.cross_validate(X, y)
    for fold, held in enumerate(np.split(np.arange(20_000), 5)):
        level, coef, *_ = routes.member(found.fit, fold)
        assert_close(host(found.mse)[fold], case.rows(held).squared_error(level, coef), 0.01)


@pytest.mark.parametrize("k", range(1, 7))
def test_an_intercept_of_about_an_ulp_of_y(lib, k):
    """Like NIST's Wampler5: a quintic in whole numbers, with residuals of 1e7."""
    X = np.arange(21.0)[:, None] ** np.arange(1, 6)
    sixth_differences = np.convolve(1e5 * np.cos(np.arange(15.0)) // 1, np.poly(np.ones(6)))
    y = 1 + X.sum(1) + 20 * sixth_differences + k / 7
    fit, (level, coef) = lib.solve(X, y), exact(X, y)
    assert_close(np.r_[host(fit.intercept), host(fit.coef)], np.r_[level, coef])


def test_long_sparse_columns_of_one_value():
    rng, m = np.random.default_rng(0), 200_000
    X = 1.0 * (rng.random((m, 1)) + 0.3 * rng.random((m, 2)) < 0.5)
    case = Case(X, X @ [1, 2] + rng.standard_normal(m), np.full(m, 1 / m))
    fit = xpfit.normal_equation(scipy.sparse.csr_array(X), case.y, weights=case.weights)
    assert case.error(fit.coef) <= 1e-12


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.many_shapes
def test_wide_rows_of_a_high_condition(lib, seed):
    rng = np.random.default_rng(seed)
    left, right = (np.linalg.qr(rng.standard_normal((size, 8)))[0] for size in (8, 30))
    case = Case(left * np.geomspace(1, 1e-7, 8) @ right.T, rng.standard_normal(8), intercept=False)
    assert case.error(host(lib.solve(case.X, case.y, intercept=False).coef)) <= 1e-12


@pytest.mark.parametrize("ridge", [0.0, 1e-2])
@pytest.mark.parametrize(("size", "gap"), [(300, 0), (1e5, 0), (1e9, 1e-5), (1e13, 2e-7)])
@pytest.mark.many_shapes
def test_wide_rows_whose_large_columns_are_nearly_dependent(lib, size, gap, ridge):
    """The least norm then hinges on those columns' last digits."""
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((8, 30)), rng.standard_normal(8)
    X[:, :4] = size * (X[:, :1] * [1, 3, 0.7, 1.1] + gap * X[:, 4:8])
    fit = xpfit.normal_equation(lib(X), lib(y), ridge=ridge)
    assert Case(X, y, ridge=ridge).error(host(fit.coef)) <= 1e-12


@pytest.mark.parametrize("row", [0, 1001, 2999])
def test_one_heavy_row_and_a_large_offset(lib, row):
    X, y = problem(3000, 6, offset=1e7)
    case = Case(X, y, np.where(np.arange(3000) == row, 1e8, 1.0))
    assert case.error(host(lib.solve(X, y, case.weights).coef)) <= 1e-12


@pytest.mark.many_shapes
def test_a_ridge_path_of_a_high_condition(lib):
    (X, y), ridges = problem(condition=1e7), [0, 1e-12, 1e-6]
    path = xpfit.ridge_path(lib(X), lib(y), ridges)
    for ridge, coef in zip(ridges, host(path.coef), strict=True):
        assert Case(X, y, ridge=ridge).error(coef) <= 1e-12


@QUICK
@pytest.mark.parametrize("offset", [1e3, 1e6])
def test_a_stream_with_no_intercept_an_offset_and_zero_weights(library, offset):
    X, y = problem(6000, 4, offset=offset)
    case = Case(X, y, 1.0 * (np.arange(6000) % 3 > 0), intercept=False)
    fit = routes.accumulated(library, case).solve(intercept=False)
    assert case.error(host(fit.coef)) <= case.like_a_qr


@pytest.mark.parametrize("scale", [1e6, 1e7])
@pytest.mark.many_shapes
def test_leaving_out_wide_rows_that_dwarf_the_ridge(lib, scale):
    rng, ridges = np.random.default_rng(0), [0.1, 1.0, 10.0]
    X, y = scale * rng.standard_normal((12, 30)), rng.standard_normal(12)

    def error(row):
        """A ridge below the rounding of the rows' products leaves the fit of least norm."""
        others, target = np.delete(X, row, 0), np.delete(y, row)
        coef = np.linalg.lstsq(others - others.mean(0), target - target.mean(), 1e-10)[0]
        return (X[row] - others.mean(0)) @ coef + target.mean() - y[row]

    expected = [np.mean([error(row) ** 2 for row in range(12)])] * 3
    assert_close(xpfit.ridge_cv(lib(X), lib(y), ridges).cv_error, expected, 1e-9)


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_scores_of_a_target_that_cannot_be_squared(scale):
    def scores(X, y):
        fit = xpfit.normal_equation(X, y)
        ridge = xpfit.ridge_cv(X, y, [1e-3, 1, 1e4]).ridge
        r2 = [fit.score(X, y), xpfit.metrics.r2(y, fit.predict(X)), *xpfit.cross_validate(X, y).r2]
        return [*r2, ridge, xpfit.metrics.rmse(y, fit.predict(X)) / y[0]]

    X, y = problem(noise=3)
    assert_close(scores(X, y * scale), scores(X, y), 1e-10)


def test_the_score_of_a_constant_target_is_zero():
    X, y = problem()
    fit, constant = xpfit.normal_equation(X, y), np.full(60, 1 / 3)
    for weights in np.random.default_rng(0).random((50, 60)):
        assert fit.score(X, constant, weights=weights) == 0
        assert xpfit.metrics.r2(constant, y, weights=weights) == 0


def test_a_ridge_below_the_noise_has_one_status():
    X = (1.7e9 + np.arange(100.0)[:, None] * [1, 2]).astype(np.float32)
    path, fit = xpfit.ridge_path(X, X[:, 0], [1.0]), xpfit.normal_equation(X, X[:, 0], ridge=1.0)
    assert path.status[0] == fit.status == xpfit.Status.RANK_DEFICIENT


def test_a_target_orthogonal_to_the_columns_is_read_once(passes):
    X, y = problem(3000, 6)
    Q = np.linalg.qr(np.column_stack([np.ones(3000), X]))[0]
    case = Case(X, y - Q @ (Q.T @ y))
    assert case.error(xpfit.normal_equation(case.X, case.y).coef) <= 1e-12
    assert len(passes) == 1


@QUICK
@pytest.mark.parametrize("third", [0, 1e11])
@pytest.mark.parametrize("seed", range(6))
def test_a_ridge_on_wide_rows_with_two_large_columns_that_are_nearly_parallel(library, seed, third):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((7, 2)) @ rng.standard_normal((2, 20)) + 1e-7 * rng.random((7, 20))
    X[:, :2] = 3e6 * rng.standard_normal((7, 1)) * [1, 0.7] + 1e-7 * rng.random((7, 2))
    X[:, 2] += third * rng.standard_normal(7)
    X[1] = X[2]
    case = Case(X, X @ (rng.standard_normal(20) / X.std(0)), ridge=1.0)
    assert case.error(host(library.solve(case.X, case.y, ridge=1.0).coef)) < 1e-12


@pytest.mark.parametrize("seconds", [3600, 86400])
def test_a_ridge_on_a_total_beside_a_timestamp_that_float32_hardly_resolves(seconds):
    rng = np.random.default_rng(0)
    time = np.float32(1.7e9 + seconds * rng.random(200)).astype(float)
    parts = rng.integers(100_000, 1_000_000, (200, 2))
    y = (time - 1.7e9) / seconds + parts @ [1e-6, 3e-6] + 0.01 * rng.standard_normal(200)
    case = Case(np.float32(np.c_[time, parts, parts.sum(1)]), np.float32(y), ridge=1.0)
    for solve in (xpfit.normal_equation, xpfit.gradient_descent):
        fit = solve(routes.accumulated(NUMPY, case), ridge=1.0)
        assert_close(fit.coef, exact(case.X, case.y, ridge=1.0)[1], 1e-3)
        assert_close(fit.loss, case.cost(fit.intercept, fit.coef), 0.01)


@pytest.mark.parametrize("options", [{}, {"tol": 0, "epochs": 20}], ids=["converged", "20 epochs"])
def test_the_loss_of_descent_in_a_close_fit_of_correlated_columns(options):
    rng = np.random.default_rng(0)
    for gap, noise in 10 ** -rng.uniform([3, 4], [5, 6], (60, 2)):
        X = rng.standard_normal((100, 4))
        X[:, 1] = X[:, 0] + gap * X[:, 1]
        case = Case(X, X @ [1, 1, 2, 3] + noise * rng.standard_normal(100))
        fit = xpfit.gradient_descent(case.X, case.y, **options)
        assert_close(fit.loss, case.cost(fit.intercept, fit.coef), 0.01)


def test_refinement_does_not_undo_the_damping_of_a_small_ridge():
    """At the minimum of |Xθ - y|² + |Dθ|², the second term is at most a quarter of |y|²."""
    rng = np.random.default_rng(0)
    for _ in range(100):
        large = 1e4 * rng.standard_normal((7, 3)) @ rng.standard_normal((3, 7))
        X = np.float32(np.c_[large, 1e-4 * rng.standard_normal((7, 4))])
        case = Case(X, np.float32(rng.standard_normal(7)), ridge=1e-9)
        coef = xpfit.normal_equation(case.X, case.y, ridge=case.ridge).coef
        damping = 2 ** np.round(np.log2(case.noise)) / 8  # wide rows take powers of two
        assert np.linalg.norm(damping * coef) <= np.linalg.norm(case.centred[:, -1]) / 2


@pytest.mark.parametrize("seed", [16, 19, 23])
def test_a_ridge_on_wide_rows_whose_columns_share_an_offset_and_differ_in_scale(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(8, 8)) @ rng.normal(size=(8, 100)) + 1e3 * rng.normal(size=100)
    X[:, :6] = np.eye(6)[rng.integers(6, size=8)]
    X, y = X * 2.0 ** rng.integers(-25, 26, 100), X @ rng.normal(size=100)
    case = Case(X, y, ridge=1e-4, intercept=False)
    assert case.error(xpfit.normal_equation(X, y, **case.options).coef) < 1e-12
