"""Threads, forks, interruptions and memory."""

import os
import subprocess
import sys
import textwrap
import threading
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import threadpoolctl
import torch
from libraries import assert_close, peak_of
from oracles import problem

import xpfit
from xpfit._backends import NUMPY, blas, lanes, memory


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_child_that_is_forked_during_a_fit_can_fit():
    script = """
        import multiprocessing, threading, threadpoolctl, xpfit
        import numpy as np
        from xpfit._backends import blas

        def fit():
            X = np.random.default_rng(0).standard_normal((20_000, 100))
            np.testing.assert_allclose(xpfit.normal_equation(X, X.sum(1)).coef, 1)
            assert threadpoolctl.threadpool_info() == before

        def hold():
            with blas.held():
                holding.set()
                threading.Event().wait()

        threadpoolctl.threadpool_limits(2)
        before, holding = threadpoolctl.threadpool_info(), threading.Event()
        threading.Thread(target=hold, daemon=True).start()
        holding.wait()
        child = multiprocessing.get_context("fork").Process(target=fit, daemon=True)
        child.start()
        child.join(120)
        assert child.exitcode == 0
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True)


def test_an_interruption_stops_the_other_lanes_at_their_next_block(monkeypatch):
    monkeypatch.setattr(blas, "threads", lambda: 2)
    blocks, busy, before = [], threading.Event(), threadpoolctl.threadpool_info()

    def kernel(block):
        if threading.current_thread() is caller:
            busy.wait()
            raise KeyboardInterrupt
        blocks.append(block)
        busy.set()
        assert lanes._STOP.get().wait(60)
        return 0

    caller = threading.current_thread()
    with pytest.raises(KeyboardInterrupt):
        NUMPY.fold(kernel, max, [np.zeros((1000, 1))], 10)
    assert len(blocks) == 1
    assert threadpoolctl.threadpool_info() == before


def test_lanes_keep_their_results_in_order():
    assert lanes.spread(lambda x: x * x, range(5000), 8) == [x * x for x in range(5000)]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("small_kernels", [False, True])
@pytest.mark.parametrize(("dtype", "limit"), [("float32", 1e-5), ("float64", 1e-12)])
@pytest.mark.parametrize("n", [3, 17, 40, 100, 300])
def test_every_kind_of_cpu(threads, small_kernels, dtype, limit, n, monkeypatch):
    monkeypatch.setattr(blas, "threads", lambda: threads)
    monkeypatch.setattr(blas, "has_small_kernels", lambda: small_kernels)
    rng = np.random.default_rng(0)
    X, coef = rng.integers(0, 50, (1_000_000 // n, n)), rng.integers(-9, 9, n)
    # Each row comes twice, with opposite residuals, so the solution is known exactly.
    y = np.r_[X @ coef + 99, X @ coef - 99]
    fit = xpfit.normal_equation(np.vstack([X, X]).astype(dtype), y.astype(dtype))
    assert np.linalg.norm(fit.coef - coef) <= limit * np.linalg.norm(coef)


@pytest.mark.parametrize("cov", ["classic", "HC1"])
def test_a_summary_of_many_targets_holds_no_matrix_for_each(cov):
    X, Y = np.split(np.random.default_rng(0).standard_normal((500, 500)), [150], axis=1)
    fit = xpfit.normal_equation(X, Y)
    found, peak = peak_of(lambda: xpfit.summary(fit, X, Y, cov=cov))
    assert peak < 350 * 8 * 150**2 / 2
    last = xpfit.summary(xpfit.normal_equation(X, Y[:, -1]), X, Y[:, -1], cov=cov)
    assert_close(found.stderr[:, -1], last.stderr, 1e-10)


def test_validating_wide_rows_makes_no_square_matrix():
    X, y = problem(30, 40_000)
    found, peak = peak_of(lambda: xpfit.cross_validate(X, y, ridge=1.0))
    assert peak < 10 * X.nbytes
    refit = xpfit.normal_equation(X[6:], y[6:], ridge=1.0)
    assert_close(found.mse[0], np.mean((refit.predict(X[:6]) - y[:6]) ** 2), 1e-9)


def test_a_polynomial_of_a_huge_degree():
    x = np.array([1.0, -1.0, 0.9999])
    assert_close(xpfit.polynomial(x, 100_000), x[:, None] ** np.arange(1, 100_001))
    with pytest.raises(ValueError, match="too many to hold"):
        xpfit.polynomial([x], 100_000)


V2 = {
    "cgroup": "0::/pod/job",
    "pod/memory.max": "5000",
    "pod/memory.current": "4000",
    "pod/memory.stat": "anon 3700\nactive_file 100\ninactive_file 200",
    "pod/job/memory.max": "max",
}
V1 = {
    "cgroup": "5:cpu:/job\n4:memory:/out/of/sight",
    "memory/memory.limit_in_bytes": "5000",
    "memory/memory.usage_in_bytes": "4000",
    "memory/memory.stat": "total_active_file 100\ntotal_inactive_file 200",
}


@pytest.mark.parametrize(
    ("files", "free"), [(V2, 1300), (V1, 1300), ({}, 9000)], ids=["v2", "v1", "no container"]
)
def test_free_memory(files, free, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=9000))
    assert NUMPY.free_memory() == free
    with pytest.raises(ValueError, match="GB are free"):
        xpfit.normal_equation(np.zeros((2000, 2000)), np.zeros(2000))


def test_a_stack_is_sent_to_a_device_in_pieces_that_fit(monkeypatch):
    rng = np.random.default_rng(0)
    X, coef = rng.standard_normal((800, 45, 40)), rng.standard_normal(40)
    monkeypatch.setattr("xpfit._data.host._PART_BYTES", 1 << 20)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1 << 26))
    fit = xpfit.normal_equation(X, X @ coef, device=torch.device("cpu"))
    assert_close(fit.coef, np.tile(coef, (800, 1)), atol=1e-11)
