import numpy as np
import pytest
from libraries import assert_close
from sklearn import metrics as peer

from xpfit import metrics


def test_metrics(lib):
    y, predicted, w = np.random.default_rng(0).integers(0, 3, (3, 50, 2)).astype(float)
    options = {"sample_weight": w[:, 0], "multioutput": "raw_values"}
    for ours, theirs in (
        (metrics.squared, peer.mean_squared_error),
        (metrics.rmse, peer.root_mean_squared_error),
        (metrics.absolute, peer.mean_absolute_error),
        (metrics.r2, peer.r2_score),
        (metrics.zero_one, lambda y, p, **_: np.average(y != p, 0, w[:, 0])),
    ):
        assert_close(
            ours(lib(y), lib(predicted), weights=lib(w[:, 0])), theirs(y, predicted, **options)
        )
        with pytest.raises(ValueError, match=r"predicted must be finite.*row 1"):
            ours(lib([1.0, 2]), lib([1.0, np.nan]))
        with pytest.raises(ValueError, match="one shape"):
            ours(lib(y[:, 0]), lib(y[:, :1]))
    assert_close(metrics.r2(lib([0.1] * 3), lib([0.1] * 3)), 1)
    assert_close(metrics.r2(lib([0.1] * 3), lib([0.2] * 3)), 0)
