"""What every source offers a pass: each block's own keys, and new weights."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from libraries import assert_close
from oracles import exact, problem

from xpfit._data import host
from xpfit._data.prepare import prepare
from xpfit._data.rows import add
from xpfit._solvers.normal_equation import solve

X, Y = problem(3000, 3)
GROUPS = np.arange(3000)[:, None] % 7
WEIGHTS, FACTORS = 1.0 + np.arange(3000) % 2, 1.0 * (GROUPS % 3)


def in_chunks(x):
    return da.from_array(x, chunks=(700, -1)[: x.ndim])


KINDS = {  # how X is held, how a column beside it is, and the device
    "frame": (pd.DataFrame, np.asarray, None),
    "sparse": (scipy.sparse.csr_array, np.asarray, None),
    "dask": (in_chunks, in_chunks, None),
    "host rows for torch": (np.asarray, np.asarray, "cpu"),
}


def y_of_group(block, group):
    be = block.backend
    return be.algebra.cross(be.cast(block.keys == group), block.y)


def check_keys_and_weights(source, beside):
    keyed = replace(source, rows=source.rows._replace(keys=beside(GROUPS)))
    assert_close(keyed.fold(y_of_group, add, 3, size=256), [[Y[3::7].sum()]])
    with source.backend.scope():
        found = solve(keyed.reweighted(beside(FACTORS)), 0.0, True)
    assert_close(found.coef[:, 0], exact(X, Y, WEIGHTS * FACTORS[:, 0])[1])


def test_arrays(lib):
    check_keys_and_weights(prepare(lib(X), lib(Y), lib(WEIGHTS)), lib)


@pytest.mark.parametrize(("table", "beside", "device"), KINDS.values(), ids=KINDS)
def test_other_sources(table, beside, device, monkeypatch):
    monkeypatch.setattr(host, "_PART_BYTES", 24 * 700)
    check_keys_and_weights(prepare(table(X), beside(Y), beside(WEIGHTS), device), beside)
