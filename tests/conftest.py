import json
import os
from pathlib import Path

import numpy as np
import pytest
from libraries import EAGER, JITTED, SINGLE

from xpfit._backends import tuning
from xpfit._data.source import Source


def pytest_make_parametrize_id(val):
    """Name an array by its shape and a container by its items, which pytest would only number."""
    return _described(val)[:60] if isinstance(val, np.ndarray | tuple | list | dict) else None


def _described(value):
    if isinstance(value, np.ndarray):
        return f"array{value.shape}"
    if isinstance(value, dict):
        return "{" + " ".join(f"{key}={_described(x)}" for key, x in value.items()) + "}"
    if isinstance(value, tuple | list):
        return "(" + " ".join(map(_described, value)) + ")"
    return repr(value) if isinstance(value, str | int | float | None) else type(value).__name__


def _param(library):
    """Tests that can reuse each other's compiled code go to the same worker."""
    marks = [pytest.mark.xdist_group(library.name)] if "jax" in library.name else []
    return pytest.param(library, id=library.name, marks=marks)


def _fixture(libraries):
    @pytest.fixture(params=[*map(_param, libraries)])
    def library(request):
        with request.param.scope():
            yield request.param

    return library


lib = _fixture(EAGER)
lib_or_jit = _fixture(EAGER + JITTED)
lib_no_float64 = _fixture(SINGLE)
any_lib = _fixture(EAGER + JITTED + SINGLE)


@pytest.fixture
def passes(monkeypatch):
    """A list that grows with each pass over the rows."""
    made, reduce = [], Source.reduce
    monkeypatch.setattr(Source, "reduce", lambda *args: made.append(1) or reduce(*args))
    return made


@pytest.fixture
def as_if_large(monkeypatch):
    """Small data is judged as large data is, by its likely error."""
    monkeypatch.setattr(tuning, "COSTLY_PASS_CELLS", 0)


@pytest.fixture
def reference():
    if "XPFIT_REFERENCE_DATA" not in os.environ:
        pytest.skip("XPFIT_REFERENCE_DATA does not name the folder of reference data")
    return Path(os.environ["XPFIT_REFERENCE_DATA"])


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command line in an empty folder, and gives its output or its one line of error."""
    from xpfit._cli.app import run

    monkeypatch.chdir(tmp_path)

    def call(*arguments, fails=False):
        status = run([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert bool(status) == fails, err or out
        if fails:
            assert len(err.splitlines()) == 1
            return err
        return json.loads(out) if "--json" in arguments and arguments[0] == "fit" else out

    return call
