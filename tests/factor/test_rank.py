"""A column counts as independent just as far as its stored digits show that."""

import numpy as np
import pytest

from xpfit._data.prepare import prepare
from xpfit._factor.ladder import factorize

A, B, C, Y = np.random.default_rng(0).standard_normal((4, 300))
CASES = {  # the third column beside A and B, the dtype, and which of the three are dependent
    "unrelated": (C, np.float64, []),
    "a sum": (A + B, np.float64, [0, 1, 2]),
    "a tiny multiple": (1e-100 * A, np.float64, [0, 2]),
    "a constant": (0 * A + 0.1, np.float64, [2]),
    "a copy that differs in its tenth digit": (A + 1e-10 * C, np.float64, []),
    "the same in float32": (A + 1e-10 * C, np.float32, [0, 2]),
    "a copy that an offset has rounded": (A + 1e9, np.float64, [0, 2]),
    "an offset that leaves five digits": (C + 1e11, np.float64, []),
}


@pytest.mark.parametrize(("column", "dtype", "dependent"), CASES.values(), ids=CASES)
def test_which_columns_are_dependent(column, dtype, dependent):
    source = prepare(np.column_stack([A, B, column]).astype(dtype), Y.astype(dtype))
    with source.backend.scope():
        system = factorize(source, 0.0, True, accuracy=1e-6)
    assert np.flatnonzero(system.dependent).tolist() == dependent
    assert system.rank == (2 if dependent else 3)
