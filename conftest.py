"""Settings for the tests and the examples in docstrings alike."""

import os

import pytest
from hypothesis import HealthCheck, settings

import xpfit

os.environ.setdefault("SCIPY_ARRAY_API", "1")  # or scikit-learn skips its array API checks
os.environ.setdefault("MPLBACKEND", "agg")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch and CuPy share the GPU

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace["xpfit"] = xpfit
