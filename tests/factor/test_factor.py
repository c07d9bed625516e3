"""A factor poses the problem that its rows do, however they were put together."""

import functools

import numpy as np
import pytest
from libraries import assert_close
from oracles import problem

from xpfit._backends import NUMPY
from xpfit._data.prepare import prepare
from xpfit._factor import factor as factors
from xpfit._factor.compress import compress

X, Y = problem(200, 4, condition=100)
WEIGHTS = np.random.default_rng(0).uniform(0, 3, 200)
COEF = np.random.default_rng(1).standard_normal((4, 1))


def factor_of(rows):
    factor = compress(prepare(X[rows], Y[rows], WEIGHTS[rows])).factor
    return factors.square(NUMPY, factor)


def squares_at(factor, coef):
    return np.sum((factor.R @ coef - factor.qy) ** 2) + factor.rest[0, 0] ** 2


@pytest.mark.parametrize("cuts", [(), (100,), (1, 3, 199), tuple(range(10, 200, 10))])
def test_merging_gives_the_factor_of_all_the_rows(cuts):
    parts = [factors.empty(NUMPY, 4, 1), *map(factor_of, np.split(np.arange(200), cuts))]
    merged = functools.reduce(functools.partial(factors.merge, NUMPY), parts)
    residual = X @ COEF[:, 0] - Y
    centred = residual - np.average(residual, weights=WEIGHTS)
    assert_close(merged.centre.weight[0, 0], WEIGHTS.sum())
    assert_close(merged.centre.mean[0], np.average(np.c_[X, Y], axis=0, weights=WEIGHTS))
    assert_close(squares_at(merged, COEF), WEIGHTS @ centred**2)


def test_without_an_intercept_the_means_count_again():
    factor = factors.uncentred(NUMPY, factor_of(slice(None)))
    assert_close(squares_at(factor, COEF), WEIGHTS @ (X @ COEF[:, 0] - Y) ** 2)
