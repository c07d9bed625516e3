"""One pass is trusted up to some condition. Data whose rounding errors add up must not slip by."""

import numpy as np
import pytest
from libraries import host
from oracles import exact

import xpfit
from xpfit._bench.reference import reference

M = 6000


def near_copies(rng, values, gap):
    """A column, another that differs from it in a share ``gap`` of the rows, and a third."""
    other = np.where(rng.random(M) < gap + 0.002, rng.permutation(values), values)
    return np.column_stack([values, other * rng.uniform(1, 2), rng.permutation(values)])


def mixed(rng, columns, gap):
    return columns @ np.array([[1, 1, 0], [0, np.sqrt(gap), 0], [0, 0, 1]]) * rng.uniform(1, 2, 3)


def plain(rng, gap):
    return mixed(rng, rng.standard_normal((M, 3)), gap)


def two_values(rng, gap):
    return near_copies(rng, rng.choice([0.1, 0.7], M), gap)


def one_decimal(rng, gap):
    return plain(rng, gap).round(1)


def steps(rng, gap):
    return plain(rng, gap)[np.arange(M) // 40]


def waves(rng, gap):
    return mixed(rng, np.cos(np.linspace(0, np.pi, M)[:, None] * [1, 2, 3]), gap)


def a_period_that_divides_a_run(rng, gap):
    return plain(rng, gap)[np.arange(M) % 128]


def gaps_filled_with_a_constant(rng, gap):
    return np.where(rng.random((M, 1)) < 0.45, -0.01, plain(rng, gap))


def a_stretch_of_sentinels(rng, gap):
    X = plain(rng, gap)
    X[1000:1040] = rng.uniform(5, 30)
    return X


def sorted_indicators(rng, gap):
    X = np.column_stack([np.arange(M) < 400, np.arange(M) < 401 + 400 * gap, rng.normal(size=M)])
    return X / X.std(axis=0) * rng.uniform(1, 2, 3)


KINDS = [plain, two_values, one_decimal, steps, waves, a_stretch_of_sentinels, sorted_indicators]
KINDS += [a_period_that_divides_a_run, gaps_filled_with_a_constant]


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("dtype", "promise"), [(np.float64, 1e-12), (np.float32, 1e-5)])
def test_the_promise_holds_on_both_sides_of_one_pass(kind, dtype, promise, passes):
    rng, counts = np.random.default_rng(0), set()
    for gap in np.geomspace(0.9, 3e-4, 24):
        X = (kind(rng, gap) + rng.uniform(1, 5, 3)).astype(dtype)
        y = (X @ rng.normal(size=3) + rng.choice([0.01, 1]) * rng.normal(size=M)).astype(dtype)
        passes.clear()
        spread, truth = X.std(axis=0, dtype=float), exact(X, y)[1]
        error = np.linalg.norm((xpfit.normal_equation(X, y).coef - truth) * spread)
        assert error <= promise * max(np.linalg.norm(truth * spread), y.std()), gap
        counts.add(len(passes))
    assert max(counts) > 1
    assert 1 in counts or dtype == np.float32


@pytest.mark.parametrize(("dtype", "promise"), [(np.float64, 1e-12), (np.float32, 1e-5)])
@pytest.mark.many_shapes
def test_equal_weights_on_many_skewed_columns(lib, dtype, promise):
    rng = np.random.default_rng(0)
    if dtype == np.float64:  # shares of a whole, less one
        X = rng.dirichlet(np.ones(101), 20_000)[:, :100]
    else:
        X = rng.exponential(size=(60_000, 100)).astype(dtype)
    y = (X.sum(axis=1) * rng.normal(1, 0.003, len(X))).astype(dtype)
    truth, spread = np.array(reference(X, y, 0.0, 0).fit)[1:, 0], X.std(axis=0)
    fit = lib.solve(X, y, np.full(len(X), 1 / len(X)), dtype=dtype)
    size = max(np.linalg.norm(truth * spread), y.std())
    assert np.linalg.norm((host(fit.coef) - truth) * spread) <= promise * size
