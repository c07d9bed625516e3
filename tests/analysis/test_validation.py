import numpy as np
import pytest
import scipy.sparse
from libraries import assert_close, assert_like, host
from oracles import problem
from sklearn import metrics as peer
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

import xpfit


@pytest.mark.parametrize(("m", "folds"), [(61, 2), (61, 7), (200_003, 4)])
@pytest.mark.many_shapes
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
