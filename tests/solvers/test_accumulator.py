import gc
import pickle
import tracemalloc

import numpy as np
import pytest
from libraries import TORCH, assert_close, assert_like, host, streamed
from oracles import assert_as_good_as_qr, error, exact, problem

import xpfit


@pytest.mark.parametrize("size", [1, 100, 1500])
@pytest.mark.parametrize(
    ("dtype", "condition"),
    [(np.float64, 1), (np.float64, 1e3), (np.float64, 1e9), (np.float32, 1e2)],
)
@pytest.mark.many_shapes
def test_a_stream_is_as_good_as_a_qr(lib, size, dtype, condition):
    X, y = problem(600 if size == 1 else 3000, 4, condition, offset=100)
    X, y = X[np.argsort(X[:, 0])].astype(dtype), y[np.argsort(X[:, 0])].astype(dtype)
    truth, fit = exact(X, y)[1], streamed(lib, X, y, None, size).solve()
    assert_like(fit.coef, lib(X))
    assert_as_good_as_qr(fit.coef, X, y, None, truth)


@pytest.mark.parametrize("scale", [1e-170, 1, 1e170])
def test_a_stream_with_every_option(lib, scale):
    (X, y), w = problem(), np.arange(60.0) // 20
    acc = streamed(lib, X * scale, y, w, 20)
    for ridge, intercept in ((0.0, True), (0.0, False), (3.0 * (scale == 1), True)):
        level, coef = exact(X, y, w, ridge, intercept)
        descended = xpfit.gradient_descent(acc, ridge=ridge, intercept=intercept)
        for fit in (acc.solve(ridge, intercept), descended):
            assert_close(fit.coef, coef / scale, 1e-9)
            assert_close(fit.intercept, level, 1e-9)


@pytest.mark.parametrize("size", [50, 1200])
@pytest.mark.many_shapes
def test_a_stream_finds_the_dummy_trap(lib_no_float64, size):
    group = np.random.default_rng(0).integers(0, 5, 120 * size)
    with pytest.warns(xpfit.RankWarning):
        fit = streamed(lib_no_float64, np.eye(5)[group], 1.0 * group, None, size).solve()
    assert_close(fit.coef, [-2, -1, 0, 1, 2], atol=1e-4)


def test_merging_and_checkpoints(lib):
    X, y = problem(3000, 4)
    first, second = (
        streamed(lib, X[:1500], y[:1500], None, 1500),
        streamed(lib, X[1500:], y[1500:], None, 100),
    )
    if lib.name != "strict":  # whose devices do not survive pickling
        first, second = pickle.loads(pickle.dumps((first, second)))
    first.merge(second).merge(xpfit.Accumulator())
    assert (first.rows, second.rows) == (3000, 1500)
    assert_close(xpfit.Accumulator().merge(first).solve().coef, exact(X, y)[1])
    assert_close(second.solve().coef, exact(X[1500:], y[1500:])[1])


@pytest.mark.parametrize("rows", [10, 1500])
def test_a_bad_batch_changes_nothing(lib, rows):
    X, y = problem(rows, 4)
    acc = streamed(lib, X, y, None, rows)
    before = host(acc.solve().coef)
    bad = [
        (X * np.nan, y),
        (X[:, :2], y),
        (X, y[1:]),
        (X, y, -np.ones(rows)),
        (X, X),
        (X.astype("f"), y),
    ]
    for batch in bad:
        with pytest.raises(ValueError, match=r"finite|match|shape|negative"):
            acc.update(*map(lib, batch))
    acc.update(lib(X), lib(-y), lib(np.zeros(rows)))
    assert_close(acc.solve().coef, before)
    assert acc.rows == 2 * rows


def test_a_stream_keeps_no_rows_and_no_graph():
    X, y = problem(2000, 4)
    acc, buffer = xpfit.Accumulator(), TORCH(X[:10])
    with pytest.raises(ValueError, match="empty"):
        acc.solve()
    for start in range(0, 2000, 10):  # a loader may reuse its buffer
        buffer.copy_(TORCH(X[start : start + 10]))
        acc.update(buffer, TORCH(y[start : start + 10]).requires_grad_())
    assert not acc.solve().coef.requires_grad
    assert_close(acc.solve().coef, exact(X, y)[1])
    assert len(pickle.dumps(acc)) < 4000
    with pytest.raises(TypeError, match="one library"):
        acc.update(X, y)


def test_a_long_stream():
    """Ten times the batches take at most one more factor, which is far smaller than a batch."""
    (X, y), acc, held = problem(1024, 8), xpfit.Accumulator(), []
    tracemalloc.start()
    for batches in (110, 990):
        for _ in range(batches):
            acc.update(X, y)
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] - held[0] < X.nbytes
    assert_as_good_as_qr(acc.solve().coef, X, y, None, exact(X, y)[1])


def _with_a_huge_row(X, y, place):
    X[place], y[place] = 1e6 * X[place], 1e6 * y[place]


def _with_a_code_for_missing(X, y, place):
    X[place] = 9_999_999


@pytest.mark.parametrize("spoil", [_with_a_huge_row, _with_a_code_for_missing])
@pytest.mark.parametrize("size", [1500, 4500])
def test_a_row_that_dwarfs_the_others(spoil, size):
    for seed in range(0, 80, 2):
        X, y = problem(4500, 4, [1, 30, 1e4][seed % 3], noise=1e-4, seed=seed)
        spoil(X, y, 37 * seed)
        fit = streamed(np.asarray, X, y, None, size).solve()
        assert_as_good_as_qr(fit.coef, X, y, None, exact(X, y)[1])


@pytest.mark.parametrize("ridge", [1e12, 1e40])
def test_a_ridge_that_dwarfs_the_rows(lib, ridge):
    X, y = problem()
    fit = streamed(lib, X, y, None, 20).solve(ridge)
    assert_close(ridge * host(fit.coef), ridge * exact(X, y, ridge=ridge)[1], 1e-12)


@pytest.mark.parametrize("intercept", [False, True])
def test_each_of_more_targets_than_rows_keeps_its_loss(lib, intercept):
    rng = np.random.default_rng(0)
    X, Y = np.array([[3.0], [3], [2], [90], [90]]), rng.integers(0, 9, (5, 12)).astype(float)
    for rows in (3, 5):
        parts = (streamed(lib, X[part], Y[part], None, 3) for part in np.split(np.r_[:rows], [2]))
        fit = next(parts).merge(next(parts)).solve(intercept=intercept)
        A = np.column_stack([X[:rows], np.ones(rows)][: 1 + intercept])
        assert_close(fit.loss, np.linalg.lstsq(A, Y[:rows])[1] / (2 * rows), 1e-9, atol=1e-20)


@pytest.mark.parametrize("ridge", [1e-6, 1e30])
def test_a_ridge_far_from_the_size_of_wide_rows(ridge):
    rng = np.random.default_rng(0)
    X, y = 1e6 * rng.standard_normal((8, 20)), rng.standard_normal(8)
    fit = xpfit.Accumulator().update(X, y).solve(ridge)
    assert error(fit.coef, exact(X, y, ridge=ridge)[1], X) < 1e-12
