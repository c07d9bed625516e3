"""Streams, memory maps, other devices, Dask and sparse matrices."""

import gc
import os
import pickle
import subprocess
import sys
import textwrap
import tracemalloc

import dask.array as da
import jax
import numpy as np
import pytest
import scipy.sparse
import threadpoolctl
import torch
from distributed import Client, LocalCluster
from libraries import TORCH, assert_close, assert_like, host, peak_of
from oracles import assert_as_good_as_qr, exact, problem

import xpfit
from xpfit._data import host as host_source


def streamed(lib, X, y, w, size):
    acc = xpfit.Accumulator()
    for start in range(0, len(X), size):
        acc.update(*(None if x is None else lib(x[start : start + size]) for x in (X, y, w)))
    return acc


@pytest.mark.parametrize("size", [1, 100, 1500])
@pytest.mark.parametrize(
    ("dtype", "condition"),
    [(np.float64, 1), (np.float64, 1e3), (np.float64, 1e9), (np.float32, 1e2)],
)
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


def test_a_memory_map_is_fitted_in_place(tmp_path):
    X, y = problem(4_000_000, 10, condition=1e3)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    with threadpoolctl.threadpool_limits(2):
        fit, peak = peak_of(lambda: xpfit.normal_equation(mapped, y))
    assert peak < X.nbytes / 5
    assert_close(fit.coef, np.linalg.lstsq(X - X.mean(0), y - y.mean())[0], 1e-9)


DEVICES = [torch.device("cpu"), *jax.devices()[:1], *["cuda"] * torch.cuda.is_available()]


@pytest.mark.parametrize("device", DEVICES, ids=lambda device: type(device).__module__)
@pytest.mark.parametrize("solve", [xpfit.normal_equation, xpfit.gradient_descent])
def test_host_rows_go_to_a_device_in_parts(device, solve, monkeypatch):
    monkeypatch.setattr(host_source, "_PART_BYTES", 32 * 1000)
    (X, y), w = problem(3000, 4, condition=1e4), np.arange(3000) % 3
    fit = solve(X[::-1], y[::-1], weights=w, device=device)
    assert str(fit.coef.device).startswith(str(device))
    assert_close(
        fit.coef, exact(X[::-1], y[::-1], w)[1], 1e-12 if solve is xpfit.normal_equation else 1e-7
    )
    X[2500, 1] = np.nan
    with pytest.raises(ValueError, match="row 2500, column 1"):
        solve(X, y, device=device)


def test_sharded_rows_are_not_gathered():
    script = """
        import re, jax, numpy as np, xpfit
        from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
        from oracles import exact, problem
        for kind, condition in ((AxisType.Auto, 1e9), (AxisType.Explicit, 1e3)):
            X, y = problem(4000, 3, condition)
            mesh = jax.make_mesh((4,), ("rows",), (kind,), devices=jax.devices("cpu"))
            Xs, ys = (jax.device_put(x, NamedSharding(mesh, P("rows"))) for x in (X, y))
            compiled = jax.jit(xpfit.normal_equation).lower(Xs, ys).compile()
            assert not re.search(r"\\[4000[],]|\\[4,1000[],]", compiled.as_text())
            for fit in (compiled(Xs, ys), xpfit.normal_equation(Xs, ys)):
                np.testing.assert_allclose(fit.coef, exact(X, y)[1], rtol=1e-10)
            assert fit.predict(Xs).sharding.is_equivalent_to(ys.sharding, 1)
        np.testing.assert_allclose(xpfit.gradient_descent(Xs, ys).coef, fit.coef, rtol=1e-7)
    """
    environment = os.environ | {
        "XLA_FLAGS": "--xla_force_host_platform_device_count=4 " + os.environ.get("XLA_FLAGS", ""),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], env=environment, check=True)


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


@pytest.mark.parametrize("form", ["csr_matrix", "csc_array", "coo_array"])
@pytest.mark.parametrize("solve", [xpfit.normal_equation, xpfit.gradient_descent])
def test_sparse_and_unscaled(form, solve):
    i, scales = np.arange(300), np.geomspace(1, 1e4, 30)
    X = getattr(scipy.sparse, form)(((1 + i // 30) * scales[i % 30], (i, i % 30)))
    fit = solve(X, 3.0 + i // 30)
    assert_close(fit.coef, 1 / scales, 1e-9)
    assert_close(fit.intercept, 2, 1e-9)
    assert_close(fit.predict(X), 3.0 + i // 30, 1e-9)
    assert_close(fit.score(X, 3.0 + i // 30), 1)


@pytest.mark.filterwarnings("ignore::xpfit.RankWarning")
@pytest.mark.parametrize(
    "kind", ["plain", "offset", "empty column", "indicators", "wide", "float32", "huge"]
)
def test_sparse_is_the_same_as_dense(kind):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 8)) * (rng.random((400, 8)) < 0.3)
    X = {
        "offset": X + 1e7 * (np.arange(8) == 1),
        "empty column": X * (np.arange(8) != 1),
        "indicators": np.eye(8, dtype=bool)[np.arange(400) % 8],
        "wide": X.T[:, :14],
        "float32": X.astype(np.float32),
        "huge": X * 1e200,
    }.get(kind, X)
    y, w = rng.standard_normal(len(X)), rng.random(len(X))
    level, coef = exact(X, y, w)
    rtol = 1e-5 if kind == "float32" else 1e-10
    terms = np.average(abs(X) @ abs(coef) + abs(y), weights=w)  # the intercept is their difference
    acc = xpfit.Accumulator().update(scipy.sparse.csr_array(X), y, w)
    for fit in (xpfit.normal_equation(scipy.sparse.csr_array(X), y, weights=w), acc.solve()):
        assert_close(fit.coef, coef, rtol)
        assert_close(fit.intercept, level, 0, rtol * terms)


def test_sparse_with_too_many_columns():
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((2000, 1_000_000), density=1e-5, rng=rng, format="csr")
    y = rng.standard_normal(2000)
    with pytest.raises(ValueError, match="GB of memory"):
        xpfit.normal_equation(X, y)
    K = (X @ X.T).toarray()
    fit = xpfit.gradient_descent(X, y, ridge=1.0, intercept=False)
    assert_close(fit.coef, X.T @ np.linalg.solve(K + np.eye(2000), y), atol=1e-7)
    with pytest.warns(xpfit.RankWarning, match="fewer rows than columns"):
        assert xpfit.gradient_descent(X, y).score(X, y) > 0.999
    X.data[5] = np.nan
    with pytest.raises(ValueError, match=f"NaN.*column {X.indices[5]}"):
        xpfit.gradient_descent(X, y)
