import pickle

import numpy as np
import pytest
import scipy.sparse
from libraries import NUMPY, assert_close, host
from oracles import exact, problem, textbook
from search import routes
from search.truth import Case

import xpfit

X5, Y5 = np.array([0.0, 1, 3, 5, 6]), np.array([0, 1.1, 3.1, 4.95, 6.05])
PLAIN = {"tol": 0, "standardize": False}


def test_the_worked_example(lib):
    fit = xpfit.gradient_descent(lib(X5), lib(Y5), learning_rate=0.1, epochs=500, **PLAIN)
    assert_close(host(fit.history)[:3], [7.1925, 1.6958771, 0.40282583624], 1e-9)
    assert_close(fit.history, textbook(X5, Y5, 0.1, 500)[0], 1e-11)
    assert_close(fit.intercept, 0.0573076951, 0, 1e-10)
    assert_close(fit.coef, [0.9942307686], 0, 1e-10)
    assert (fit.epochs, fit.status) == (500, xpfit.Status.OK)


@pytest.mark.parametrize("rate", [0.14, 1e3, 1e200])
def test_a_large_rate_diverges(lib, rate):
    with pytest.raises(xpfit.DivergenceError, match=r"0\.13468") as raised:
        xpfit.gradient_descent(lib(X5), lib(Y5), learning_rate=rate, epochs=500, **PLAIN)
    history = host(raised.value.history)
    assert_close(history, textbook(X5, Y5, rate, len(history))[0] if rate < 1 else [7.1925], 1e-10)
    assert raised.value.max_rate == pytest.approx(2 / np.linalg.eigvalsh([[1, 3], [3, 14.2]])[-1])


def test_the_largest_stable_rate_on_wide_data(lib):
    X, y = problem(30, 200, offset=0)
    A = np.column_stack([np.ones(30), X])
    limit = 2 * 30 / np.linalg.norm(A, 2) ** 2
    xpfit.gradient_descent(lib(X), lib(y), learning_rate=0.999 * limit, epochs=300, **PLAIN)
    with pytest.raises(xpfit.DivergenceError) as raised:
        xpfit.gradient_descent(lib(X), lib(y), learning_rate=1.02 * limit, epochs=300, **PLAIN)
    assert raised.value.max_rate == pytest.approx(limit, rel=1e-8)


def test_the_error_crosses_processes():
    error = pickle.loads(pickle.dumps(xpfit.DivergenceError("why", 0.5, [1.0])))
    assert (str(error), error.max_rate, error.history) == ("why", 0.5, [1.0])


@pytest.mark.parametrize(("m", "n", "epochs"), [(60, 4, 1), (60, 4, 700), (10, 30, 50)])
@pytest.mark.parametrize("standardize", [False, True])
def test_rows_and_factor_both_follow_the_textbook(lib, m, n, epochs, standardize):
    X, y = problem(m, n, offset=1)
    mean, deviation = (X.mean(0), X.std(0)) if standardize else (np.zeros(n), np.ones(n))
    history, level, coef = textbook((X - mean) / deviation, y, 0.03, epochs)
    fit = xpfit.gradient_descent(
        lib(X), lib(y), learning_rate=0.03, epochs=epochs, tol=0, standardize=standardize
    )
    assert_close(fit.history, history, 0, 1e-12 * history[0])
    assert_close(fit.coef, coef / deviation, 1e-10)
    assert_close(fit.intercept, level - mean @ (coef / deviation), 1e-10)
    assert_close(fit.loss, xpfit.loss(lib(X), lib(y), fit.coef, fit.intercept), 1e-9)


@pytest.mark.parametrize("rate", [None, 0.5])
@pytest.mark.parametrize("shape", [(60, 4), (6, 9)])
def test_a_perfect_fit_never_goes_negative(lib, rate, shape):
    X, y = problem(*shape, noise=0)
    fit = xpfit.gradient_descent(
        lib(X), lib(y), learning_rate=rate and rate / 2, epochs=1200, tol=0
    )
    assert fit.epochs == 1200
    assert host(fit.history).min() >= 0
    assert_close(fit.predict(lib(X)), y, 1e-9)


@pytest.mark.parametrize("condition", [1e2, 1e5, 1e7])
def test_defaults_reach_the_optimum(lib, condition):
    X, y = problem(condition=condition, noise=1e-6)
    X = X * [1e-5, 1, 1e3, 1e8]
    level, coef = exact(X, y)
    fit = xpfit.gradient_descent(lib(X), lib(y))
    assert_close(fit.coef, coef, 1e-6)
    assert_close(fit.intercept, level, 1e-6)
    assert fit.history.shape == (fit.epochs,)
    assert (np.diff(host(fit.history)) <= 1e-12).all()


def test_it_warns_where_rounding_hides_the_optimum(lib):
    X, y = problem(condition=1e12)
    with pytest.warns(xpfit.ConvergenceWarning, match="ill-conditioned"):
        xpfit.gradient_descent(lib(X), lib(y))


@pytest.mark.parametrize("gap", [1e-3, 1e-5, 1e-7])
def test_a_flat_direction_is_followed_or_warned_of(gap, recwarn):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((8000, 600)) * (rng.random((8000, 600)) < 0.01)
    X[:, 1] = X[:, 0] + gap * rng.standard_normal(8000) * (X[:, 0] != 0)
    coef = np.r_[3, -2, rng.standard_normal(598)]
    fit = xpfit.gradient_descent(scipy.sparse.csr_array(X), X @ coef)
    if fit.status == xpfit.Status.OK or gap >= 1e-5:
        assert_close(fit.coef, coef, atol=1e-6 * np.linalg.norm(coef))
    else:
        assert recwarn.pop(xpfit.ConvergenceWarning)


@pytest.mark.parametrize(
    ("shape", "cause"), [((500, 4), "columns 0, 3 are dependent"), ((6, 9), "fewer rows")]
)
def test_dependent_columns_get_the_least_norm(lib, shape, cause):
    X, y = problem(*shape)
    X[:, 0] = np.round(64 * X[:, 0])
    X[:, 3] = 1000 * X[:, 0]
    with pytest.warns(xpfit.RankWarning, match=cause):
        fit = xpfit.gradient_descent(lib(X), lib(y))
    coef = exact(X, y)[1]
    assert fit.status is xpfit.Status.RANK_DEFICIENT
    assert_close(fit.coef, coef, atol=1e-6 * np.linalg.norm(coef))


def test_running_out_keeps_the_last_iterate(lib):
    with pytest.warns(xpfit.ConvergenceWarning, match="7 epochs") as caught:
        fit = xpfit.gradient_descent(
            lib(X5), lib(Y5), learning_rate=0.1, epochs=7, standardize=False
        )
    assert caught[0].filename == __file__
    assert fit.status is xpfit.Status.NOT_CONVERGED
    assert_close(fit.coef, textbook(X5, Y5, 0.1, 7)[2])


@pytest.mark.parametrize("shape", [(60, 4), (6, 9)])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.many_shapes
def test_a_start_continues_a_run(lib, shape, standardize):
    X, y = map(lib, problem(*shape, offset=1))
    options = {"learning_rate": 0.05, "tol": 0, "standardize": standardize, "ridge": 0.5}
    whole, half = (xpfit.gradient_descent(X, y, epochs=e, **options) for e in (40, 20))
    for start in (half, (half.coef, half.intercept)):
        rest = xpfit.gradient_descent(X, y, epochs=20, start=start, **options)
        assert_close(rest.history, host(whole.history)[20:], 1e-10)
        assert_close(rest.coef, whole.coef, 1e-10)
    assert xpfit.gradient_descent(X, y, epochs=0, **options).history.shape == (0,)


@pytest.mark.parametrize("intercept", [True, False])
def test_wide_data_with_weights_and_ridge(lib, intercept):
    (X, y), w = problem(6, 9), np.arange(6.0)
    fit = xpfit.gradient_descent(lib(X), lib(y), weights=lib(w), ridge=0.3, intercept=intercept)
    level, coef = exact(X, y, w, 0.3, intercept)
    assert_close(fit.coef, coef, 1e-7)
    assert_close(fit.intercept, level, 1e-7)


@pytest.mark.parametrize("ridge", [1e-2, 1e-8])
def test_a_small_ridge_on_wide_data_is_reached_or_warned_of(lib, ridge):
    X, y = np.array([[100.0, 2, 5], [300, 1, 9]]), np.array([1.0, 2])
    fit = xpfit.gradient_descent(lib(X), lib(y), ridge=ridge)
    assert_close(fit.coef, exact(X, y, ridge=ridge)[1], 1e-6)
    with pytest.warns(xpfit.ConvergenceWarning):
        xpfit.gradient_descent(lib(X, np.float32), lib(y), ridge=1e-8)


def test_a_huge_mean_of_y_does_not_end_descent_early(lib):
    X, y = problem(condition=30)
    assert_close(xpfit.gradient_descent(lib(X), lib(y + 1e14)).coef, exact(X, y + 1e14)[1], 1e-8)


@pytest.mark.parametrize(("dtype", "mean", "limit"), [("f", 1e6, 1e-3), ("d", 1e12, 1e-6)])
def test_a_huge_mean_of_y_on_the_rows(dtype, mean, limit):
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((3000, 600)) * (rng.random((3000, 600)) < 0.01)).astype(dtype)
    y = (mean + X @ rng.standard_normal(600) + rng.standard_normal(3000)).astype(dtype)
    coef = np.linalg.lstsq(X - X.mean(0, float), y.astype(float) - mean)[0]
    fit = xpfit.gradient_descent(scipy.sparse.csr_array(X), y)
    assert np.linalg.norm(fit.coef - coef) <= limit * np.linalg.norm(coef)


def test_a_constant_target(lib):
    fit = xpfit.gradient_descent(lib(problem()[0]), lib(np.full(60, 0.1)))
    assert_close(fit.coef, np.zeros(4))
    assert_close(fit.intercept, 0.1)


def test_progress_is_shown_only_on_request(lib, capsys):
    xpfit.gradient_descent(lib(X5), lib(Y5))
    assert capsys.readouterr() == ("", "")
    xpfit.gradient_descent(lib(X5), lib(Y5), learning_rate=0.1, epochs=600, progress=True, **PLAIN)
    assert "epoch 600 of at most 600: J = 0.00" in capsys.readouterr().err


def test_loss_and_gradient(lib):
    (X, y), w, coef = problem(), np.arange(60.0), np.arange(4.0)
    r, options = X @ coef + 0.5 - y, {"weights": lib(w), "ridge": 2.0}
    assert_close(xpfit.loss(lib(X), lib(y), lib(coef), 0.5, **options), (w @ r**2 + 28) / 3540)
    by_coef, by_intercept = xpfit.gradient(lib(X), lib(y), lib(coef), 0.5, **options)
    assert_close(by_coef, (X.T @ (w * r) + 2 * coef) / 1770)
    assert_close(by_intercept, w @ r / 1770)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_gradient_check(lib, dtype):
    X, y = problem()
    X, Y = lib(X * [1e-6, 1, 1e6, 0], dtype), lib(np.column_stack([y, -y]), dtype)
    check = xpfit.check_gradient(X, Y, weights=lib(np.arange(60.0)), ridge=1e-12)
    methods = {"jax": "jax.grad", "torch": "torch.autograd"}
    assert check.ok
    assert check.error < 100 * np.finfo(dtype).eps
    assert check.method == methods.get(lib.name.partition("-")[0], "finite differences")
    for wrong in (-1, 60):  # the wrong sign, and a missing 1/m

        def gradient(*args, wrong=wrong, **options):
            return tuple(wrong * part for part in xpfit.gradient(*args, **options))

        assert not xpfit.check_gradient(X, Y, gradient=gradient).ok


def test_a_gradient_of_four_arguments():
    X, y = problem()

    def gradient(X, y, coef, intercept):
        residual = X @ coef + intercept - y
        return residual @ X / len(X), residual.mean()

    assert xpfit.check_gradient(X, y, gradient=gradient).ok
    with pytest.raises(TypeError, match=r"write gradient\(X, y, coef, intercept, ridge\)"):
        xpfit.check_gradient(X, y, ridge=1.0, gradient=gradient)


@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 1e6), (np.float64, 1e15)])
def test_a_ridge_below_the_noise_of_some_columns_still_holds_the_others(dtype, size):
    X, y = problem(200, 3, offset=0)
    X = np.column_stack([size * X[:, 0], 3 * size * X[:, 0], X[:, 1], X[:, 1] / 100, X[:, 2]])
    case = Case(X.astype(dtype), y.astype(dtype), ridge=1.0)
    fit = xpfit.gradient_descent(case.X, case.y, ridge=1.0, learning_rate=0.01, epochs=50, tol=0)
    assert_close(fit.loss, case.cost(fit.intercept, fit.coef), 1e-5)


@pytest.mark.filterwarnings("ignore::xpfit.RankWarning")
@pytest.mark.parametrize(("dtype", "time"), [(np.float32, 1e9), (np.float32, 1e12), (float, 1e18)])
def test_raw_columns_that_one_dwarfs_do_not_pass_for_converged(dtype, time):
    X, y = problem(10, 20)
    X[:, 0] = time * (1.7 + X[:, 0] / 100)
    with pytest.warns(xpfit.ConvergenceWarning):
        xpfit.gradient_descent(X.astype(dtype), y.astype(dtype), standardize=False)


@pytest.mark.filterwarnings("ignore::xpfit.RankWarning")
@pytest.mark.parametrize("shape", [(500, 3), (10, 20)])
def test_a_start_whose_rounding_hides_the_optimum(shape):
    X, y = problem(*shape)
    case = Case(X * [1e16, *[1] * (shape[1] - 1)], y)
    with pytest.warns(xpfit.ConvergenceWarning, match="start too far"):
        fit = xpfit.gradient_descent(case.X, y, start=np.ones(shape[1]))
    routes.check(NUMPY, case, *routes.member(fit))


@pytest.mark.parametrize("number", [float, np.float32, np.int64])
def test_a_tuple_of_two_numbers_is_two_coefficients(number):
    fit = xpfit.gradient_descent(*problem(n=2), start=(number(1), number(2)), epochs=0, tol=0)
    assert_close(fit.coef, [1, 2])
