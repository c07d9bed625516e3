import numpy as np
import pytest
import torch
from libraries import TORCH, assert_close
from oracles import problem

import xpfit


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_torch_transforms_that_are_not_supported_raise():
    X, y = map(TORCH, problem())
    with pytest.raises(NotImplementedError, match="forward mode"):
        torch.func.jvp(lambda y: xpfit.normal_equation(X, y).coef, (y,), (y,))
    with pytest.raises(TypeError, match="stacked"):
        torch.func.vmap(lambda y: xpfit.normal_equation(X, y).coef)(torch.stack([y, y]))


def test_torch_settings_neither_matter_nor_change():
    X, y = (x.astype(np.float32) for x in problem(3000, 40))
    flags = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu"):
            fit = TORCH.solve(X, y)
            predicted = fit.predict(TORCH(X))
            assert torch.is_autocast_enabled("cpu")
        assert [flag.fp32_precision for flag in flags] == ["tf32", "bf16"]
    finally:
        torch.set_float32_matmul_precision("highest")
    expected = xpfit.normal_equation(X.astype(float), y.astype(float))
    assert_close(fit.coef, expected.coef, 1e-5)
    assert_close(predicted, expected.predict(X.astype(float)), atol=1e-4)
