"""Whatever carries names is matched by them, and never by position."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from libraries import assert_close
from oracles import problem

import xpfit
from xpfit.sklearn import LinearRegression

FRAME = pd.DataFrame(problem(n=2)[0], columns=["a", "b"])
Y = 10 * FRAME.a + FRAME.b
SWAPPED = FRAME[["b", "a"]]


def test_a_row_as_a_series():
    fit, row = xpfit.normal_equation(FRAME, Y), pd.Series({"b": 1, "a": 5})
    assert_close(fit.predict(row), 51)
    assert_close(xpfit.summary(fit, FRAME, Y).confidence_band(row), [51, 51])
    Z, zscore = xpfit.standardize(FRAME)
    assert_close(zscore(SWAPPED.iloc[0]), Z.iloc[0])
    with pytest.raises(ValueError, match=r"lacks the columns \['a'\]"):
        fit.predict(pd.Series({"b": 1, "c": 5}))


def test_a_dask_frame():
    fit, lazy = xpfit.normal_equation(FRAME, Y), dd.from_pandas(SWAPPED, npartitions=2)
    assert_close(fit.predict(lazy), Y)
    assert_close(fit.score(lazy, Y.to_numpy()), 1)
    assert_close(xpfit.normal_equation(lazy, Y.to_numpy()).predict(FRAME), Y)


def test_coefficients_and_starts():
    fit = xpfit.normal_equation(FRAME, Y)
    assert_close(xpfit.loss(FRAME, Y, pd.Series({"b": 1, "a": 10})), 0, atol=1e-25)
    assert_close(xpfit.gradient_descent(SWAPPED, Y, start=fit, epochs=0, tol=0).coef, [1, 10])


def test_targets():
    model = LinearRegression().partial_fit(FRAME, FRAME).partial_fit(FRAME, SWAPPED)
    assert_close(model.coef_, np.eye(2), atol=1e-12)
    assert_close(xpfit.metrics.squared(FRAME, SWAPPED), [0, 0])
    assert_close(xpfit.normal_equation(FRAME, FRAME).score(FRAME, SWAPPED), [1, 1])


def test_what_cannot_be_matched_is_refused():
    fit = xpfit.normal_equation(FRAME, Y)
    with pytest.raises(ValueError, match="several columns named 'a'"):
        fit.predict(FRAME[["a", "b", "a"]])
    with pytest.raises(ValueError, match="are not the fit's"):
        xpfit.summary(fit, xpfit.Accumulator().update(SWAPPED, Y))
    with pytest.raises(ValueError, match="indexes of y and weights disagree"):
        xpfit.normal_equation(FRAME.to_numpy(), Y, weights=pd.Series(np.arange(60.0))[::-1])


def test_weights_whose_index_disagrees_are_refused_everywhere():
    X = pd.DataFrame({"a": [1.0, 2, 4, 8], "b": [0.0, 1, 0, 2]})
    y, weights = X.a**2, X.a[::-1]
    found, model = xpfit.summary(xpfit.normal_equation(X, y), X, y), LinearRegression().fit(X, y)
    for call in (xpfit.standardize, found.prediction_interval):
        with pytest.raises(ValueError, match="indexes"):
            call(X, weights=weights)
    with pytest.raises(ValueError, match="indexes"):
        model.score(X, y, weights)


def test_the_estimator_scores_targets_by_name():
    X, Y = [[0], [1], [3]], pd.DataFrame({"u": [0, 1, 3], "v": [0, -2, -6]})
    assert LinearRegression().fit(X, Y).score(X, Y[["v", "u"]]) == pytest.approx(1)


def test_products_whose_names_collide():
    with pytest.raises(ValueError, match=r"several columns named 'a\^2'"):
        xpfit.polynomial(pd.DataFrame({"a": [1, 2], "a^2": [1, 4]}), 2)
