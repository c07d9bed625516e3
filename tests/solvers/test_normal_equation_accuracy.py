import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from libraries import assert_close, host
from oracles import NIST, assert_as_good_as_qr, error, exact, nist, problem

import xpfit


@pytest.mark.parametrize("name", NIST)
@pytest.mark.many_shapes
def test_nist(lib_or_jit, reference, name):
    X, y, certified = nist(reference, name)
    fit = lib_or_jit.solve(X, y, intercept=certified["intercept"])
    found = np.r_[host(fit.intercept), host(fit.coef)][not certified["intercept"] :]
    assert_close(found, np.array(certified["coef"], float), 1e-7 if name == "filip" else 1e-12)


@functools.cache
def hard(kind, m, condition, dtype):
    """Data of one troublesome kind, and its exact solution."""
    rng, single, n = np.random.default_rng(1), dtype == np.float32, 6 if m < 10_000 else 3
    (X, y), w = problem(m, n, condition, noise=1e-3 if kind == "quiet" else 0.3), None
    if kind == "sorted":
        X, y = X[np.argsort(X[:, 0])], y[np.argsort(X[:, 0])]
    elif kind == "drifting":
        X = X + np.linspace(0, 50, m)[:, None] * (np.arange(n) == 0)
    elif kind == "heavy tails":
        tails = rng.standard_cauchy(m)
        X, y = (X - X.mean(0)) * tails[:, None], y * tails
    elif kind == "offset":
        X, y = X + (20 if single else 1e5), y + (1e3 if single else 1e9)
    elif kind == "scales":
        X = X * np.geomspace(*((1e-20, 1e20) if single else (1e-150, 1e150)), n)
    elif kind == "weights":
        w = (10 ** rng.uniform(-6, 6, m)).astype(dtype)
    elif kind == "few values":
        X = np.column_stack([X[:, 1:], rng.choice([0.1, 0.7], m)])
    elif kind == "orthogonal residual":  # its error grows with the square of the condition
        Q = np.linalg.qr(np.column_stack([np.ones(m), X]))[0]
        y = y - Q @ (Q.T @ y) + X.sum(1)
    X, y = X.astype(dtype), y.astype(dtype)
    return X, y, w, exact(X, y, w)[1]


KINDS = ["plain", "quiet", "sorted", "drifting", "heavy tails", "offset", "scales", "weights"]
KINDS += ["few values", "orthogonal residual"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("dtype", "conditions", "limit"),
    [(np.float64, (1, 30, 1e3, 1e5, 1e7, 1e8), 1e-12), (np.float32, (1, 2, 30, 1e3), 1e-5)],
    ids=["float64", "float32"],
)
def test_the_exact_solution(lib_or_jit, kind, dtype, conditions, limit):
    for condition in conditions:
        X, y, w, truth = hard(kind, 3000, condition, dtype)
        assert error(lib_or_jit.solve(X, y, w).coef, truth, X, w) <= limit, condition


@pytest.mark.parametrize(
    ("kind", "condition", "dtype", "limit"),
    [
        ("sorted", 1e8, np.float64, 1e-12),
        pytest.param("weights", 1e3, np.float64, 1e-12, marks=pytest.mark.many_shapes),
        ("few values", 1, np.float32, 1e-5),
        pytest.param("heavy tails", 1e3, np.float32, 1e-5, marks=pytest.mark.many_shapes),
    ],
)
def test_a_million_rows(lib, kind, condition, dtype, limit):
    X, y, w, truth = hard(kind, 1_000_000, condition, dtype)
    assert error(lib.solve(X, y, w).coef, truth, X, w) <= limit


@pytest.mark.parametrize("kind", ["plain", "quiet", "heavy tails", "weights"])
@pytest.mark.parametrize(
    ("dtype", "condition"), [(np.float64, 1e10), (np.float64, 1e12), (np.float32, 3e4)]
)
@pytest.mark.many_shapes
def test_beyond_the_promised_condition(lib, kind, dtype, condition):
    X, y, w, truth = hard(kind, 3000, condition, dtype)
    assert_as_good_as_qr(lib.solve(X, y, w).coef, X, y, w, truth)


@pytest.mark.parametrize("kind", KINDS)
def test_without_float64(lib_no_float64, kind):
    for condition in (1, 2, 30, 1e3):
        X, y, w, truth = hard(kind, 3000, condition, np.float32)
        assert_as_good_as_qr(lib_no_float64.solve(X, y, w).coef, X, y, w, truth)


@pytest.mark.parametrize(("kind", "condition"), [("few values", 1), ("heavy tails", 1e3)])
@pytest.mark.many_shapes
def test_a_million_rows_without_float64(lib_no_float64, kind, condition):
    X, y, w, truth = hard(kind, 1_000_000, condition, np.float32)
    assert_as_good_as_qr(lib_no_float64.solve(X, y, w).coef, X, y, w, truth)


@pytest.mark.parametrize("solve", [xpfit.normal_equation, xpfit.gradient_descent])
@pytest.mark.parametrize(
    ("x", "y", "w"), [(1e-200, 1, 1), (1e200, 1e100, 1), (1, 1e-200, 1), (1, 1, 1e-250)]
)
@pytest.mark.many_shapes
def test_magnitudes_that_cannot_be_squared(lib, solve, x, y, w):
    X, target = problem()
    fit = solve(lib(X * x), lib(target * y), weights=lib(np.full(60, w, dtype=float)))
    assert_close(fit.coef, exact(X, target)[1] * y / x, 1e-8)


@pytest.mark.many_shapes
def test_rows_of_weight_zero_may_hold_anything_finite(lib):
    X, y = problem(condition=1e6)
    w = (np.arange(60) % 3 == 0) * 1.0
    X[w == 0], y[w == 0] = 1e300, -1e300
    assert_close(lib.solve(X, y, w).coef, exact(X[w > 0], y[w > 0])[1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_well_conditioned_data_is_read_once(lib, dtype, passes):
    lib.solve(*problem(3000, 6, offset=100), dtype=dtype)
    assert len(passes) == 1


def test_so_are_many_rows_of_correlated_columns_in_float64(lib, passes):
    X, y = problem(100_000, 6, condition=25)
    assert error(lib.solve(X, y).coef, exact(X, y)[1], X) <= 1e-12
    assert len(passes) == 1


SEEDS, CONDITIONS = st.integers(0, 1000), st.sampled_from([1, 1e2, 1e5])


def on_a_grid(seed, condition):
    """Data that the changes below leave exact."""
    return (np.round(x * 2**24) / 2**24 for x in problem(condition=condition, seed=seed))


@given(SEEDS, CONDITIONS, st.integers(0, 3), st.integers(-400, 400), st.integers(-(10**8), 10**8))
@pytest.mark.many_shapes
def test_rescaling_and_shifting_a_column(lib, seed, condition, column, power, shift):
    X, y = on_a_grid(seed, condition)
    before, scale = lib.solve(X, y), np.ones(4)
    scale[column] = 3 * 2.0**power
    X[:, column] += shift
    after = lib.solve(X * scale, y)
    assert_close(host(after.coef) * scale, before.coef, 1e-11)
    assert_close(after.intercept, host(before.intercept) - shift * host(before.coef)[column], 1e-11)


@given(SEEDS, CONDITIONS, st.permutations(range(60)))
@pytest.mark.many_shapes
def test_permuting_rows(lib, seed, condition, order):
    X, y = on_a_grid(seed, condition)
    assert_close(lib.solve(X[order], y[order]).coef, lib.solve(X, y).coef, 1e-11)


@given(SEEDS, CONDITIONS, st.permutations([0, 1, 2, 5] * 15), st.sampled_from([0.0, 0.5]))
@pytest.mark.many_shapes
def test_whole_weights_are_repeated_rows(lib, seed, condition, counts, ridge):
    X, y = on_a_grid(seed, condition)
    weighted = lib.solve(X, y, counts, ridge=ridge)
    repeated = lib.solve(np.repeat(X, counts, 0), np.repeat(y, counts), ridge=ridge)
    for field in ("coef", "intercept", "loss"):
        assert_close(getattr(weighted, field), getattr(repeated, field), 1e-11)
