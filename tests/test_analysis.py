"""Choosing a model, features and metrics."""

import numpy as np
import pytest
import scipy.sparse
from libraries import assert_close, assert_like, host
from oracles import error, exact, problem
from sklearn import metrics as peer
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import KFold
from sklearn.preprocessing import PolynomialFeatures

import xpfit
from xpfit import metrics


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


@pytest.mark.parametrize(("m", "folds"), [(61, 2), (61, 7), (200_003, 4)])
def test_cross_validate(lib, m, folds):
    (X, y), w = problem(m, 4, condition=100), 1 + np.arange(m) % 3.0
    found = xpfit.cross_validate(lib(X), lib(y), folds, weights=lib(w), ridge=0.5)
    for i, (train, test) in enumerate(KFold(folds).split(X)):
        refit = Ridge(0.5, solver="svd").fit(X[train], y[train], w[train])
        mse = peer.mean_squared_error(y[test], refit.predict(X[test]), sample_weight=w[test])
        assert_close(host(found.fit.coef)[i], refit.coef_, 1e-9)
        assert_close(host(found.r2)[i], refit.score(X[test], y[test], w[test]), 1e-9)
        assert_close(host(found.mse)[i], mse, 1e-9)
    assert_like(found.r2, lib(X))


def test_cross_validate_shuffled_sparse_and_wrong():
    X, y = problem()
    order = np.random.default_rng(3).permutation(60)
    expected = xpfit.cross_validate(X[order], y[order], intercept=False).mse
    for given in (X, scipy.sparse.csr_array(X)):
        assert_close(xpfit.cross_validate(given, y, seed=3, intercept=False).mse, expected, 1e-10)
    with pytest.raises(ValueError, match="folds must be from 2 to the 60 rows"):
        xpfit.cross_validate(X, y, 61)
    assert np.isnan(xpfit.cross_validate(X, y, 60).r2).all()
    X[41, 1] = np.nan
    with pytest.raises(ValueError, match="row 41, column 1"):
        xpfit.cross_validate(X, y)


def test_split(lib):
    y = np.arange(100.0)
    X = np.column_stack([y, -y])
    X_train, X_test, y_train, y_test, w_train, _ = xpfit.split(lib(X), lib(y), weights=lib(y))
    assert (X_train.shape, X_test.shape) == ((70, 2), (30, 2))
    assert_like(X_test, lib(X))
    assert_close(np.sort(np.r_[host(y_train), host(y_test)]), y)
    for same in (host(X_train)[:, 0], w_train, xpfit.split(X, y)[2]):
        assert_close(same, y_train)
    assert (xpfit.split(X, y, seed=1)[2] != host(y_train)).any()
    for wrong in ((X, y[1:]), (X, y, 30), (X, y, 0.001)):
        with pytest.raises(ValueError, match="rows"):
            xpfit.split(*wrong)


def test_standardize(lib):
    X = problem()[0] * [1, 1e160, 0, 1] + [0, 0, 0.1, 1e6]
    Z, zscore = xpfit.standardize(lib(X))
    assert_close(host(Z).mean(0), np.zeros(4), atol=1e-9)
    assert_close(host(Z).std(0), [1, 1, 0, 1])
    assert_close(zscore(lib(X[:3])), host(Z)[:3])
    assert_close(zscore(X[:3]), host(Z)[:3])
    with pytest.raises(ValueError, match="4 columns"):
        zscore(lib(X[:, :2]))


def test_polynomial(lib):
    X = problem(n=3)[0]
    assert_close(
        xpfit.polynomial(lib(X), 3), PolynomialFeatures(3, include_bias=False).fit_transform(X)
    )
    assert_close(xpfit.polynomial(lib(np.int8([100])), 2), [[100, 10_000]])
    for degree in (0, 1000):
        with pytest.raises(ValueError, match="degree"):
            xpfit.polynomial(lib(X), degree)


def test_metrics(lib):
    y, predicted, w = np.random.default_rng(0).integers(0, 3, (3, 50, 2)).astype(float)
    options = {"sample_weight": w[:, 0], "multioutput": "raw_values"}
    for ours, theirs in (
        (metrics.squared, peer.mean_squared_error),
        (metrics.rmse, peer.root_mean_squared_error),
        (metrics.absolute, peer.mean_absolute_error),
        (metrics.r2, peer.r2_score),
        (metrics.zero_one, lambda y, p, **_: np.average(y != p, 0, w[:, 0])),
    ):
        assert_close(
            ours(lib(y), lib(predicted), weights=lib(w[:, 0])), theirs(y, predicted, **options)
        )
        with pytest.raises(ValueError, match=r"predicted must be finite.*row 1"):
            ours(lib([1.0, 2]), lib([1.0, np.nan]))
        with pytest.raises(ValueError, match="one shape"):
            ours(lib(y[:, 0]), lib(y[:, :1]))
    assert_close(metrics.r2(lib([0.1] * 3), lib([0.1] * 3)), 1)
    assert_close(metrics.r2(lib([0.1] * 3), lib([0.2] * 3)), 0)
