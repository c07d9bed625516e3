import os

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from libraries import assert_close
from oracles import exact, problem

import xpfit


@pytest.mark.parametrize("condition", [1, 1e8])
@pytest.mark.parametrize("chunks", [(70, 2), ((1, 0, 2, 997), -1)])
def test_dask_chunked_in_any_way(condition, chunks):
    (X, y), w = problem(1000, 4, condition), np.arange(1000) % 3 * 1.0
    lazy = da.from_array(X, chunks)
    fit = xpfit.normal_equation(lazy, da.from_array(y, 333), weights=w)
    assert_close(fit.coef, exact(X, y, w)[1])
    assert isinstance(fit.predict(lazy), da.Array)
    assert_close(fit.predict(lazy).compute(), fit.predict(X), 1e-6)
    assert_close(fit.score(lazy, y), fit.score(X, y), 1e-6)


@pytest.mark.parametrize("solve", [xpfit.normal_equation, xpfit.gradient_descent])
def test_dask_reads_once_even_with_unknown_chunk_sizes(solve):
    (X, y), reads = problem(1000, 4), []
    table = da.from_array(np.column_stack([X, y]), (100, -1))
    table = table.map_blocks(lambda block: reads.append(1) or block, meta=table._meta)
    kept = table[table[:, 0] > 2]
    fit = solve(kept[:, :4], kept[:, 4])
    assert len(reads) == 10
    assert_close(fit.coef, exact(X[X[:, 0] > 2], y[X[:, 0] > 2])[1], 1e-9)
    assert_close(solve(kept[:, :4], y[X[:, 0] > 2]).coef, fit.coef, 1e-9)
    with pytest.raises(ValueError, match="empty"):
        solve(table[table[:, 0] > 99][:, :4], table[table[:, 0] > 99][:, 4])


def test_dask_names_a_bad_value_and_dependent_columns():
    X, y = problem(1000, 4)
    X[:, 3] = X[:, 1]
    with pytest.warns(xpfit.RankWarning, match="columns 1, 3"):
        assert_close(xpfit.normal_equation(da.from_array(X, 90), y).coef, exact(X, y)[1])
    X[950, 2] = np.inf
    with pytest.raises(ValueError, match="row 950, column 2"):
        xpfit.normal_equation(da.from_array(X, 90), y)


def test_dask_on_a_cluster_that_loses_a_worker(tmp_path):
    X, y = problem(2000, 4, condition=1e5)
    lazy, marker = da.from_array(X, 200), tmp_path / "killed"

    def fatal_once(block, block_id=None):
        if block_id[0] == 6 and not marker.exists():
            marker.touch()
            os._exit(1)
        return block

    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        LocalCluster(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster,
        Client(cluster),
    ):
        assert_close(xpfit.gradient_descent(lazy.persist(), y).coef, exact(X, y)[1], 1e-6)
        fit = xpfit.normal_equation(lazy.map_blocks(fatal_once, meta=lazy._meta), y)
    assert marker.exists()
    assert_close(fit.coef, exact(X, y)[1])


@pytest.mark.parametrize(("weight", "cause"), [(1.0, "overflows"), (0.0, "weights are all zero")])
def test_an_overflow_is_not_blamed_on_the_weights(weight, cause):
    X, y = problem()
    with pytest.raises(ValueError, match=cause):
        xpfit.normal_equation(da.from_array(X * 1e-200, 20), y * 1e200, weights=np.full(60, weight))


def test_intervals_ask_for_rows_in_memory():
    X, y = problem()
    found = xpfit.summary(xpfit.normal_equation(X, y), X, y)
    with pytest.raises(TypeError, match=r"pass X\.compute\(\)"):
        found.prediction_interval(da.from_array(X, chunks=20))
