from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from libraries import assert_close, peak_of
from oracles import problem

import xpfit
from xpfit._backends import NUMPY, arrays, memory
from xpfit._data import prepare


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


def test_dependent_columns_are_refused_before_memory_runs_out(monkeypatch):
    X, y = problem(1000, 100)
    repeated = np.column_stack([X[:, 1:], X[:, 1]])
    stream = xpfit.Accumulator().update(repeated, y)
    monkeypatch.setattr(prepare, "_NOT_WORTH_ASKING", 0)
    monkeypatch.setattr(arrays, "free_on_host", lambda: 130 * 100**2)
    xpfit.normal_equation(X, y)
    for fit in (lambda: xpfit.normal_equation(repeated, y), stream.solve):
        with pytest.raises(ValueError, match=r"dependent.* GB of memory"):
            fit()


def test_a_stream_keeps_to_the_memory_that_it_is_allowed():
    first, second = (xpfit.Accumulator().update(*problem(2400, 300)) for _ in range(2))
    for work in (lambda: first.merge(second), lambda: first.solve(1e9, intercept=False)):
        assert peak_of(work)[1] < 120 * 300**2
