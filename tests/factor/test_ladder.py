"""Which rungs a fit climbs, beyond the first."""

import numpy as np
import pytest
from oracles import problem

import xpfit
from xpfit._factor import ladder

WIDEST, QR2, REFLECTIONS = "_in_widest_float", "_by_cholesky_qr2", "_by_reflections"
CASES = {  # the condition, the dtype, what X is multiplied by, and the rungs
    "well conditioned": (10, np.float64, 1, []),
    "correlated": (1e3, np.float64, 1, []),
    "easy in float32": (2, np.float32, 1, []),
    "hard for float32": (1e3, np.float32, 1, [WIDEST]),
    "too large to square": (10, np.float64, 1e200, [WIDEST]),
    "ill conditioned": (1e6, np.float64, 1, [QR2]),
    "beyond any Gram matrix": (1e13, np.float64, 1, [REFLECTIONS]),
}


@pytest.fixture
def rungs(monkeypatch):
    climbed, tried = [], ladder._tried

    def noting(job, method, *more):
        climbed.append(method.improved.__name__)
        return tried(job, method, *more)

    monkeypatch.setattr(ladder, "_tried", noting)
    return climbed


@pytest.mark.parametrize(("condition", "dtype", "scale", "expected"), CASES.values(), ids=CASES)
def test_the_highest_rung(rungs, condition, dtype, scale, expected):
    X, y = problem(3000, 6, condition)
    xpfit.normal_equation((scale * X).astype(dtype), y.astype(dtype))
    # Rounding decides whether a hopeless Gram matrix has a factor to try CholeskyQR2 from.
    assert rungs == expected or (expected == [REFLECTIONS] and rungs == [QR2, REFLECTIONS])


def test_dependent_columns_go_straight_to_reflections(rungs):
    X, y = problem(3000, 6)
    with pytest.warns(xpfit.RankWarning):
        xpfit.normal_equation(np.column_stack([X, X[:, 0]]), y)
    assert rungs == [REFLECTIONS]
