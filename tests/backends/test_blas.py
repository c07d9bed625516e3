import numpy as np
import pytest

import xpfit
from xpfit._backends import blas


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
