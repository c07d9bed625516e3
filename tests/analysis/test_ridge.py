import numpy as np
import pytest
from libraries import assert_close, assert_like, host
from oracles import error, exact, problem
from sklearn.linear_model import Ridge, RidgeCV

import xpfit


@pytest.mark.parametrize("scales", [1.0, np.array([1e-9, 1, 1e4, 1e9])], ids=["even", "uneven"])
@pytest.mark.parametrize("intercept", [True, False])
def test_ridge_path(lib, scales, intercept):
    (X, y), w, ridges = problem(), np.arange(60.0) % 3, [10.0, 0, 1e-12, 1e6, 0.1]
    X = X * scales
    path = xpfit.ridge_path(lib(X), lib(y), ridges, weights=lib(w), intercept=intercept)
    levels, coefs = zip(*(exact(X, y, w, ridge, intercept) for ridge in ridges), strict=True)
    assert_like(path.coef, lib(X))
    for found, coef in zip(host(path.coef), coefs, strict=True):
        assert error(found, coef, X, w) < 1e-11
    assert_close(path.intercept, levels, 1e-9)
    assert_close(
        host(path.loss)[0], lib.solve(X, y, w, ridge=10.0, intercept=intercept).loss, 1e-10
    )
    assert path.predict(lib(X)).shape == (5, 60)


@pytest.mark.parametrize("shape", [(60, 4), (8, 20)])
@pytest.mark.parametrize("per_target", [False, True])
def test_ridge_cv(lib, shape, per_target):
    (X, y), ridges = problem(*shape), np.geomspace(1e-2, 1e3, 9)
    Y, w = np.column_stack([y, np.cos(9 * y)]), 1 + np.arange(len(y)) % 3.0
    fit = xpfit.ridge_cv(lib(X), lib(Y), ridges, weights=lib(w), per_target=per_target)
    expected = RidgeCV(ridges, alpha_per_target=per_target).fit(X, Y, w)
    assert_close(fit.ridge, expected.alpha_)
    assert_close(fit.coef, expected.coef_.T, 1e-8)
    assert_close(fit.intercept, expected.intercept_, 1e-8)
    errors = []
    for i in range(len(X)):
        refit = Ridge(ridges[3]).fit(*(np.delete(x, i, 0) for x in (X, Y, w)))
        errors.append((refit.predict(X[i : i + 1])[0] - Y[i]) ** 2)
    assert_close(host(fit.cv_error)[3], np.average(errors, 0, w), 1e-9)


def test_ridges_for_an_accumulator():
    X, y = problem()
    rows = xpfit.Accumulator().update(X, y)
    assert_close(xpfit.ridge_path(rows, [2.0]).coef, [exact(X, y, ridge=2.0)[1]])
    with pytest.raises(TypeError, match=r"write ridge_cv\(X, y, ridges\)"):
        xpfit.ridge_cv(rows, [1.0, 2.0])


def test_bad_ridges():
    X, y = problem(5, 9)
    for ridges, message in (
        ([], "one or more"),
        ([1, -1], "zero or positive"),
        ([0], "cannot be predicted"),
    ):
        with pytest.raises(ValueError, match=message):
            xpfit.ridge_cv(X, y, ridges)
    assert xpfit.ridge_cv(X, y, [0, 1]).ridge == 1
    with pytest.warns(xpfit.RankWarning):
        assert_close(xpfit.ridge_path(X, y, [0]).coef, [exact(X, y)[1]], 1e-10)
