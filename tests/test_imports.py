import subprocess
import sys


def test_importing_and_fitting_load_no_optional_library():
    code = "import sys, xpfit; xpfit.normal_equation([0, 1, 2], [1, 2, 4]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    optional = {"jax", "torch", "scipy", "pandas", "narwhals", "dask", "sklearn", "matplotlib"}
    assert not optional & set(loaded)
