import array_api_strict as strict
import numpy as np
import pytest
from libraries import JAX, TORCH, assert_close
from oracles import problem

import xpfit

X, Y = problem()


def few_epochs(X, y, **options):
    return xpfit.gradient_descent(
        X, y, learning_rate=0.01, epochs=1, tol=0, standardize=False, **options
    )


def loss(X, y, **options):
    return xpfit.loss(X, y, [1.0] * 4, 0.0, **options)


EVERY_ENTRY = pytest.mark.parametrize(
    "call",
    [xpfit.normal_equation, xpfit.gradient_descent, few_epochs, loss, xpfit.check_gradient],
)


def spoilt(x, index, value):
    x = x.copy()
    x[index] = value
    return x


@EVERY_ENTRY
@pytest.mark.parametrize(
    ("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity")]
)
def test_values_that_are_not_finite(lib, call, value, word):
    with pytest.raises(ValueError, match=f"X must be finite.*{word}.*row 17, column 2$"):
        call(lib(spoilt(X, (17, 2), value)), lib(Y))
    with pytest.raises(ValueError, match=f"y must be finite.*{word}.*row 2$"):
        call(lib(X), lib(spoilt(Y, 2, value)))
    with pytest.raises(ValueError, match=f"weights must be finite.*{word}.*row 5$"):
        call(lib(X), lib(Y), weights=lib(spoilt(np.ones(60), 5, value)))


@pytest.mark.parametrize("solve", [xpfit.normal_equation, xpfit.gradient_descent])
@pytest.mark.parametrize(
    ("shape", "index", "place"),
    [
        ((300_000, 4), (299_999, 1), "row 299999, column 1"),
        ((5, 9), (4, 8), "row 4, column 8"),
        ((3, 60, 4), (2, 7, 0), "row 7, column 0 of problem 2"),
    ],
)
@pytest.mark.many_shapes
def test_the_place_of_a_nan(lib, solve, shape, index, place):
    X = spoilt(np.random.default_rng(0).random(shape), index, np.nan)
    with pytest.raises(ValueError, match=place):
        solve(lib(X), lib(np.ones(shape[:-1])))


@EVERY_ENTRY
def test_bad_weights_and_ridge(lib, call):
    with pytest.raises(ValueError, match="weights must not be negative, but row 3 has -1"):
        call(lib(X), lib(Y), weights=lib(spoilt(np.ones(60), 3, -1)))
    with pytest.raises(ValueError, match="weights are all zero"):
        call(lib(X), lib(Y), weights=lib(np.zeros(60)))
    for ridge in (-1.0, np.nan, np.inf, lib(-1.0)):
        with pytest.raises(ValueError, match="ridge must be finite and zero or positive"):
            call(lib(X), lib(Y), ridge=ridge)


@EVERY_ENTRY
@pytest.mark.parametrize(
    ("X", "y", "weights", "message"),
    [
        (X, Y[:-1], None, r"\(60, 4\).*y must have shape \(60,\).*\(59,\)"),
        (X.T, Y, None, r"\(4, 60\).*\(60,\)"),
        (X, Y[:, None, None], None, "y must have shape"),
        (X, Y, Y[:, None], r"weights must have shape \(60,\)"),
        (X[:0], Y[:0], None, "X is empty"),
        (X[:, :0], Y, None, "X is empty"),
        (X, X[:, :0], None, "y is empty"),
        (1.0, 1.0, None, "scalar"),
    ],
)
def test_wrong_shapes(lib, call, X, y, weights, message):
    with pytest.raises(ValueError, match=message):
        call(lib(X), lib(y), weights=lib(weights))


def test_complex_numbers(lib):
    with pytest.raises(TypeError, match=r"X must hold real numbers.*complex"):
        xpfit.normal_equation(lib(X + 0j), lib(Y))


@pytest.mark.parametrize(
    ("X", "y", "error", "message"),
    [
        (np.ma.masked_greater(X, 3), Y, TypeError, "X is a masked array"),
        (X.astype(str), Y, TypeError, "X must hold real numbers"),
        (X, np.arange(60).astype("datetime64[D]"), TypeError, "y must hold real numbers"),
        ([[1, 2], [3]], [1, 2], ValueError, "X is ragged"),
        ([1, None, 3], [1, 2, 3], ValueError, "missing value.*row 1"),
        (X, None, TypeError, "y is required"),
        (TORCH(X), Y, TypeError, "X is a torch array but y is a numpy array"),
        (X, JAX(Y), TypeError, "X is a numpy array but y is a jax array"),
        (TORCH(X).to_sparse(), TORCH(Y), TypeError, "sparse PyTorch"),
        (TORCH(X), TORCH(Y).to("meta"), ValueError, "X is on device cpu but y is on meta"),
        (
            strict.asarray(X),
            strict.asarray(Y, device=strict.Device("device1")),
            ValueError,
            "device",
        ),
        ((X * 1e-30).astype("f"), (Y * 1e30).astype("f"), ValueError, "overflows float32"),
    ],
)
def test_what_cannot_be_fitted(X, y, error, message):
    with pytest.raises(error, match=message):
        xpfit.normal_equation(X, y)


@pytest.mark.parametrize(
    ("option", "error"),
    [
        ({"learning_rate": 0}, ValueError),
        ({"learning_rate": "fast"}, TypeError),
        ({"epochs": -1}, ValueError),
        ({"epochs": 2.5}, TypeError),
        ({"tol": -1}, ValueError),
        ({"start": [1.0, 2.0]}, ValueError),
        ({"start": ([np.nan] * 4, 0.0)}, ValueError),
        ({"ridge": [1.0, 2.0]}, TypeError),
        ({"device": 3.5}, TypeError),
    ],
)
def test_bad_settings(option, error):
    with pytest.raises(error, match=next(iter(option))):
        xpfit.gradient_descent(X, Y, **option)


def test_a_matrix_is_an_array():
    with pytest.warns(PendingDeprecationWarning):
        matrix = np.matrix(X)
    assert_close(xpfit.normal_equation(matrix, Y).coef, xpfit.normal_equation(X, Y).coef)


def test_a_gram_matrix_beyond_memory_is_refused_at_once():
    huge = np.broadcast_to(1.0, (3_000_000, 2_000_000))
    with pytest.raises(ValueError, match="GB of memory"):
        xpfit.normal_equation(huge, huge[:, 0])
