"""What a GPU does differently, checked on any machine by telling a backend that it has one."""

import numpy as np
import pytest
from libraries import SINGLE, TORCH, assert_close
from oracles import assert_as_good_as_qr, error, exact, problem

import xpfit
from xpfit._backends.arrays import Arrays
from xpfit._backends.torch.backend import TorchBackend
from xpfit._factor import residual


@pytest.fixture
def slicings(monkeypatch):
    """On a supposed GPU, the shape of each X that is cut into slices."""
    shapes, sliced = [], residual.sliced
    monkeypatch.setattr(Arrays, "on_gpu", True)
    monkeypatch.setattr(TorchBackend, "on_gpu", True)
    monkeypatch.setattr(
        residual,
        "sliced",
        lambda block, *rest: shapes.append(block.X.shape) or sliced(block, *rest),
    )
    return shapes


def test_a_long_block_is_refined_as_one_stack_of_runs(slicings):
    X, y = problem(200_000, 3, 1e7)
    assert error(TORCH.solve(X, y).coef, exact(X, y)[1], X) < 1e-14
    assert set(slicings) == {(3, 65_536, 3), (3_392, 3)}


def test_so_it_is_without_float64(slicings):
    X, y = (x.astype(np.float32) for x in problem(50_000, 3, 1e3))
    w = np.random.default_rng(0).uniform(0, 2, 50_000).astype(np.float32)
    assert_as_good_as_qr(SINGLE[1].solve(X, y, w).coef, X, y, w, exact(X, y, w)[1])
    assert set(slicings) == {(12, 4_096, 3), (848, 3)}


def test_runs_stay_apart_from_stacked_problems_ridges_and_folds(slicings):
    X, y = problem(420_000, 3, 1e6)
    stack, targets, ridges = X.reshape(3, -1, 3), y.reshape(3, -1), [0.0, 1e-9, 1e-6]
    for fit in (
        lambda lib: xpfit.normal_equation(lib(stack), lib(targets)).coef,
        lambda lib: xpfit.ridge_path(lib(X), lib(y), ridges).coef,
        lambda lib: xpfit.cross_validate(lib(X), lib(y), folds=3).fit.coef,
    ):
        with pytest.MonkeyPatch.context() as on_cpu:
            on_cpu.setattr(Arrays, "on_gpu", False)
            expected = fit(np.asarray)
        slicings.clear()
        assert_close(fit(TORCH), expected, 1e-11)
        assert any(shape[0] > 1 and shape[-2] == 65_536 for shape in slicings)
