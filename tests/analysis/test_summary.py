import pickle

import numpy as np
import pytest
import scipy.sparse
import statsmodels.api as sm
from libraries import JAX, NUMPY, TORCH, assert_close, assert_like, host
from oracles import NIST, nist, problem
from statsmodels.stats.outliers_influence import variance_inflation_factor

import xpfit


def summarise(lib, X, y, w=None, cov="classic", **options):
    return xpfit.summary(lib.solve(X, y, w, **options), lib(X), lib(y), weights=lib(w), cov=cov)


@pytest.mark.parametrize("cov", ["classic", "HC0", "HC1", "HC2", "HC3"])
@pytest.mark.parametrize(("weighted", "intercept"), [(False, True), (True, True), (True, False)])
def test_it_agrees_with_statsmodels(lib, cov, weighted, intercept):
    X, y = problem(noise=3)
    Y, w = np.column_stack([y, np.cos(y)]), np.arange(60.0) % 4 if weighted else np.ones(60)
    found = summarise(lib, X, Y, w if weighted else None, cov, intercept=intercept)
    A, kept = sm.add_constant(X) if intercept else X, w > 0
    pairs = {
        "estimate": "params",
        "stderr": "bse",
        "t": "tvalues",
        "p": "pvalues",
        "r2": "rsquared",
    }
    pairs |= {
        "adjusted_r2": "rsquared_adj",
        "f": "fvalue",
        "f_p": "f_pvalue",
        "aic": "aic",
        "bic": "bic",
    }
    for j in range(2):
        peer = sm.WLS(Y[kept, j], A[kept], w[kept]).fit(
            cov_type=cov.replace("classic", "nonrobust")
        )
        for ours, theirs in pairs.items():
            assert_like(getattr(found, ours), lib(X))
            assert_close(host(getattr(found, ours))[..., j], getattr(peer, theirs), 1e-9)
        assert (found.rows, found.df_model, found.df_resid) == (
            peer.nobs,
            peer.df_model,
            peer.df_resid,
        )
        assert_close(host(found.sigma)[j], peer.scale**0.5)
        new = peer.get_prediction(A[:3] * np.r_[[1] * intercept, [2] * 4], weights=[1.0, 2, 3])
        for ours, theirs in (
            (found.confidence_interval(0.9), peer.conf_int(0.1)),
            (found.confidence_band(lib(2 * X[:3])), new.conf_int()),
            (found.prediction_interval(lib(2 * X[:3]), weights=[1, 2, 3]), new.conf_int(obs=True)),
        ):
            assert_close(np.column_stack([host(x)[:, j] for x in ours]), theirs, 1e-9)
    Q = np.linalg.qr(A * np.sqrt(w)[:, None])[0]
    assert_close(found.leverage, (Q**2).sum(1), atol=1e-12)
    assert not found.notes


@pytest.mark.parametrize("cov", ["classic", "HC1"])
@pytest.mark.parametrize("constant", ["ones", "indicators"])
@pytest.mark.many_shapes
def test_a_constant_among_the_callers_columns(lib, constant, cov):
    X, y = problem(noise=10)
    X = np.column_stack([np.ones(60) if constant == "ones" else np.eye(3)[np.arange(60) % 3], X])
    found, peer = summarise(lib, X, y + 100, cov=cov, intercept=False), sm.OLS(y + 100, X).fit()
    assert found.centred
    assert found.df_model == peer.df_model
    assert_close(
        [host(found.r2), host(found.adjusted_r2)], [peer.rsquared, peer.rsquared_adj], 1e-9
    )
    # statsmodels has a robust F only where it can name the constant.
    peer = sm.OLS(y + 100, sm.add_constant(X[:, 1:])).fit(
        cov_type=cov.replace("classic", "nonrobust")
    )
    assert_close([host(found.f), host(found.f_p)], [peer.fvalue, peer.f_pvalue], 1e-9)


def test_an_r2_that_is_not_centred_says_so():
    assert "R² (not centred)" in str(summarise(NUMPY, *problem(), intercept=False))


@pytest.mark.filterwarnings("ignore::xpfit.RankWarning")
@pytest.mark.many_shapes
def test_there_is_no_band_outside_the_span_of_the_data(lib):
    a, y = problem(n=1)
    found, peer = summarise(lib, np.hstack([a, 2 * a]), y), sm.OLS(y, sm.add_constant(a)).fit()
    low, high = map(host, found.confidence_band(lib([[1, 2], [1, -50], [1, 2.000001]])))
    assert_close([low[0], high[0]], peer.get_prediction([[1, 1]]).conf_int()[0], 1e-9)
    assert np.isnan([low[1:], high[1:]]).all()


@pytest.mark.filterwarnings("ignore::xpfit.RankWarning")
def test_the_data_is_always_within_its_own_span():
    X = np.exp(-np.outer(np.linspace(0, 5, 300), np.geomspace(0.1, 10, 25)))
    found = summarise(NUMPY, X, problem(300)[1])
    assert np.isfinite(found.confidence_band(X)).all()


def test_a_singular_robust_covariance_has_no_f():
    X, y = problem()
    found = summarise(NUMPY, np.column_stack([X, np.eye(60, 2)]), y, cov="HC1")
    assert np.isnan(found.f)
    assert "singular" in found.notes[0]


def test_variance_inflation(lib):
    X, y = problem(condition=30)
    expected = [variance_inflation_factor(sm.add_constant(X), j) for j in range(1, 5)]
    assert_close(summarise(lib, X, y).vif, expected, 1e-9)


@pytest.mark.parametrize("name", NIST)
@pytest.mark.many_shapes
def test_nist_standard_errors(lib, reference, name):
    X, y, certified = nist(reference, name)
    found, rtol = (
        summarise(lib, X, y, intercept=certified["intercept"]),
        1e-6 if name == "filip" else 1e-9,
    )
    stderr = np.array(certified["stderr"], float)
    assert_close(found.stderr, stderr, rtol, 0 if stderr.any() else 1e-9)
    assert_close(found.r2, float(certified["r_squared"]), 1e-9)


def test_rows_of_weight_zero_do_not_count(lib):
    found = summarise(lib, np.arange(8.0), [1.0, 3, 2, 5, 4, 7, 0, 0], [1.0] * 6 + [0] * 2)
    assert found.df_resid == 4
    assert_close(host(found.stderr)[1], 0.262, atol=5e-4)


def test_other_sources_and_units():
    import dask.array as da

    X, y = problem(40_000, 30)
    fit = xpfit.normal_equation(X, y)
    peer = sm.OLS(y, sm.add_constant(X)).fit()
    for rows in (
        (X, y),
        (scipy.sparse.csr_array(X), y),
        (da.from_array(X, 9000), y),
        (xpfit.Accumulator().update(X, y),),
    ):
        found = xpfit.summary(fit, *rows)
        assert_close(found.stderr, peer.bse, 1e-9)
        assert_close(found.aic, peer.aic, 1e-9)
    tiny = xpfit.summary(xpfit.normal_equation(X * 1e-200, y), X * 1e-200, y)
    assert_close(tiny.t, peer.tvalues, 1e-9)
    assert_close(tiny.leverage.sum(), 31)


def test_what_is_not_defined_says_so(lib):
    X, y = problem()
    one_off = np.column_stack([X, np.arange(60) == 3])
    other_rows = xpfit.summary(lib.solve(X, y), lib(X), lib(y + X[:, 0]))
    for found, reason in (
        (summarise(lib, X, y, ridge=1.0), "ridge"),
        (summarise(lib, X[:5], y[:5]), "no degrees of freedom"),
        (summarise(lib, X[:5], y[:5], cov="HC1"), "no degrees of freedom"),
        (summarise(lib, one_off, y, cov="HC3"), "leverage of 1"),
        (other_rows, "not the least-squares solution"),
    ):
        assert np.isnan(host(found.stderr)).all()
        assert np.isnan(
            host(found.confidence_band(lib(np.ones((1, len(host(found.vif))))))[0])
        ).all()
        assert reason in str(found)
        assert "undefined" in str(found)
        assert "nan" not in str(found)


@pytest.mark.filterwarnings("ignore::xpfit.RankWarning")
def test_dependent_columns_leave_the_others_defined(lib):
    X, y = problem()
    found = summarise(lib, np.column_stack([X, X[:, 0]]), y)
    expected = sm.OLS(y, sm.add_constant(X)).fit().bse
    assert_close(host(found.stderr)[2:5], expected[2:], 1e-9)
    assert np.isnan(host(found.stderr)[[0, 1, 5]]).all()
    assert "'x0', 'x4'" in found.notes[0]
    assert "degrees of freedom" in str(summarise(lib, *problem(5, 9)))


def test_a_perfect_fit_has_no_tests(lib):
    found = summarise(lib, [[1.0, 1], [2, 4], [3, 9], [4, 16]], [3.0, 6, 11, 18])
    assert np.isnan(host(found.p)).all()
    assert "perfect" in str(found)


def test_names_stay_text():
    import pandas as pd

    X, y = problem(n=2)
    X = pd.DataFrame(X, columns=["<script>", "\x1b[2J"])
    found = xpfit.summary(xpfit.normal_equation(X, pd.Series(y, name="<b>")), X, y)
    assert "&lt;script&gt;" in found._repr_html_()
    assert "<b>" not in found._repr_html_()
    assert "\x1b" not in str(found)
    with pytest.raises(ValueError, match="cov must be one of"):
        xpfit.summary(found.fit, X, y, cov="HC9")


@pytest.mark.many_shapes
def test_rows_of_the_data_keep_its_dependence_whatever_the_columns_sizes(lib):
    rng = np.random.default_rng(0)
    parts, y = rng.integers(0, [1e6, 2], (300, 2)) * 1.0, rng.standard_normal(300)
    X = np.column_stack([parts, parts.sum(1)])
    with pytest.warns(xpfit.RankWarning):
        found = xpfit.summary(xpfit.normal_equation(lib(X), lib(y)), lib(X), lib(y))
    expected = sm.OLS(y, sm.add_constant(parts)).fit().get_prediction().conf_int()[:, 0]
    assert_close(found.confidence_band(lib(X))[0], expected, 1e-7, 1e-7)
    assert np.isnan(host(found.confidence_band(lib(X + np.array([0, 0.01, 0])))[0])).all()


@pytest.mark.parametrize("noise", [1e-9, 0])
def test_a_robust_error_that_is_far_below_the_others(lib, noise):
    groups = np.arange(200) % 4
    X = np.eye(4)[groups][:, 1:]
    y = np.random.default_rng(0).standard_normal(200) * np.where(groups, 1, noise)
    found = xpfit.summary(xpfit.normal_equation(lib(X), lib(y)), lib(X), lib(y), cov="HC0")
    assert_close(found.stderr[0], y[groups == 0].std() / 50**0.5, 1e-5, 1e-15)


def test_noise_just_above_the_rounding_of_float32_is_tested():
    rng = np.random.default_rng(0)
    years = rng.integers(1990, 2024, 5000)
    X = np.column_stack([years, years**2]).astype(np.float32)
    y = (0.01 * (years - 2005) ** 2 + 0.03 * rng.standard_normal(5000)).astype(np.float32)
    expected = sm.OLS(y.astype(float), sm.add_constant(X.astype(float))).fit(method="qr").tvalues
    assert_close(xpfit.summary(xpfit.normal_equation(X, y), X, y).t, expected, 0.01)


@pytest.mark.parametrize("library", [NUMPY, TORCH, JAX], ids=["numpy", "torch", "jax"])
def test_a_pickled_summary_still_gives_intervals(library):
    X, y = problem()
    with library.scope():
        found = summarise(library, X, y)
        twin = pickle.loads(pickle.dumps(found))
        rows = library(X)
        assert_close(twin.prediction_interval(rows)[0], host(found.prediction_interval(rows)[0]))
