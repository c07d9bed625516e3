import jax
import numpy as np
import pytest
import threadpoolctl
import torch
from libraries import assert_close, peak_of
from oracles import exact, problem

import xpfit
from xpfit._data import host as host_source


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
