import numpy as np
import pytest
from libraries import assert_close, host
from oracles import problem
from sklearn.preprocessing import PolynomialFeatures

import xpfit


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
