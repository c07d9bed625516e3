import numpy as np
import pytest
import torch
from libraries import assert_close
from oracles import exact, problem
from search.truth import Case
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import xpfit
from xpfit.sklearn import LinearRegression


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [LinearRegression(), LinearRegression(solver="gradient_descent", ridge=0.1)]
)
def test_scikit_learns_checks(estimator, check):
    if "'cuda'" in repr(getattr(check, "keywords", None)) and not torch.cuda.is_available():
        pytest.skip("no CUDA device")  # scikit-learn asks only whether PyTorch was built for it
    check(estimator)


def test_it_is_a_drop_in():
    (X, y), w = problem(), np.arange(60.0)
    for target in (y, np.column_stack([y, -y])):
        ours, theirs = (
            model().fit(X, target, w) for model in (LinearRegression, linear_model.LinearRegression)
        )
        assert_close(ours.coef_, theirs.coef_)
        assert_close(ours.intercept_, theirs.intercept_)
        assert_close(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("solver", ["normal_equation", "gradient_descent"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("first", ["fit", "partial_fit"])
def test_partial_fit(solver, intercept, first):
    (X, y), model = problem(), LinearRegression(ridge=2.0, solver=solver, fit_intercept=intercept)
    getattr(model, first)(X[:20], y[:20]).partial_fit(X[20:40], y[20:40]).partial_fit(
        X[40:], y[40:]
    )
    assert_close(
        model.coef_, linear_model.Ridge(2.0, fit_intercept=intercept).fit(X, y).coef_, 1e-9
    )
    with pytest.raises(ValueError, match="partial_fit for every batch"):
        model.fit(X[:3], y[:3]).partial_fit(X, y)


@pytest.mark.parametrize("condition", [30, 100, 1e4])
def test_partial_fit_continues_accurately_to_another_solution(condition):
    X, y = problem(6000, 4, condition)
    y[3000:] *= -2
    model = LinearRegression().fit(X[:3000], y[:3000]).partial_fit(X[3000:], y[3000:])
    case = Case(X, y)
    assert case.error(model.coef_) <= max(1e-12, case.like_a_qr)


def test_partial_fit_never_continues_from_what_it_lacks():
    X, y = problem()
    for before, after in (
        ({"fit_intercept": False}, {"fit_intercept": True}),
        ({"ridge": 2.0}, {"ridge": 1.0}),
    ):
        model = LinearRegression(**before).fit(X[:30], y[:30]).set_params(**after)
        with pytest.raises(ValueError, match="partial_fit for every batch"):
            model.partial_fit(X[30:], y[30:])
    model = LinearRegression().fit(X[:30], y[:30]).set_params(fit_intercept=False, ridge=1.0)
    assert_close(model.partial_fit(X[30:], y[30:]).coef_, exact(X, y, None, 1.0, False)[1])


def test_one_weight_for_all_the_rows():
    X, y = problem()
    model = LinearRegression(ridge=1.0).fit(X, y, sample_weight=np.float32(2))
    assert_close(model.coef_, exact(X, y, ridge=0.5)[1])


def test_an_estimator_is_not_a_fit():
    X, y = problem()
    with pytest.raises(TypeError, match=r"write summary\(xpfit.normal_equation"):
        xpfit.summary(LinearRegression().fit(X, y), X, y)


def test_a_search_over_a_pipeline():
    grid = {
        "linearregression__ridge": [0.1, 1e4],
        "linearregression__solver": ["normal_equation", "gradient_descent"],
    }
    search = GridSearchCV(make_pipeline(StandardScaler(), LinearRegression()), grid).fit(*problem())
    assert search.best_params_["linearregression__ridge"] == 0.1


def test_an_estimator_from_0_1_0_knows_that_it_has_no_means():
    X, y = problem()
    state = LinearRegression(fit_intercept=False).fit(X, y).__getstate__().copy()
    del state["_has_means"]
    opened = LinearRegression()
    opened.__setstate__(state)
    assert_close(opened.partial_fit(X, y).coef_, exact(X, y, intercept=False)[1])
    with pytest.raises(ValueError, match="cannot be continued"):
        opened.set_params(fit_intercept=True).partial_fit(X, y)


def test_a_batch_that_cannot_be_fitted_is_not_kept():
    X, y = problem()
    model = LinearRegression(solver="gradient_descent", learning_rate=50.0)
    with pytest.raises(xpfit.DivergenceError):
        model.partial_fit(X[:30], y[:30])
    model.set_params(learning_rate=None).partial_fit(X, y)
    assert_close(model.coef_, exact(X, y)[1], 1e-6)
