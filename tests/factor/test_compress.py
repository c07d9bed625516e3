"""An earlier batch's factor guides later ones, and must let nothing through."""

import numpy as np
import pytest
from libraries import assert_close, streamed
from oracles import assert_as_good_as_qr, exact, problem
from search.truth import Case

import xpfit


def test_correlated_batches_after_the_first_take_one_pass(lib, passes):
    X, y = problem(6000, 4, 30, offset=100)
    fit = streamed(lib, X, y, None, 1500).solve()
    assert len(passes) == 2 + 3
    assert_as_good_as_qr(fit.coef, X, y, None, exact(X, y)[1])


LATER_BATCHES = {
    "another plane": lambda X, y: problem(len(X), 4, 1e7, seed=1),
    "far away": lambda X, y: (X + 1e6, y - 1e9),
    "far smaller": lambda X, y: (X * 1e-160, y * 1e-160),
    "far larger": lambda X, y: (X * [1e9, 1, 1, 1], y * 1e9),
    "a constant column": lambda X, y: (np.where([1, 0, 0, 0], 0.1, X), y),
    "an outlier": lambda X, y: (np.where(np.arange(len(X))[:, None] == 0, 1e7, X), y),
    "a closer fit": lambda X, y: (X, X @ [1.0, 2, 3, 4]),
}


@pytest.mark.parametrize("change", LATER_BATCHES.values(), ids=LATER_BATCHES)
@pytest.mark.parametrize("condition", [30, 1e6])
def test_batches_that_are_unlike_the_first(change, condition):
    X, y = problem(4500, 4, condition, noise=1e-4)
    X[1500:3000], y[1500:3000] = change(X[1500:3000], y[1500:3000])
    fit = streamed(np.asarray, X, y, None, 1500).solve()
    case = Case(X, y)
    assert case.error(fit.coef) <= case.like_a_qr
    assert_close(fit.loss, xpfit.normal_equation(X, y).loss, 1e-2)


@pytest.mark.parametrize(("X_value", "weight", "cause"), [(np.nan, 1, "NaN"), (1, -1, "negative")])
def test_a_bad_batch_after_correlated_ones(X_value, weight, cause):
    (X, y), w = problem(1500, 4, 30), np.ones(1500)
    acc = xpfit.Accumulator().update(X, y)
    X[7, 1], w[7] = X_value, weight
    with pytest.raises(ValueError, match=cause):
        acc.update(X, y, w)
    assert acc.rows == 1500
