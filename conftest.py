"""Settings for the tests and the examples in docstrings alike."""

import importlib.metadata
import os

import pytest
from hypothesis import HealthCheck, settings

import xpfit

os.environ.setdefault("SCIPY_ARRAY_API", "1")  # or scikit-learn skips its array API checks
os.environ.setdefault("MPLBACKEND", "agg")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch and CuPy share the GPU

# Most of the run is compiling, and the older code generator does that in half the time. The
# program that it is given is the same. XLA aborts on a flag that its release does not know.
if importlib.metadata.version("jaxlib").startswith("0.10."):
    os.environ.setdefault(
        "XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    )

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
