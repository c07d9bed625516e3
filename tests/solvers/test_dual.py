import numpy as np
import pytest
from libraries import assert_close, host
from oracles import exact

import xpfit

X, Y = np.array([[1.0, 0, 2, 1], [0, 1, 1, 3], [2, 1, 0, 1]]), np.array([1.0, 2, 4])


def check_scaled(lib, dtype, x_scale, y_scale, tolerance):
    """Scaling X, y and the ridge together only scales the coefficients and the loss."""
    level, coef = exact(X, Y, ridge=1.0)
    loss = (np.sum((X @ coef + level - Y) ** 2) + coef @ coef) / 6
    scaled = (lib((X * x_scale).astype(dtype)), lib((Y * y_scale).astype(dtype)))
    fit = xpfit.normal_equation(*scaled, ridge=x_scale**2)
    assert_close(host(fit.coef) * x_scale / y_scale, coef, tolerance)
    assert_close(host(fit.loss) / y_scale**2, loss, tolerance)


@pytest.mark.parametrize("scales", [(1e100, 1), (1e150, 1e-30), (1e-70, 1e20), (1e-10, 1e140)])
def test_columns_and_targets_of_far_different_sizes(lib, scales):
    check_scaled(lib, np.float64, *scales, 1e-12)


@pytest.mark.parametrize("scales", [(1e12, 1), (1e15, 1e-10), (1e-8, 1e6)])
def test_the_same_without_float64(lib_no_float64, scales):
    check_scaled(lib_no_float64, np.float32, *scales, 1e-5)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("idle", ["weightless", "repeated"])
def test_rows_that_add_nothing_add_no_rank(idle, intercept):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        left, right = (np.linalg.qr(rng.standard_normal((size, 80)))[0] for size in (80, 110))
        X, y = left * np.logspace(1, -6, 80) @ right.T + 3, rng.standard_normal(80)
        weights = np.tile([0.0, 1.0], 40) if idle == "weightless" else None
        if idle == "repeated":
            X[1::2], y[1::2] = X[::2], y[::2]
        with pytest.warns(xpfit.RankWarning):
            fit = xpfit.normal_equation(X, y, weights=weights, intercept=intercept)
        A, b = (X[3::2] - X[1], y[3::2] - y[1]) if intercept else (X[1::2], y[1::2])
        expected = np.linalg.lstsq(A, b)[0]
        assert fit.rank == len(A)
        assert np.linalg.norm(fit.coef - expected) < 1e-8 * np.linalg.norm(expected)
