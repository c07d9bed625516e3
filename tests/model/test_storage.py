import json
import os
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from libraries import EAGER, assert_close, assert_like, host
from oracles import exact, problem
from sklearn.exceptions import InconsistentVersionWarning

import xpfit

X, Y = problem()
SAVED = Path(__file__).parents[1] / "saved"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("solve", [xpfit.normal_equation, xpfit.gradient_descent])
def test_a_saved_fit_is_exact_and_predicts_anywhere(lib, solve, dtype, tmp_path):
    fit = solve(lib(X, dtype), lib(np.column_stack([Y, -Y])), ridge=0.1)
    fit.save(tmp_path / "fit")
    loaded = xpfit.load(tmp_path / "fit")
    for name in ("coef", "intercept", "loss", "condition" if fit.history is None else "history"):
        assert getattr(loaded, name).tobytes() == host(getattr(fit, name)).tobytes()
    assert (loaded.rank, loaded.epochs, loaded.ridge) == (fit.rank, fit.epochs, 0.1)
    assert loaded.status is xpfit.Status.OK
    for other in EAGER:
        assert_like(loaded.predict(other(X)), other(X))
        assert_close(loaded.predict(other(X)), fit.predict(other(X)))


def test_version_1_still_opens():
    fit = xpfit.load(SAVED / "version-1.xpfit")
    assert (fit.columns, fit.rank) == (("area",), 1)
    assert_close(
        fit.predict(pd.DataFrame({"area": [0, 1]})), [-40.0401606426, -37.6372155288], 1e-10
    )


def test_a_version_1_checkpoint_still_opens():
    rows = pickle.loads((SAVED / "version-1-accumulator.pickle").read_bytes())
    assert_close(rows.update([102], [220]).solve().coef, [2.4029451138], 1e-10)


def test_damage_and_newer_versions(tmp_path):
    path = tmp_path / "fit"
    xpfit.normal_equation(X, Y).save(path)
    whole = path.read_bytes()
    at = whole.index(b'"base64": "') + 12
    for damaged in (
        b"",
        b"\x80\x04",
        whole[:-40],
        whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :],
        b'["xpfit"]',
    ):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            xpfit.load(path)
    path.write_text(json.dumps({"format": "xpfit", "version": 2}))
    with pytest.raises(ValueError, match=r"version 2.*upgrade"):
        xpfit.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "fit"
    path.write_text("old")

    def full_disk(descriptor):
        raise OSError("no space")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        xpfit.normal_equation(X, Y).save(path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


# The rows from which release 0.1.0 made the files below. Its accumulators hold the first four.
COLUMNS = pd.DataFrame({"a": [0.0, 1, 2, 3, 4, 5], "b": [1.0, 0, 2, 5, 3, 4]})
TARGETS = pd.DataFrame({"u": [1.0, 3, 2, 5, 4, 7], "v": [2.0, 1, 4, 3, 6, 9]})
WEIGHTS = np.array([1.0, 2, 1, 3, 1, 2])


def expected(target="u", weights=WEIGHTS, ridge=0.0):
    return exact(COLUMNS.to_numpy(), TARGETS[target].to_numpy(), weights, ridge)[1]


@pytest.fixture
def released():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InconsistentVersionWarning)  # scikit-learn's, not ours
        return pickle.loads((SAVED / "version-1-objects.pickle").read_bytes())


def test_released_accumulators_continue(released):
    rest = COLUMNS[4:][["b", "a"]], TARGETS[4:][["v", "u"]], WEIGHTS[4:]
    rows = released["accumulator"].update(*rest).merge(released["empty accumulator"])
    assert_close(rows.solve().coef, np.column_stack([expected("u"), expected("v")]))
    rest = np.float32(COLUMNS[4:]), np.float32(TARGETS.u[4:])
    fit = released["float32 accumulator"].update(*rest).solve()
    assert fit.coef.dtype == np.float32
    assert_close(fit.coef, expected(weights=None), 1e-5)


@pytest.mark.parametrize(("name", "ridge"), [("estimator", 0.5), ("descent estimator", 0.0)])
def test_released_estimators_continue(released, name, ridge):
    estimator = released[name].partial_fit(COLUMNS[4:], TARGETS.u[4:], WEIGHTS[4:])
    assert_close(estimator.coef_, expected(ridge=ridge), 1e-9)


def test_released_fits_open_whole(released):
    both = np.column_stack([expected("u"), expected("v")])
    descent = xpfit.load(SAVED / "version-1-descent.xpfit")
    for fit in (released["fit"], descent):
        assert_close(fit.coef, both, 1e-9)
        assert_close(fit.predict(COLUMNS[["b", "a"]]), COLUMNS.to_numpy() @ both + fit.intercept)
    assert descent.history.shape == (descent.epochs, 2)
    path = xpfit.load(SAVED / "version-1-path.xpfit")
    assert_close(path.coef, [expected(ridge=ridge) for ridge in path.ridge])
