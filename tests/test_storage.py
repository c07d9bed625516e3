import json
import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from libraries import EAGER, assert_close, assert_like, host
from oracles import problem

import xpfit

X, Y = problem()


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
    fit = xpfit.load(Path(__file__).parent / "data/version-1.xpfit")
    assert (fit.columns, fit.rank) == (("area",), 1)
    assert_close(
        fit.predict(pd.DataFrame({"area": [0, 1]})), [-40.0401606426, -37.6372155288], 1e-10
    )


def test_a_version_1_checkpoint_still_opens():
    rows = pickle.loads((Path(__file__).parent / "data/version-1-accumulator.pickle").read_bytes())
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
