import numpy as np
import pytest
import scipy.sparse
from libraries import assert_close
from oracles import exact

import xpfit


@pytest.mark.parametrize("form", ["csr_matrix", "csc_array", "coo_array"])
@pytest.mark.parametrize("solve", [xpfit.normal_equation, xpfit.gradient_descent])
def test_sparse_and_unscaled(form, solve):
    i, scales = np.arange(300), np.geomspace(1, 1e4, 30)
    X = getattr(scipy.sparse, form)(((1 + i // 30) * scales[i % 30], (i, i % 30)))
    fit = solve(X, 3.0 + i // 30)
    assert_close(fit.coef, 1 / scales, 1e-9)
    assert_close(fit.intercept, 2, 1e-9)
    assert_close(fit.predict(X), 3.0 + i // 30, 1e-9)
    assert_close(fit.score(X, 3.0 + i // 30), 1)


@pytest.mark.filterwarnings("ignore::xpfit.RankWarning")
@pytest.mark.parametrize(
    "kind", ["plain", "offset", "empty column", "indicators", "wide", "float32", "huge"]
)
def test_sparse_is_the_same_as_dense(kind):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 8)) * (rng.random((400, 8)) < 0.3)
    X = {
        "offset": X + 1e7 * (np.arange(8) == 1),
        "empty column": X * (np.arange(8) != 1),
        "indicators": np.eye(8, dtype=bool)[np.arange(400) % 8],
        "wide": X.T[:, :14],
        "float32": X.astype(np.float32),
        "huge": X * 1e200,
    }.get(kind, X)
    y, w = rng.standard_normal(len(X)), rng.random(len(X))
    level, coef = exact(X, y, w)
    rtol = 1e-5 if kind == "float32" else 1e-10
    terms = np.average(abs(X) @ abs(coef) + abs(y), weights=w)  # the intercept is their difference
    acc = xpfit.Accumulator().update(scipy.sparse.csr_array(X), y, w)
    for fit in (xpfit.normal_equation(scipy.sparse.csr_array(X), y, weights=w), acc.solve()):
        assert_close(fit.coef, coef, rtol)
        assert_close(fit.intercept, level, 0, rtol * terms)


def test_sparse_with_too_many_columns():
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((2000, 200_000), density=5e-5, rng=rng, format="csr")
    y = rng.standard_normal(2000)
    with pytest.raises(ValueError, match="GB of memory"):
        xpfit.normal_equation(X, y)
    K = (X @ X.T).toarray()
    fit = xpfit.gradient_descent(X, y, ridge=1.0, intercept=False)
    assert_close(fit.coef, X.T @ np.linalg.solve(K + np.eye(2000), y), atol=1e-7)
    with pytest.warns(xpfit.RankWarning, match="fewer rows than columns"):
        assert xpfit.gradient_descent(X, y).score(X, y) > 0.999
    X.data[5] = np.nan
    with pytest.raises(ValueError, match=f"NaN.*column {X.indices[5]}"):
        xpfit.gradient_descent(X, y)
