import subprocess
import sys

import numpy as np
import psutil
import pytest
from libraries import assert_close
from oracles import exact, textbook

import xpfit
from xpfit._bench import measure
from xpfit._bench.problem import Case, generate
from xpfit._bench.reference import reference
from xpfit._bench.results import Results
from xpfit._bench.suite import machine

ON_NUMPY = {"backends": "numpy", "devices": "cpu", "budget": 0, "progress": False}


@pytest.mark.parametrize("shape", [(2000, 8), (8, 2000)])
def test_the_data_has_the_condition_that_is_asked_for(shape):
    X, _ = generate(Case(*shape, "float64", 30))
    values = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)
    assert 10 < values[0] / values[values > 1e-9][-1] < 35


def test_a_real_table_is_tiled():
    X, y = generate(Case(400, 13, "float32", 1, table="wine"))
    assert (X.shape, y.shape, X.dtype) == ((400, 13), (400,), np.float32)
    assert X[0, 0] == X[178, 0] == np.float32(14.23)


@pytest.mark.parametrize("ridge", [0.0, 2.0])
@pytest.mark.parametrize("shape", [(50, 4), (5, 9)])
def test_the_reference_is_right(shape, ridge):
    X, Y = generate(Case(*shape, "float64", 30, targets=2))
    found = reference(X, Y, ridge, 7)
    assert_close(np.array(found.fit)[:, 1], np.r_[exact(X, Y[:, 1], ridge=ridge)], 1e-10)
    if not ridge:
        _, *theta = textbook(X, Y[:, 1], found.rate, 7)
        assert_close(np.array(found.epochs)[:, 1], np.hstack(theta), 1e-10)


def test_every_contender_takes_targets_and_a_ridge():
    results = xpfit.bench(200, 5, targets=3, ridge=50.0, **ON_NUMPY)
    rows = [row for row in results.rows if row["solver"] not in ("gram", "intelex")]
    assert [row["error"] < 1e-8 for row in rows] == [True] * 7
    assert "3 targets, ridge 50" in str(results)


def test_a_wrong_answer_never_wins():
    solvers = ["normal_equation", "sklearn_ridge"]
    results = xpfit.bench(300, 5, solvers=solvers, condition=1e7, **ON_NUMPY)
    results.rows[1]["median"] = 1e-9
    assert [row["wrong"] for row in results.rows] == [False, True]
    assert [row["solver"] for row in results.winners()] == ["normal_equation"]
    assert "WRONG" in str(results)


def report(*times, busy=False):
    """The words of each row of the table, for a backend, a solver, a median and a spread each."""
    common = Case(100, 5, "float64", 30)._asdict() | {"device": "cpu", "task": "fit", "busy": busy}
    common |= {"first": 1.0, "memory": None, "error": 0.0, "wrong": False}
    keys = ("backend", "solver", "median", "spread")
    text = str(Results(machine(), 1, [common | dict(zip(keys, x, strict=True)) for x in times]))
    return text, [line.split() for line in text.splitlines() if line.startswith("fit ")]


def test_speed_ups_are_over_the_fastest_peer():
    ours, peers = ("numpy", "normal_equation", 2, 0.1), [("jax", "lstsq", t, 0.1) for t in (8, 4)]
    _, rows = report(ours, *peers)
    assert [row[6] for row in rows] == ["2.00×", "1.00×", "0.50×"]
    assert [row[-1] == "wins" for row in rows] == [True, False, False]


def test_spreads_that_overlap_are_a_tie():
    times = {"numpy": 2.0, "torch": 2.3, "jax": 2.5}
    text, rows = report(*[(name, "normal_equation", t, 0.4) for name, t in times.items()])
    assert [row[-1] == "tie" for row in rows] == [True, True, False]
    assert "numpy normal_equation = torch normal_equation" in text


def test_nobody_wins_on_a_busy_machine():
    text, rows = report(("numpy", "normal_equation", 2, 0), ("jax", "lstsq", 8, 0), busy=True)
    assert "too busy" in text
    assert "wins" not in rows[0]


def test_a_busy_machine_is_noticed():
    spin = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    others = [subprocess.Popen(spin, stdout=subprocess.PIPE) for _ in range(psutil.cpu_count())]
    try:
        for other in others:
            other.stdout.readline()
        assert measure.timings(lambda: None, 0)["busy"]
    finally:
        for other in others:
            other.kill()
            other.communicate()


@pytest.mark.parametrize("option", [{"targets": 0}, {"ridge": -1}, {"condition": np.nan}])
def test_bad_settings_are_refused(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        xpfit.bench(**option)
